//! The machine that QEMU is asked for.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::initramfs::LIBRARIES;
use super::places::{self, FILE_SERVER_SOCKET, GUEST_INIT, KERNEL, SHARE_TAG};
use crate::paths::as_bytes;

/// The guest's share has no /dev.
pub const INITRAMFS: &str = "/dev/shm/initramfs";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Machine {
    /// In the box.
    #[serde(with = "as_bytes")]
    pub qemu: PathBuf,
    /// In bytes.
    pub memory: u64,
    pub cpus: u64,
    pub emulate: bool,
    /// How long the guest may be silent.
    pub timeout: Duration,
}

impl Machine {
    /// Its standard input must be a socket, which becomes the guest's one port. The console goes to its
    /// standard output.
    pub fn command(&self) -> Command {
        let (memory, files) = (self.memory >> 20, places::socket(FILE_SERVER_SOCKET));
        let mut kernel_options = format!(
            "console=ttyS0 loglevel=3 panic=-1 reboot=t no_timer_check cryptomgr.notests \
             rdinit={GUEST_INIT} LD_LIBRARY_PATH={LIBRARIES}"
        );
        if self.emulate {
            // An emulator has no speculation to guard, and can reuse its translations at fixed addresses.
            kernel_options += " mitigations=off norandmaps";
        }
        let options = [
            ("-accel", if self.emulate { "tcg" } else { "kvm" }),
            ("-cpu", if self.emulate { "max,la57=off" } else { "host" }),
            ("-machine", "q35,memory-backend=memory,sata=off,smbus=off,vmport=off,i8042=off"),
            ("-smp", &self.cpus.to_string()),
            ("-m", &format!("{memory}M")),
            ("-object", &format!("memory-backend-file,id=memory,size={memory}M,mem-path=/dev/shm,share=on")),
            ("-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny"),
            ("-nic", "none"),
            ("-display", "none"),
            ("-serial", "file:/dev/stdout"),
            ("-chardev", &format!("socket,id=files,path={}", files.display())),
            ("-device", &format!("vhost-user-fs-pci,chardev=files,tag={SHARE_TAG}")),
            ("-chardev", "socket,id=link,fd=0"),
            ("-device", "virtio-serial-pci,max_ports=2"),
            ("-device", "virtserialport,chardev=link"),
            ("-kernel", KERNEL),
            ("-initrd", INITRAMFS),
            ("-append", &kernel_options),
        ];
        let mut command = Command::new(&self.qemu);
        command.args(["-nodefaults", "-no-user-config", "-no-reboot"]);
        command.args(options.iter().flat_map(|(name, value)| [name, value]));
        command
    }
}

//! What `--vm` adds to a plan: the parts of the machine, in the box around it.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};

use super::guest_plan::User;
use super::kernel;
use super::places::{DIR, KERNEL, MODULES, STATE};
use super::qemu::Machine;
use crate::jail::spec::BoxSpec;
use crate::paths::{is_program, on_path};
use crate::policy::plan::{Access, Basis, Mount, MountKind, Plan};
use crate::policy::{Origin, Policy};
use crate::state::Dirs;
use crate::text::{printable_path, size};

const KVM: &str = "/dev/kvm";
const EMULATION: &str = "vm.emulate is set: an emulator is slow, and no security boundary. The guest adds nothing to the \
    box around it";

pub struct Setup {
    pub(super) machine: Machine,
    /// In the box.
    pub(super) file_server: PathBuf,
    pub(super) user: User,
    /// Of the box around the guest only.
    mounts: Vec<Mount>,
}

/// Names all that is missing, each with its remedy. It has no effects.
pub fn plan(policy: &Policy, plan: &mut Plan) -> Result<Setup> {
    ensure!(cfg!(target_arch = "x86_64"), "--vm works only on x86-64: run without it");
    if let Some(device) = policy.filesystem.devices.first() {
        anyhow::bail!(
            "{}: a guest can't have filesystem.devices: remove the entry, or run without --vm",
            device.origin
        );
    }
    let emulate = policy.vm.emulate.as_ref().is_some_and(|emulate| emulate.value);
    let qemu = find_program(policy, "qemu-system-x86_64", &[]).context(
        "--vm needs QEMU: `sudo apt install qemu-system-x86`, or `sudo dnf install qemu-system-x86-core`",
    );
    let file_server = find_program(policy, "virtiofsd", &["/usr/libexec", "/usr/lib"]).context(
        "--vm needs the virtiofsd that is written in Rust: `sudo apt install virtiofsd`, `sudo dnf install virtiofsd`, \
         or on Debian 12 `sudo apt install libcap-ng-dev libseccomp-dev && cargo install virtiofsd`",
    );
    let kvm = if emulate { Ok(()) } else { check_kvm() };
    let (qemu, file_server, kernel) = match (qemu, file_server, kernel::find(&policy.vm), kvm) {
        (Ok(qemu), Ok(file_server), Ok(kernel), Ok(())) => (qemu, file_server, kernel),
        (qemu, file_server, kernel, kvm) => {
            let missing = [qemu.err(), file_server.err(), kernel.err(), kvm.err()];
            let lines: Vec<String> = missing.iter().flatten().map(|error| format!("{error:#}")).collect();
            return Err(anyhow!(lines.join("\nagentbox: ")));
        }
    };
    for part in [&qemu, &file_server, &kernel.image].into_iter().chain(&kernel.modules) {
        let shown = printable_path(part);
        ensure!(
            !plan.box_can_alter(part),
            "the box could change {shown}, which runs its guest: move it elsewhere"
        );
    }

    let mut mounts = vec![mount(KERNEL, MountKind::HostFile(kernel.image), "the guest's kernel")];
    for (index, module) in kernel.modules.into_iter().enumerate() {
        let name = format!("{MODULES}/{index:02}-{}", module.file_name().unwrap_or_default().display());
        mounts.push(mount(name, MountKind::HostFile(module), "a module of the guest's kernel"));
    }
    let [qemu, file_server] = [qemu, file_server].map(|program| {
        if plan.mount_over(&program).is_some_and(|mount| mount.kind == MountKind::Host(Access::Execute)) {
            return program;
        }
        let target = Path::new(DIR).join(program.file_name().unwrap_or_default());
        mounts.push(mount(&target, MountKind::HostFile(program), "a program that runs the guest"));
        target
    });
    if policy.exec.built.value && !policy.mode.ephemeral {
        let record = |dirs: &Dirs| dirs.built_record(&policy.workspace);
        let in_guest = record(&Dirs { state: STATE.into(), ..policy.dirs.clone() });
        let kind = MountKind::State { source: record(&policy.dirs), is_file: true };
        mounts.push(mount(in_guest, kind, "the record of what was built"));
    }
    match emulate {
        true => plan.warnings.push(EMULATION.into()),
        false => mounts.push(mount(KVM, MountKind::Device, "for QEMU")),
    }

    let cpus = policy
        .vm
        .cpus
        .unwrap_or_else(|| std::thread::available_parallelism().map_or(1, |count| count.get() as u64));
    let timeout = policy.vm.timeout.unwrap_or(Duration::from_secs(if emulate { 180 } else { 30 }));
    Ok(Setup {
        machine: Machine { qemu, memory: memory(policy), cpus, emulate, timeout },
        file_server,
        user: User::current(),
        mounts,
    })
}

fn find_program(policy: &Policy, name: &str, elsewhere: &[&str]) -> Option<PathBuf> {
    let elsewhere = elsewhere.iter().map(|directory| Path::new(directory).join(name));
    on_path(policy.search_path(), name.as_ref())
        .chain(elsewhere)
        .find(|path| is_program(path))?
        .canonicalize()
        .ok()
}

fn check_kvm() -> Result<()> {
    File::options().read(true).write(true).open(KVM).map(drop).map_err(|error| {
        let remedy = match error.kind() {
            std::io::ErrorKind::PermissionDenied => {
                "Join its group with `sudo usermod -aG kvm $USER`, and log in again"
            }
            _ => "Turn on virtualisation in the firmware, or nested virtualisation in a VM",
        };
        anyhow!(
            "--vm needs KVM, but {KVM} doesn't open: {error}. {remedy}. For tests only, there is vm.emulate"
        )
    })
}

/// Room for `limits.memory` and a kernel, or else a quarter of the host's.
fn memory(policy: &Policy) -> u64 {
    let host = rustix::system::sysinfo();
    let quarter = host.totalram * u64::from(host.mem_unit) / 4;
    let for_limit = policy.limits.memory.map(|limit| limit.saturating_add(512 << 20).min(2 * quarter));
    policy.vm.memory.or(for_limit).unwrap_or(quarter)
}

fn mount(target: impl Into<PathBuf>, kind: MountKind, role: &'static str) -> Mount {
    Mount { target: target.into(), kind, basis: Basis::role(role), origin: Origin::Flag("--vm") }
}

impl Setup {
    /// Makes a box's description that of the box around its guest.
    pub fn surround(&self, spec: &mut BoxSpec) {
        spec.mounts.extend(self.mounts.iter().cloned());
        spec.mounts.sort_by(|one, other| one.target.cmp(&other.target));
        spec.guest_memory = Some(self.machine.memory);
    }

    /// For `check` and `--dry-run`.
    pub fn describe(&self) -> Vec<String> {
        let Machine { memory, cpus, emulate, qemu, .. } = &self.machine;
        let how = if *emulate { "emulated" } else { "under KVM" };
        let programs = [qemu, &self.file_server].map(|path| printable_path(path)).join(" and ");
        let parts = self.mounts.iter().map(|mount| {
            let source = match &mount.kind {
                MountKind::HostFile(source) | MountKind::State { source, .. } => source,
                _ => &mount.target,
            };
            format!("around the guest: {} ({})", printable_path(source), mount.basis)
        });
        [format!("guest: {} and {cpus} processors, {how}, by {programs}", size(*memory))]
            .into_iter()
            .chain(parts)
            .collect()
    }
}

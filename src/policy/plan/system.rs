//! What every box has: kernel file systems, devices, temporary directories and a few files.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use super::{Access, Mount, MountKind, Plan};
use crate::box_paths::{BIN_DIR, DEBUGGED_DESCRIPTOR, DEBUGGED_NAMES, DEBUGGED_PROGRAM, OWN_DIR, SEALED_DIR};
use crate::policy::Policy;

const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("ptmx", "pts/ptmx"),
];

/// Whether the host's files can't be shown at this path.
pub fn is_reserved(path: &Path) -> bool {
    let in_dev = path.starts_with("/dev") && !path.starts_with("/dev/shm");
    in_dev || path == Path::new("/run") || ["/proc", "/sys", OWN_DIR].iter().any(|own| path.starts_with(own))
}

/// What no policy changes, so that init can mount it before there is one.
pub fn fixed_mounts() -> Vec<Mount> {
    let (mut plan, dev) = (Plan::default(), Path::new("/dev"));
    plan.add_own("/proc", MountKind::Proc, "the box's own /proc");
    plan.add_own("/sys", MountKind::Sys, "the box's own /sys");
    plan.add_own("/dev/pts", MountKind::Terminals, "the box's own terminals");
    for name in DEVICES {
        plan.add_own(dev.join(name), MountKind::Device, "a standard device");
    }
    for (name, content) in DEVICE_LINKS {
        plan.add_own(dev.join(name), MountKind::Symlink(content.into()), "a standard device");
    }
    plan.add_own(SEALED_DIR, MountKind::Sealed, "the sealed store");
    plan.mounts
}

pub fn add_mounts(plan: &mut Plan) -> Result<()> {
    plan.mounts = fixed_mounts();
    for path in ["/tmp", "/var/tmp", "/dev/shm"] {
        plan.add_own(path, MountKind::Scratch, "a private temporary directory");
    }
    let binary = std::env::current_exe().context("cannot find the agentbox binary: /proc must be mounted")?;
    plan.add_own(Path::new(BIN_DIR).join("agentbox"), MountKind::HostFile(binary), "agentbox itself");
    let (descriptor, role) = (DEBUGGED_DESCRIPTOR.to_string(), "a way for debuggers to start sealed copies");
    plan.add_own(DEBUGGED_PROGRAM, MountKind::Symlink(Path::new("/proc/self/fd").join(&descriptor)), role);
    plan.add_own(DEBUGGED_NAMES, MountKind::Symlink(Path::new(SEALED_DIR).join("fd").join(descriptor)), role);
    Ok(())
}

/// Replaces the files of /etc that describe the host rather than the box.
pub fn add_files(plan: &mut Plan, policy: &Policy) {
    let host_name = rustix::system::uname().nodename().to_string_lossy().into_owned();
    plan.provide("/etc/resolv.conf", b"nameserver 127.0.0.1\n".into());
    plan.provide("/etc/hosts", format!("127.0.0.1 localhost {host_name}\n::1 localhost\n").into());
    plan.provide("/etc/nsswitch.conf", b"passwd: files\ngroup: files\nhosts: files dns\n".into());
    if let Some(passwd) = passwd_with_our_home(plan, policy) {
        plan.provide("/etc/passwd", passwd.into());
    }
    if let Some(groups) = groups_with_ours(plan) {
        plan.provide("/etc/group", groups.into());
    }
    // A login shell resets PATH, and the box lacks the user's own files that would rebuild it.
    if let Ok(profile) = fs::read_to_string("/etc/profile") {
        let restore = "PATH=$agentbox_path:$PATH\nunset agentbox_path\n";
        plan.provide("/etc/profile", format!("agentbox_path=$PATH\n{profile}\n{restore}").into());
    }
}

/// `None` if the host's file is right as it is. It isn't for directory users, or with HOME changed.
fn passwd_with_our_home(plan: &Plan, policy: &Policy) -> Option<String> {
    let passwd = fs::read_to_string("/etc/passwd").ok()?;
    let (uid, gid) = (rustix::process::getuid().to_string(), rustix::process::getgid());
    let home = policy.dirs.home.to_str().filter(|home| !home.contains([':', '\n']))?;
    let (ours, others): (Vec<&str>, Vec<&str>) =
        passwd.lines().partition(|line| line.split(':').nth(2) == Some(&uid));
    let field = |index: usize| ours.first().and_then(|line| line.split(':').nth(index));
    if field(5) == Some(home) {
        return None;
    }
    let variable = |name: &str| plan.env.get(std::ffi::OsStr::new(name))?.to_str();
    let name = field(0).or(variable("USER")).unwrap_or("agent");
    let shell = field(6).filter(|shell| shell.ends_with("sh")).or(variable("SHELL")).unwrap_or("/bin/sh");
    Some(format!("{name}:x:{uid}:{gid}::{home}:{shell}\n{}\n", others.join("\n")))
}

/// `None` if the host's file names our group. It doesn't for directory users.
fn groups_with_ours(plan: &Plan) -> Option<String> {
    let (groups, gid) = (fs::read_to_string("/etc/group").ok()?, nix::unistd::getgid());
    let number = gid.to_string();
    if groups.lines().any(|line| line.split(':').nth(2) == Some(&number)) {
        return None;
    }
    let from_directory = nix::unistd::Group::from_gid(gid).ok().flatten().map(|group| group.name);
    let user = || Some(plan.env.get(std::ffi::OsStr::new("USER"))?.to_str()?.to_owned());
    let name = from_directory.or_else(user).filter(|name| !name.contains([':', '\n']));
    Some(format!("{}\n{}:x:{gid}:\n", groups.trim_end(), name.as_deref().unwrap_or("agent")))
}

impl Plan {
    /// Whether a library that may be promoted can lie on a read-only mount. There, some kernels refuse
    /// even the loader's first mapping, so the listener must hear of it. That costs each start of a program.
    pub fn promotes_read_only_libraries(&self, policy: &Policy) -> bool {
        let mut read_only = self.mounts.iter().filter(|mount| mount.kind == MountKind::Host(Access::Read));
        policy.mode.plan
            || !self.closed_to_promoted.is_empty()
            || read_only.any(|mount| {
                mount.origin.is_users()
                    && (self.is_writable_area(&mount.target) || self.promotable.is_named_in(&mount.target))
            })
    }
}

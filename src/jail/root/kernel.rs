//! /proc, /sys and devices.
//!
//! A box started by root is uid 0 to the kernel, and so the owner of all these files. Only a
//! read-only mount keeps it from writing them or changing their modes for the whole machine.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{AtFlags, FileType, OFlags};
use rustix::mount::MountAttrFlags;

use crate::fd::open_exact;
use crate::jail::mounts::{self, READ_ONLY, flags_for};
use crate::jail::points::{self, Shape};
use crate::policy::plan::Access;

const NODEV: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NODEV;

/// The list of keys is public, but shows each reader those of their own user.
const KEYS: &str = "keys";
const ALWAYS_COVERED: [&str; 5] = ["sys", "sysrq-trigger", "irq", "bus", KEYS];

/// The kernel allows another /proc or /sys only if it treats access times as the host's does.
fn access_time_of(host: &str) -> MountAttrFlags {
    let Ok(flags) = rustix::fs::statvfs(host).map(|status| status.f_flag.bits()) else {
        return MountAttrFlags::empty();
    };
    // `statvfs` has a number of its own for it, which rustix lacks.
    const RELATIME: u64 = 0x1000;
    let mut same = if flags & libc::ST_NOATIME != 0 {
        MountAttrFlags::MOUNT_ATTR_NOATIME
    } else if flags & RELATIME != 0 {
        MountAttrFlags::MOUNT_ATTR_RELATIME
    } else {
        MountAttrFlags::MOUNT_ATTR_STRICTATIME
    };
    same.set(MountAttrFlags::MOUNT_ATTR_NODIRATIME, flags & libc::ST_NODIRATIME != 0);
    same
}

pub fn proc() -> io::Result<OwnedFd> {
    mounts::new("proc", &[], flags_for(Access::Write) | access_time_of("/proc"))
}

pub fn mount_proc(root: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    let proc = proc()?;
    mounts::attach(&proc, points::make_absent(root, Path::new("/proc"), Shape::Directory)?, "")?;
    Ok(proc)
}

/// A fresh sysfs shows the box's network and none of the file systems mounted on the host's.
pub fn mount_sys(point: OwnedFd) -> io::Result<OwnedFd> {
    // A container that masks part of its own /sys may not mount another. Programs cope with an empty one.
    let sys = mounts::new("sysfs", &[], flags_for(Access::Read) | access_time_of("/sys"))
        .or_else(|_| mounts::new("tmpfs", &[], flags_for(Access::Read)))?;
    mounts::attach(&sys, point, "")?;
    Ok(sys)
}

/// Runtimes size their heaps and thread pools by the cgroup's limits, where they can read them.
pub fn mount_cgroups(sys: &OwnedFd) {
    if let Ok(cgroups) = mounts::new("cgroup2", &[], flags_for(Access::Read)) {
        let _ = mounts::attach(cgroups, sys, "fs/cgroup");
    }
}

pub fn terminals() -> io::Result<OwnedFd> {
    mounts::new("devpts", &[("ptmxmode", "666"), ("mode", "620")], flags_for(Access::Write) - NODEV)
}

pub fn device(node: OwnedFd) -> io::Result<OwnedFd> {
    mounts::copy(node, "", flags_for(Access::Read) - NODEV)
}

/// Leaves only the processes' own directories writable. Returns /proc/sys as it was, and
/// leaves /proc as the current directory.
pub fn restrict_proc(host: &OwnedFd, root: &OwnedFd) -> io::Result<OwnedFd> {
    let proc = open_exact(root, Path::new("/proc"), OFlags::RDONLY | OFlags::DIRECTORY)?;
    let sysctls = open_exact(&proc, Path::new("sys"), OFlags::PATH)?;
    let is_owner = rustix::fs::fstat(&sysctls)?.st_uid == rustix::process::getuid().as_raw();
    // A bind takes its source's flags, so each cover is one call while all of /proc is read-only.
    mounts::make_read_only(&proc)?;
    rustix::process::fchdir(&proc)?;
    for entry in rustix::fs::Dir::read_from(&proc)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy();
        let is_kernel_wide = !name.starts_with(['.', '1']) && entry.file_type() != FileType::Symlink;
        if !is_kernel_wide || !(is_owner || ALWAYS_COVERED.contains(&&*name)) {
            continue;
        }
        let is_public =
            || rustix::fs::statat(&proc, &*name, AtFlags::empty()).map(|it| it.st_mode & 0o004 != 0);
        if entry.file_type() == FileType::Directory || (name != KEYS && is_public()?) {
            rustix::mount::mount_bind(&*name, &*name)?;
        } else {
            // With `nodev`, this can't be opened at all.
            mounts::attach(mounts::copy(host, "dev/null", READ_ONLY | NODEV)?, &proc, &*name)?;
        }
    }
    mounts::change(&proc, MountAttrFlags::empty(), READ_ONLY)?;
    Ok(sysctls)
}

//! The namespaces of the program that serves a box's files to a guest.
//!
//! A guest's kernel can name any path that the server can, so the server's own view has no /proc, /sys
//! or /dev. It keeps only the list of its own descriptors, through which it opens the files.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use nix::sched::CloneFlags;
use rustix::fs::CWD;
use rustix::mount::MountAttrFlags;
use rustix::process::{DumpableBehavior, Pid};

use super::mounts;
use super::points::{self, Shape};
use super::tiers::Ids;
use crate::fd::write_file;
use crate::sys::process::SingleThreaded;

/// Root's id there. virtiofsd won't start as a root who has no capabilities.
pub const ROOTS_ALIAS: u32 = 65533;

/// For init, before anything of the guest's runs.
pub fn fork(sysctls: BorrowedFd<'_>, child: impl FnOnce() -> u8) -> io::Result<Pid> {
    // The lower tiers count too.
    write_file(sysctls, "user/max_user_namespaces", "3")?;
    let forked = SingleThreaded::check()?.fork(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS, child);
    write_file(sysctls, "user/max_user_namespaces", "0").and(forked)
}

/// For the child of [`fork`].
pub fn enter(ids: Ids) -> io::Result<()> {
    // Only then are the files that map ids its own.
    rustix::process::set_dumpable_behavior(DumpableBehavior::Dumpable)?;
    ids.map_with_root_as(ROOTS_ALIAS)?;

    let descriptors = mounts::copy(CWD, "/proc/self/fd", MountAttrFlags::empty())?;
    let ceiling = std::fs::read_to_string("/proc/sys/fs/nr_open")?;
    let proc = mounts::tmpfs("111")?;
    mounts::attach(&proc, CWD, "/proc")?;
    mounts::attach(descriptors, points::make(proc.as_fd(), Path::new("/self/fd"), Shape::Directory)?, "")?;
    points::make(proc.as_fd(), Path::new("/sys/fs/nr_open"), Shape::File)?;
    write_file(&proc, "sys/fs/nr_open", &ceiling)?;
    mounts::make_read_only(&proc)?;
    for path in ["/sys", "/dev"] {
        let cover = mounts::tmpfs("555")?;
        mounts::attach(&cover, CWD, path)?;
        mounts::make_read_only(&cover)?;
    }
    Ok(())
}

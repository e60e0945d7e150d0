//! Copies a tree of the host's mounts for a box that has left the host's behind.

use std::ffi::CString;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::sched::CloneFlags;
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use rustix::io::{DupFlags, Errno};
use rustix::mount::OpenTreeFlags;
use rustix::process::{Pid, WaitOptions};

use super::check;

/// A detached copy of the mounts at an absolute path without links, which belongs to a user namespace
/// that this process owns. Only a process with one thread can enter that, so a child does the work.
pub fn copy_for(user_namespace: BorrowedFd<'_>, path: &Path) -> io::Result<OwnedFd> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    // The child shares our descriptors, and puts its result in this one's place.
    let mut result = user_namespace.try_clone_to_owned()?;
    let mut copy = || -> rustix::io::Result<()> {
        let convert = |errno: nix::errno::Errno| Errno::from_raw_os_error(errno as i32);
        nix::sched::setns(user_namespace, CloneFlags::CLONE_NEWUSER).map_err(convert)?;
        nix::sched::unshare(CloneFlags::CLONE_NEWNS).map_err(convert)?;
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let found =
            rustix::fs::openat2(CWD, path.as_c_str(), flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
        let how = OpenTreeFlags::OPEN_TREE_CLONE
            | OpenTreeFlags::OPEN_TREE_CLOEXEC
            | OpenTreeFlags::AT_EMPTY_PATH
            | OpenTreeFlags::AT_RECURSIVE;
        rustix::io::dup3(rustix::mount::open_tree(found, c"", how)?, &mut result, DupFlags::CLOEXEC)
    };
    let flags = libc::CLONE_FILES | libc::SIGCHLD;
    // SAFETY: with no stack and no shared memory this is fork(2). The child only makes system calls, so it
    // needs no lock that another thread held, and it closes no descriptor but its own.
    let pid = check(unsafe { libc::syscall(libc::SYS_clone, flags, 0usize, 0usize, 0usize, 0usize) })?;
    let Some(pid) = i32::try_from(pid).ok().and_then(Pid::from_raw) else {
        let status = copy().map_or_else(Errno::raw_os_error, |()| 0);
        // SAFETY: ends the child without unwinding into frames whose values the parent owns.
        unsafe { libc::_exit(status) }
    };
    let ended = rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(pid), WaitOptions::empty()))?;
    match ended.and_then(|(_, status)| status.exit_status()) {
        Some(0) => Ok(result),
        errno => Err(io::Error::from_raw_os_error(errno.unwrap_or(libc::EINTR))),
    }
}

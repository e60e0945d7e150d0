//! Safe wrappers of system calls; the only place with `unsafe`.

pub mod alias;
pub mod arch;
pub mod detach;
pub mod features;
pub mod libraries;
pub mod mount;
pub mod pidfd;
pub mod process;
pub mod seccomp;
pub mod socket;
pub mod socket_filter;
pub mod spawn;
pub mod trace;
pub mod tree;

use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};

fn check(result: libc::c_long) -> io::Result<libc::c_long> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// # Safety
/// `result` must come from a call that returns a new descriptor on success.
unsafe fn new_descriptor(result: libc::c_long) -> io::Result<OwnedFd> {
    let fd = RawFd::try_from(check(result)?).map_err(io::Error::other)?;
    // SAFETY: the call succeeded, so by the caller's word `fd` is open and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

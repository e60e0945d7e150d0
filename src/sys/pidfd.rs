//! What a pidfd tells of its process.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use super::check;

/// The id of the process's parent. Kernels before 6.13 refuse.
pub fn parent(pidfd: BorrowedFd<'_>) -> io::Result<u32> {
    // SAFETY: the structure holds only integers, for which zero is a value.
    let mut info: libc::pidfd_info = unsafe { std::mem::zeroed() };
    info.mask = libc::PIDFD_INFO_PID.into();
    // SAFETY: the request's number holds the size of `pidfd_info`, and the kernel writes no more than that.
    check(unsafe { libc::ioctl(pidfd.as_raw_fd(), libc::PIDFD_GET_INFO, &raw mut info) }.into())?;
    Ok(info.ppid)
}

//! Classic BPF on a socket.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

/// From now on, the socket gets only the packets that the program accepts.
pub fn attach(socket: BorrowedFd<'_>, program: &[libc::sock_filter]) -> io::Result<()> {
    let len = u16::try_from(program.len()).map_err(io::Error::other)?;
    let program = libc::sock_fprog { len, filter: program.as_ptr().cast_mut() };
    let (value, size) = ((&raw const program).cast(), size_of_val(&program) as libc::socklen_t);
    // SAFETY: `value` points at a `sock_fprog` of `size` bytes, and that at `len` live instructions. The
    // kernel copies both and changes neither.
    let result = unsafe {
        libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, value, size)
    };
    super::check(result.into()).map(drop)
}

//! What a TCP socket still has to send.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

/// From `linux/sockios.h`.
const SIOCOUTQNSD: libc::Ioctl = 0x894B;

/// Whether bytes that were written have yet to leave.
pub fn has_unsent(socket: impl AsFd) -> io::Result<bool> {
    let mut count: libc::c_int = 0;
    // SAFETY: this operation writes one `int`, and `count` is one that outlives the call.
    super::check(unsafe { libc::ioctl(socket.as_fd().as_raw_fd(), SIOCOUTQNSD, &raw mut count) }.into())?;
    Ok(count > 0)
}

//! Keeps the kernel's slow clean-ups out of a run's time.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use crate::frames::Transfer;

/// The last close of an inotify descriptor or of a tree of mounts waits out kernel grace periods,
/// which can take longer than a whole short run. That of a removed directory may wait for the disk.
///
/// This holds one more reference to each, in a socket that only its own queue refers to. Drop it
/// after the descriptors: the kernel's garbage collector then does their last close.
pub struct LastClose {
    _socket: Option<UnixStream>,
}

impl LastClose {
    pub fn of<'a>(descriptors: impl IntoIterator<Item = BorrowedFd<'a>>) -> Self {
        let hold = || {
            let (sender, receiver) = UnixStream::pair().ok()?;
            let mut held: Vec<BorrowedFd<'_>> = descriptors.into_iter().collect();
            held.push(receiver.as_fd());
            Transfer::new(&sender, None).send(&[], &held).ok()?;
            Some((sender, receiver))
        };
        Self { _socket: hold().map(|(_, receiver)| receiver) }
    }
}

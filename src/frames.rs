//! Frames on a Unix socket: a little-endian `u32` length and that many bytes. Descriptors travel
//! with the length.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};

const MAX_DESCRIPTORS: usize = 24;

pub fn encode(bytes: &[u8]) -> io::Result<Vec<u8>> {
    Ok([&u32::try_from(bytes.len()).map_err(io::Error::other)?.to_le_bytes(), bytes].concat())
}

/// One deadline covers all of its calls, so a peer can't hold a connection by trickling bytes.
pub struct Transfer<'a> {
    socket: &'a UnixStream,
    deadline: Option<Instant>,
}

impl<'a> Transfer<'a> {
    pub fn new(socket: &'a UnixStream, timeout: Option<Duration>) -> Self {
        Self { socket, deadline: timeout.map(|timeout| Instant::now() + timeout) }
    }

    pub fn send(&self, bytes: &[u8], mut fds: &[BorrowedFd<'_>]) -> io::Result<()> {
        let frame = encode(bytes)?;
        let mut sent = 0;
        while sent < frame.len() {
            sent += self.step(PollFlags::OUT, || {
                let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
                let mut ancillary = SendAncillaryBuffer::new(&mut space);
                if !fds.is_empty() && !ancillary.push(SendAncillaryMessage::ScmRights(fds)) {
                    return Err(Errno::TOOMANYREFS);
                }
                let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
                sendmsg(self.socket, &[IoSlice::new(&frame[sent..])], &mut ancillary, flags)
            })?;
            fds = &[];
        }
        Ok(())
    }

    /// Reads nothing beyond the frame. Descriptors past the first `max_fds` are closed.
    pub fn receive(&self, max_length: usize, max_fds: usize) -> io::Result<(Vec<u8>, Vec<OwnedFd>)> {
        let (mut length, mut fds) = ([0; 4], Vec::new());
        let mut keep = |fd: OwnedFd| {
            if fds.len() < max_fds {
                fds.push(fd);
            }
        };
        self.fill(&mut length, &mut keep)?;
        let length = u32::from_le_bytes(length) as usize;
        if length > max_length {
            return Err(io::Error::other("the message is too long"));
        }
        let mut bytes = vec![0; length];
        self.fill(&mut bytes, &mut keep)?;
        Ok((bytes, fds))
    }

    fn fill(&self, buffer: &mut [u8], keep: &mut impl FnMut(OwnedFd)) -> io::Result<()> {
        let mut filled = 0;
        while filled < buffer.len() {
            filled += self.step(PollFlags::IN, || {
                let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
                let mut ancillary = RecvAncillaryBuffer::new(&mut space);
                let (mut part, flags) =
                    ([IoSliceMut::new(&mut buffer[filled..])], RecvFlags::CMSG_CLOEXEC | RecvFlags::DONTWAIT);
                let message = recvmsg(self.socket, &mut part, &mut ancillary, flags)?;
                for message in ancillary.drain() {
                    if let RecvAncillaryMessage::ScmRights(fds) = message {
                        fds.for_each(&mut *keep);
                    }
                }
                Ok(message.bytes)
            })?;
        }
        Ok(())
    }

    /// Repeats a call that doesn't block until it has moved some bytes.
    fn step(&self, ready: PollFlags, mut call: impl FnMut() -> Result<usize, Errno>) -> io::Result<usize> {
        loop {
            match retry_on_intr(&mut call) {
                Ok(0) => return Err(io::Error::new(ErrorKind::UnexpectedEof, "the connection was closed")),
                Err(Errno::AGAIN) => {}
                moved => return Ok(moved?),
            }
            let left = self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            let left = left.map(Timespec::try_from).transpose().map_err(io::Error::other)?;
            if poll(&mut [PollFd::new(self.socket, ready)], left.as_ref()) == Ok(0) {
                return Err(ErrorKind::TimedOut.into());
            }
        }
    }
}

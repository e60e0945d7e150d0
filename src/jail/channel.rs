//! Typed messages between agentbox's own processes, which trust each other.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::frames::Transfer;

pub fn send(socket: &UnixStream, message: &impl Serialize, fds: &[BorrowedFd<'_>]) -> io::Result<()> {
    Transfer::new(socket, None).send(&serde_json::to_vec(message)?, fds)
}

/// Fails with `UnexpectedEof` once the other side is gone.
pub fn receive<T: DeserializeOwned>(socket: &UnixStream) -> io::Result<(T, Vec<OwnedFd>)> {
    let (json, fds) = Transfer::new(socket, None).receive(usize::MAX, usize::MAX)?;
    Ok((serde_json::from_slice(&json)?, fds))
}

/// For a long message to a process of this very binary, where JSON's time would show.
pub fn send_packed(socket: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    Transfer::new(socket, None).send(&postcard::to_stdvec(message).map_err(io::Error::other)?, &[])
}

pub fn receive_packed<T: DeserializeOwned>(socket: &UnixStream) -> io::Result<T> {
    let (bytes, _) = Transfer::new(socket, None).receive(usize::MAX, 0)?;
    postcard::from_bytes(&bytes).map_err(io::Error::other)
}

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

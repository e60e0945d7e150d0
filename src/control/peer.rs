//! Who is at the other end of a Unix socket.

use std::os::unix::net::UnixStream;

use anyhow::Result;

pub struct Peer {
    /// 0 if it is outside our pid namespace.
    pub pid: u32,
    pub uid: u32,
}

pub fn peer(socket: &UnixStream) -> Result<Peer> {
    let credentials = nix::sys::socket::getsockopt(socket, nix::sys::socket::sockopt::PeerCredentials)?;
    Ok(Peer { pid: credentials.pid().try_into()?, uid: credentials.uid() })
}

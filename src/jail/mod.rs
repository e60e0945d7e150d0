//! Plan → kernel: namespaces, mounts, Landlock, seccomp, credentials.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::policy::Tier;
use crate::policy::plan::GuardKind;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum SocketKind {
    Tcp4,
    Tcp6,
    Udp4,
}

/// The supervisor's handle on a live box. Any thread may use it.
pub struct Jail(OwnedFd);

impl Jail {
    /// Init's pid on the host. Every process of the box descends from it.
    pub fn init_pid(&self) -> u32 {
        0
    }

    /// The root of the file system as this tier sees it.
    pub fn root(&self, _tier: Tier) -> BorrowedFd<'_> {
        std::os::fd::AsFd::as_fd(&self.0)
    }

    /// The tier of a process, by its pid on the host; an error if it isn't in this box.
    pub fn tier_of(&self, _pid: u32) -> io::Result<Tier> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// A fresh, non-blocking socket in this tier's network. The supervisor may bind it to any port
    /// of 127.0.0.0/8, ::1 and 198.18.0.0/15, or connect it to those.
    pub fn socket(&self, _tier: Tier, _kind: SocketKind) -> io::Result<OwnedFd> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// A listening Unix socket at `OWN_DIR/sockets/NAME`, which every tier can connect to.
    pub fn listen_unix(&self, _name: &str) -> io::Result<std::os::unix::net::UnixListener> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Applies a guard in every tier, unless the path is absent or the guard is in place.
    pub fn guard(&self, _path: &Path, _kind: GuardKind) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

//! The nested namespaces that keep tools below the harness, and promoted code below tools.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use rustix::fs::{CWD, Mode, OFlags};
use rustix::mount::MountAttrFlags;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde::{Deserialize, Serialize};

use super::protocol::{Handle, Ready, SocketKind};
use super::{channel, loopback, mounts};
use crate::fd::{open_exact, write_file};
use crate::tier::Tier;

/// The user's ids, which stay the same in every namespace.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Ids {
    uid: u32,
    gid: u32,
}

impl Ids {
    pub fn current() -> Self {
        Self { uid: rustix::process::geteuid().as_raw(), gid: rustix::process::getegid().as_raw() }
    }

    /// Maps them in the user namespace that this process has just entered.
    pub fn map(self) -> io::Result<()> {
        self.map_with_root_as(0)
    }

    pub fn map_with_root_as(self, alias: u32) -> io::Result<()> {
        let inside = if self.uid == 0 { alias } else { self.uid };
        write_file(CWD, "/proc/self/uid_map", &format!("{inside} {} 1", self.uid))?;
        write_file(CWD, "/proc/self/setgroups", "deny")?;
        write_file(CWD, "/proc/self/gid_map", &format!("{0} {0} 1", self.gid))
    }
}

pub type Handles = Vec<(Handle, OwnedFd)>;

pub fn send_ready(socket: &UnixStream, made: Result<&Handles, &anyhow::Error>) -> io::Result<()> {
    let (names, fds): (Vec<Handle>, Vec<BorrowedFd<'_>>) =
        made.into_iter().flatten().map(|(name, fd)| (*name, fd.as_fd())).unzip();
    let ready: Ready = made.map(|_| names).map_err(|error| format!("{error:#}"));
    channel::send(socket, &ready, &fds)
}

pub fn receive_ready(socket: &UnixStream) -> Result<Handles> {
    let (ready, fds) = channel::receive::<Ready>(socket).context("the box's init died while starting")?;
    Ok(ready.map_err(|text| anyhow!(text))?.into_iter().zip(fds).collect())
}

/// The namespaces that a tier doesn't share with the one above. Each has its own user namespace.
#[derive(Clone, Copy)]
pub struct Own {
    pub mounts: bool,
    pub network: bool,
}

pub const ALL_OWN: Own = Own { mounts: true, network: true };

pub fn own_handles(tier: Tier, own: Own) -> io::Result<Handles> {
    let wanted = [
        (true, Handle::UserNamespace(tier), "/proc/self/ns/user"),
        (own.mounts, Handle::MountNamespace(tier), "/proc/self/ns/mnt"),
        (own.mounts, Handle::Root(tier), "/"),
        (own.network, Handle::NetNamespace(tier), "/proc/self/ns/net"),
    ];
    let own = wanted.into_iter().filter(|(is_own, ..)| *is_own);
    own.map(|(_, handle, path)| Ok((handle, std::fs::File::open(path)?.into()))).collect()
}

/// For the caller's network, if that has a way out: the resolver's two, and the one that sees refusals.
pub fn first_sockets(tier: Tier) -> impl Iterator<Item = (Handle, OwnedFd)> {
    let make = move |kind| Some((Handle::Socket(tier, kind), loopback::socket(kind).ok()?));
    [SocketKind::Udp4, SocketKind::Tcp4, SocketKind::RawTcp4].into_iter().filter_map(make)
}

/// A path among the mounts of the namespace that this process is in now.
pub fn open_mounted(path: &Path) -> io::Result<OwnedFd> {
    let root = rustix::fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    Ok(open_exact(root, path, OFlags::PATH)?)
}

/// Makes a path of `promoted.write` writable again inside one of `Plan::closed_to_promoted`. A
/// guard stays as it is: the kernel locks the flags of mounts that came from the tier above.
pub fn reopen_for_promoted(path: &Path, promoted: BorrowedFd<'_>, own: BorrowedFd<'_>) -> io::Result<()> {
    move_into_link_name_space(promoted, Some(LinkNameSpaceType::Mount))?;
    let reopened = open_mounted(path).and_then(|target| {
        if !mounts::is_read_only(&target)? {
            return Ok(());
        }
        let tree = mounts::linked_copy(&target, "", true)?;
        mounts::change(&tree, MountAttrFlags::empty(), mounts::READ_ONLY)?;
        mounts::attach(tree, target, "")
    });
    move_into_link_name_space(own, Some(LinkNameSpaceType::Mount))?;
    reopened
}

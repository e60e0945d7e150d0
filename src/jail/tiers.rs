//! The nested namespaces that keep tools below the harness, and promoted code below tools.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use nix::sched::CloneFlags;
use rustix::fs::{CWD, Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{MountAttrFlags, MountPropagationFlags};
use rustix::process::WaitOptions;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::points::{self, Shape};
use super::protocol::{Handle, Ready};
use super::spec::BoxSpec;
use super::{channel, loopback, mounts};
use crate::fd::{open_exact, write_file};
use crate::policy::plan::Access;
use crate::sys::process::SingleThreaded;
use crate::tier::Tier;

/// The user's ids, which stay the same in every namespace.
#[derive(Debug, Clone, Copy)]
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

/// Makes the tiers below the top one, and then forbids any more.
pub fn create(spec: &BoxSpec, ids: Ids, sysctls: BorrowedFd<'_>) -> Result<Handles> {
    let has_lower_tiers = spec.has_harness_tier() || spec.has_promoted_tier;
    if has_lower_tiers || spec.guest_memory.is_some() {
        // So that guards applied later reach their copies of the mounts.
        rustix::mount::mount_change("/", MountPropagationFlags::SHARED | MountPropagationFlags::REC)?;
    }
    let maker = if has_lower_tiers { Some(start_maker(spec, ids, sysctls)?) } else { None };
    loopback::open_low_ports(sysctls).context("cannot set up the box's network")?;
    let mut handles = own_handles(spec.top_tier, ALL_OWN)?;
    if let Some((pid, socket)) = maker {
        let (ready, fds) = channel::receive::<Ready>(&socket)?;
        handles.extend(ready.map_err(|text| anyhow!(text))?.into_iter().zip(fds));
        // It has said all that it will; init reaps it with the other orphans if it is slow to go.
        let _ = rustix::process::waitpid(Some(pid), WaitOptions::NOHANG);
    }
    // Now that tools have their own copy: a link that one leaves here must not steer the harness's writes.
    for shared in &spec.shared {
        mounts::change(
            open_mounted(shared)?,
            MountAttrFlags::MOUNT_ATTR_NOSYMFOLLOW,
            MountAttrFlags::empty(),
        )?;
    }
    write_file(sysctls, "user/max_user_namespaces", "0").context("cannot forbid further user namespaces")?;
    Ok(handles)
}

/// Nothing leaves a user namespace, so a short-lived child descends and sends back descriptors.
fn start_maker(
    spec: &BoxSpec,
    ids: Ids,
    sysctls: BorrowedFd<'_>,
) -> io::Result<(rustix::process::Pid, UnixStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    let pid = SingleThreaded::check()?.fork(CloneFlags::empty(), || {
        let made = descend(spec, ids, sysctls).context("cannot make the box's lower tiers");
        u8::from(send_ready(&theirs, made.as_ref()).is_err())
    })?;
    Ok((pid, ours))
}

pub fn send_ready(socket: &UnixStream, made: Result<&Handles, &anyhow::Error>) -> io::Result<()> {
    let (names, fds): (Vec<Handle>, Vec<BorrowedFd<'_>>) =
        made.into_iter().flatten().map(|(name, fd)| (*name, fd.as_fd())).unzip();
    let ready: Ready = made.map(|_| names).map_err(|error| format!("{error:#}"));
    channel::send(socket, &ready, &fds)
}

/// The namespaces that a tier doesn't share with the one above. Each has its own user namespace.
#[derive(Clone, Copy)]
struct Own {
    mounts: bool,
    network: bool,
}

const ALL_OWN: Own = Own { mounts: true, network: true };

fn descend(spec: &BoxSpec, ids: Ids, sysctls: BorrowedFd<'_>) -> Result<Handles> {
    let mut handles = Vec::new();
    let mut enter = |tier: Tier, own: Own| -> Result<()> {
        let mut flags = CloneFlags::CLONE_NEWUSER;
        flags.set(CloneFlags::CLONE_NEWNS, own.mounts);
        nix::sched::unshare(flags)?;
        ids.map()?;
        if own.network {
            loopback::new_network()?;
            loopback::open_low_ports(sysctls)?;
        }
        match tier {
            Tier::Tools => hide_harness(spec)?,
            _ => spec
                .closed_to_promoted
                .iter()
                .try_for_each(|path| mounts::make_read_only(open_mounted(path)?))?,
        }
        handles.extend(own_handles(tier, own)?);
        Ok(())
    };
    if spec.has_harness_tier() {
        enter(Tier::Tools, ALL_OWN)?;
    }
    if spec.has_promoted_tier {
        enter(
            Tier::Promoted,
            Own { mounts: !spec.closed_to_promoted.is_empty(), network: !spec.promoted_has_network },
        )?;
    }
    Ok(handles)
}

fn own_handles(tier: Tier, own: Own) -> io::Result<Handles> {
    let wanted = [
        (true, Handle::UserNamespace(tier), "/proc/self/ns/user"),
        (own.mounts, Handle::MountNamespace(tier), "/proc/self/ns/mnt"),
        (own.mounts, Handle::Root(tier), "/"),
        (own.network, Handle::NetNamespace(tier), "/proc/self/ns/net"),
    ];
    let own = wanted.into_iter().filter(|(is_own, ..)| *is_own);
    own.map(|(_, handle, path)| Ok((handle, std::fs::File::open(path)?.into()))).collect()
}

/// A path among the mounts of the namespace that this process is in now.
fn open_mounted(path: &Path) -> io::Result<OwnedFd> {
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

fn hide_harness(spec: &BoxSpec) -> io::Result<()> {
    let root = open_mounted(Path::new("/"))?;
    super::local_files::cover_for_tools(root.as_fd(), &spec.local_files)?;
    for private in &spec.harness_only {
        let target = match open_exact(&root, private, OFlags::PATH) {
            Err(Errno::NOENT | Errno::NOTDIR) => continue,
            target => target?,
        };
        if Shape::of(&target)? == Shape::File {
            mounts::attach(mounts::copy(&root, "dev/null", mounts::flags_for(Access::Read))?, &target, "")?;
            continue;
        }
        let mut shared = Vec::new();
        for part in spec.shared.iter().filter_map(|path| path.strip_prefix(private).ok()) {
            let tree = mounts::copy(open_exact(&target, part, OFlags::PATH)?, "", MountAttrFlags::empty())?;
            shared.push((Path::new("/").join(part), tree));
        }
        for part in spec.shown_to_tools.iter().filter_map(|path| path.strip_prefix(private).ok()) {
            let part = Path::new("/").join(part);
            let directory = points::make(target.as_fd(), &part, Shape::Directory)?;
            shared.push((part, mounts::copy(directory, "", mounts::READ_ONLY)?));
        }
        let cover = mounts::tmpfs("755")?;
        mounts::attach(&cover, &target, "")?;
        for (part, tree) in shared {
            mounts::attach(tree, points::make(cover.as_fd(), &part, Shape::Directory)?, "")?;
        }
        mounts::make_read_only(&cover)?;
    }
    Ok(())
}

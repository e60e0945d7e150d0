//! Makes the tiers below the top one.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::{Context, Result};
use nix::sched::CloneFlags;
use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::mount::{MountAttrFlags, MountPropagationFlags};

use super::points::{self, Shape};
use super::root::Root;
use super::spec::{BoxSpec, LowerTiers};
use super::tiers::{
    ALL_OWN, Handles, Ids, Own, first_sockets, open_mounted, own_handles, receive_ready, send_ready,
};
use super::{channel, loopback, mounts};
use crate::fd::{open_exact, write_file};
use crate::policy::plan::Access;
use crate::sys::process::SingleThreaded;
use crate::tier::Tier;

/// Nothing leaves a user namespace, so a short-lived child descends and sends back descriptors.
/// Dropping this ends it, and init reaps it with the other orphans.
pub struct Maker(UnixStream);

impl Maker {
    /// With `for_tools`, the child has the tools' user and network namespaces when this returns. They
    /// need nothing of the plan, so init can make them while it waits for that.
    pub fn start(for_tools: bool, root: BorrowedFd<'_>, sysctls: BorrowedFd<'_>) -> Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        SingleThreaded::check()?.fork(CloneFlags::empty(), || {
            let work = || {
                // The kernel gives no user namespace to a process whose root is covered.
                rustix::process::fchdir(root)?;
                rustix::process::chroot(".")?;
                if for_tools {
                    enter(Own { mounts: false, network: true }, sysctls)?;
                }
                send_ready(&theirs, Ok(&Vec::new()))?;
                descend(for_tools, &channel::receive_packed(&theirs)?, sysctls)
            };
            let made = work().context("cannot make the box's lower tiers");
            u8::from(send_ready(&theirs, made.as_ref()).is_err())
        })?;
        // Or a child that is killed would leave us waiting.
        drop(theirs);
        let maker = Self(ours);
        receive_ready(&maker.0).map(|_| maker)
    }
}

impl Drop for Maker {
    fn drop(&mut self) {
        // The child has a copy of this end, so a close wouldn't reach it.
        let _ = self.0.shutdown(std::net::Shutdown::Both);
    }
}

/// Makes them, and then forbids any more. `early` is a maker for tools, which the box may not need.
pub fn create(spec: &BoxSpec, root: &Root, early: Option<Maker>) -> Result<Handles> {
    let (has_any, sysctls) = (spec.has_harness_tier() || spec.lower.has_promoted, root.sysctls.as_fd());
    if has_any || spec.guest_memory.is_some() {
        // So that guards applied later reach their copies of the mounts.
        rustix::mount::mount_change("/", MountPropagationFlags::SHARED | MountPropagationFlags::REC)?;
    }
    let maker = match early.filter(|_| spec.has_harness_tier()) {
        None if has_any => Some(Maker::start(spec.has_harness_tier(), root.fd.as_fd(), sysctls)?),
        early => early,
    };
    if let Some(Maker(socket)) = &maker {
        channel::send_packed(socket, &spec.lower)?;
    }
    loopback::open_low_ports(sysctls).context("cannot set up the box's network")?;
    let mut handles = own_handles(spec.top_tier, ALL_OWN)?;
    handles.extend(first_sockets(spec.top_tier));
    if let Some(maker) = maker {
        handles.extend(receive_ready(&maker.0)?);
    }
    // Now that tools have their own copy: a link that one leaves here must not steer the harness's writes.
    for shared in &spec.lower.shared {
        mounts::change(
            open_mounted(shared)?,
            MountAttrFlags::MOUNT_ATTR_NOSYMFOLLOW,
            MountAttrFlags::empty(),
        )?;
    }
    write_file(sysctls, "user/max_user_namespaces", "0").context("cannot forbid further user namespaces")?;
    Ok(handles)
}

fn enter(own: Own, sysctls: BorrowedFd<'_>) -> io::Result<()> {
    let (ids, mut flags) = (Ids::current(), CloneFlags::CLONE_NEWUSER);
    flags.set(CloneFlags::CLONE_NEWNS, own.mounts);
    nix::sched::unshare(flags)?;
    ids.map()?;
    if own.network {
        loopback::new_network()?;
        loopback::open_low_ports(sysctls)?;
    }
    Ok(())
}

fn descend(is_among_tools: bool, spec: &LowerTiers, sysctls: BorrowedFd<'_>) -> Result<Handles> {
    let mut handles = Vec::new();
    if is_among_tools {
        nix::sched::unshare(CloneFlags::CLONE_NEWNS)?;
        hide_harness(spec)?;
        handles.extend(own_handles(Tier::Tools, ALL_OWN)?);
        handles.extend(first_sockets(Tier::Tools));
    }
    if spec.has_promoted {
        let own = Own { mounts: !spec.closed_to_promoted.is_empty(), network: !spec.promoted_has_network };
        enter(own, sysctls)?;
        spec.closed_to_promoted.iter().try_for_each(|path| mounts::make_read_only(open_mounted(path)?))?;
        handles.extend(own_handles(Tier::Promoted, own)?);
    }
    Ok(handles)
}

fn hide_harness(spec: &LowerTiers) -> io::Result<()> {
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

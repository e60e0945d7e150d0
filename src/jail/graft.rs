//! Init's side of a path that is granted to a running box.
//!
//! The box may be renaming things meanwhile. So the host's tree gets its guards out of sight, and the
//! way to its place is fixed before it appears there.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::mount::{MountAttrFlags, MountPropagationFlags};

use super::mounts::{self, READ_ONLY, flags_for};
use super::points::{self, Shape};
use super::protocol::{Graft, Ground};
use super::root::Root;
use crate::fd::open_exact;
use crate::policy::plan::{Access, MountKind};
use crate::sys::mount::set_attributes;

/// `tree` is a detached copy of the host's path.
pub fn apply(root: &mut Root, graft: &Graft, tree: Option<OwnedFd>) -> io::Result<()> {
    let target = graft.mount.target.as_path();
    let ground = match graft.ground {
        Ground::Root => Some(mounts::copy_with(&root.fd, "", MountAttrFlags::empty(), READ_ONLY, false)?),
        Ground::Private => Some(root.fd.try_clone()?),
        Ground::Host => None,
    };
    match (&graft.mount.kind, tree) {
        (MountKind::Symlink(content), _) => {
            ground.map(|ground| points::make_link(ground.as_fd(), target, content)).transpose()?;
            root.guards.pin_way_to(target)
        }
        (MountKind::Host(access @ (Access::Read | Access::Write)), Some(tree)) => {
            let guarded = guard_out_of_sight(root, graft, tree, *access)?;
            let shape = Shape::of(&guarded)?;
            ground.map(|ground| points::make(ground.as_fd(), target, shape)).transpose()?;
            root.guards.pin_way_to(target)?;
            mounts::attach(guarded, open_exact(&root.fd, target, OFlags::PATH)?, "")
        }
        _ => Err(Errno::INVAL.into()),
    }
}

/// Returns a detached copy of the tree with its guards on it.
fn guard_out_of_sight(root: &mut Root, graft: &Graft, tree: OwnedFd, access: Access) -> io::Result<OwnedFd> {
    let target: &Path = &graft.mount.target;
    set_attributes(&tree, flags_for(access), MountAttrFlags::empty(), MountPropagationFlags::PRIVATE, true)?;
    let stage = mounts::tmpfs("755")?;
    root.guards.attach_out_of_sight(&stage)?;
    mounts::attach(&tree, points::make(stage.as_fd(), target, Shape::of(&tree)?)?, "")?;
    mounts::make_read_only(&stage)?;
    root.guards.apply_under(stage, &graft.guards)?;
    mounts::copy(&tree, "", MountAttrFlags::empty())
}

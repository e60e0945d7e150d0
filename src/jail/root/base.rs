//! The part of a root that every box has, which is made before the plan is known.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use anyhow::{Context, Result};
use rustix::fs::{CWD, FileType, Mode, OFlags};
use rustix::mount::MountAttrFlags;

use super::kernel;
use crate::box_paths::OWN_DIR;
use crate::fd::open_exact;
use crate::jail::mounts::{self, flags_for};
use crate::jail::points::{self, Shape};
use crate::policy::plan::{Access, Mount, MountKind, fixed_mounts};
use crate::text::printable_path;

/// In `OWN_DIR`, and holds what the mounts are made from. It is covered before anything else runs.
pub const STAGING: &str = ".staging";

/// The store's two directories.
pub const STORE_MIRROR: &str = "mirror";
pub const STORE_SEALED: &str = "sealed";

pub struct Base {
    pub(super) host: OwnedFd,
    pub root: OwnedFd,
    pub(super) staging: OwnedFd,
    pub(super) store: OwnedFd,
    pub(super) mirror: OwnedFd,
    pub sysctls: OwnedFd,
    proc: OwnedFd,
    /// Each with its root.
    pub(super) fixed: Vec<(Mount, Option<OwnedFd>)>,
}

impl Base {
    /// Needs CAP_SYS_ADMIN in a fresh mount namespace, from which nothing spreads to the host's.
    pub fn new() -> Result<Self> {
        let make = || -> io::Result<_> {
            let host = rustix::fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
            // On top of /, where it hides nothing: look-ups still start beneath it.
            let root = mounts::tmpfs("755")?;
            mounts::attach(&root, CWD, "/")?;
            let staging =
                points::make_absent(root.as_fd(), &Path::new(OWN_DIR).join(STAGING), Shape::Directory)?;
            let store = mounts::new("tmpfs", &[("mode", "755"), ("size", "25%")], flags_for(Access::Write))?;
            mounts::attach(
                &store,
                points::make_absent(staging.as_fd(), Path::new("/store"), Shape::Directory)?,
                "",
            )?;
            for directory in [STORE_MIRROR, STORE_SEALED] {
                rustix::fs::mkdirat(&store, directory, Mode::from_raw_mode(0o755))?;
            }
            Ok((executable_view(&store, STORE_MIRROR)?, host, root, staging, store))
        };
        let (mirror, host, root, staging, store) = make().context("cannot make the box's root")?;
        let proc = kernel::mount_proc(root.as_fd()).context("cannot mount /proc")?;
        let sysctls = kernel::restrict_proc(&host, &root).context("cannot make /proc read-only")?;
        let mut base = Self { host, root, staging, store, mirror, sysctls, proc, fixed: Vec::new() };
        for mount in fixed_mounts() {
            let mounted = base.mount(&mount).with_context(|| cannot_mount(&mount))?;
            base.fixed.push((mount, mounted));
        }
        Ok(base)
    }

    /// For the kinds that lie nowhere among the host's files, and need nothing else of the plan.
    pub(super) fn mount(&self, Mount { target, kind, .. }: &Mount) -> io::Result<Option<OwnedFd>> {
        let point = |shape: Shape| points::make_absent(self.root.as_fd(), target, shape);
        let (tree, shape) = match kind {
            MountKind::Proc => return self.proc.try_clone().map(Some),
            MountKind::Sys => return kernel::mount_sys(point(Shape::Directory)?).map(Some),
            MountKind::Symlink(content) => {
                return points::make_link(self.root.as_fd(), target, content).map(|()| None);
            }
            MountKind::Sealed => (executable_view(&self.store, STORE_SEALED)?, Shape::Directory),
            MountKind::Terminals => (kernel::terminals()?, Shape::Directory),
            MountKind::Device => (kernel::device(self.on_host(target)?)?, Shape::File),
            _ => return Err(io::ErrorKind::InvalidInput.into()),
        };
        mounts::attach(&tree, point(shape)?, "")?;
        Ok(Some(tree))
    }

    /// The plan holds real paths, so a link here was put in since it was made.
    pub(super) fn on_host(&self, path: &Path) -> io::Result<OwnedFd> {
        let found = open_exact(&self.host, path, OFlags::PATH)?;
        match FileType::from_raw_mode(rustix::fs::fstat(&found)?.st_mode) {
            FileType::Symlink => Err(rustix::io::Errno::LOOP.into()),
            _ => Ok(found),
        }
    }
}

pub fn cannot_mount(mount: &Mount) -> String {
    format!("cannot mount {} ({})", printable_path(&mount.target), mount.basis)
}

fn executable_view(store: &OwnedFd, directory: &str) -> io::Result<OwnedFd> {
    let noexec = MountAttrFlags::MOUNT_ATTR_NOEXEC;
    mounts::copy_with(store, directory, flags_for(Access::Execute), noexec, false)
}

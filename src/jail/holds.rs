//! Puts an overlay on each held directory, which keeps the box's writes from the host.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Mode, OFlags, Stat};
use rustix::io::Errno;
use rustix::mount::{FsPickFlags, MountAttrFlags, UnmountFlags};

use super::mounts::{self, READ_ONLY, flags_for};
use super::points::{self, Shape};
use super::spec::BoxSpec;
use crate::fd::{descriptor_path, open_exact};
use crate::policy::plan::{Access, MountKind};
use crate::within::is_within;

#[derive(Default)]
pub struct HoldMounts {
    /// Has `N/upper` for `directories[N]`. Nothing in the box can reach it.
    store: Option<OwnedFd>,
    directories: Vec<PathBuf>,
    /// What stays as it is inside them.
    uncovered: Vec<PathBuf>,
    /// Where `--review` holds every write already.
    reviewed: Vec<PathBuf>,
    overlays: HashMap<PathBuf, OwnedFd>,
    /// The host's directory under each overlay.
    lowers: HashMap<PathBuf, OwnedFd>,
    /// The mounts of [`Self::show_replacement`].
    replacements: HashMap<PathBuf, OwnedFd>,
    /// Each overlay needs a work directory that no other has used.
    mounted: usize,
}

impl HoldMounts {
    /// The store is mounted in `staging`, since an overlay's layers must lie in this mount namespace.
    pub fn new(spec: &BoxSpec, host: &OwnedFd, staging: &OwnedFd) -> io::Result<Self> {
        let overlaid = spec.mounts.iter().filter(|mount| matches!(mount.kind, MountKind::Overlay { .. }));
        let mut holds =
            Self { reviewed: overlaid.map(|mount| mount.target.clone()).collect(), ..Self::default() };
        if spec.held.is_empty() {
            return Ok(holds);
        }
        let source = open_exact(host, &spec.run_dir.join("review").canonicalize()?, OFlags::PATH)?;
        let store = mounts::copy(source, "", flags_for(Access::Write))?;
        mounts::attach(&store, points::make(staging.as_fd(), Path::new("/held"), Shape::Directory)?, "")?;
        // A write grant would be a way past the overlay.
        let inner = spec.mounts.iter().filter(|mount| mount.kind != MountKind::Host(Access::Write));
        holds.uncovered = inner.map(|mount| &mount.target).chain(&spec.hold_except).cloned().collect();
        holds.uncovered.sort();
        (holds.store, holds.directories) = (Some(store), spec.held.clone());
        Ok(holds)
    }

    /// Whether an overlay around this path holds its writes already.
    pub fn is_covered(&self, path: &Path) -> bool {
        let is_around = |dir: &PathBuf| is_within(path, dir) && path != dir;
        self.reviewed.iter().any(is_around)
            || (self.directories.iter().any(is_around)
                && !self
                    .uncovered
                    .iter()
                    .any(|it| path.starts_with(it) && self.directories.iter().any(|dir| it.starts_with(dir))))
    }

    /// Returns whether `target` is this path's overlay. If so, it shows the host's changes from now on.
    ///
    /// An overlay remembers each name that it has looked up, and never asks again. Reconfiguring any
    /// file system makes the kernel drop all the names in it that are not in use.
    pub fn refresh(&self, path: &Path, target: &OwnedFd) -> io::Result<bool> {
        let Some(overlay) = self.overlays.get(path) else { return Ok(false) };
        if rustix::fs::fstat(overlay)?.st_dev != rustix::fs::fstat(target)?.st_dev {
            return Ok(false);
        }
        let context =
            rustix::mount::fspick(overlay, "", FsPickFlags::FSPICK_CLOEXEC | FsPickFlags::FSPICK_EMPTY_PATH)?;
        rustix::mount::fsconfig_reconfigure(context)?;
        Ok(true)
    }

    /// For a protected file in a held directory: shows the host's new one, if the host has replaced it.
    ///
    /// `shown` is a read-only mount, so its name is in use and no refresh drops it. The new file goes on
    /// top of that mount, which therefore leaves no moment in which the box could write.
    pub fn show_replacement(&mut self, root: &OwnedFd, path: &Path, shown: &OwnedFd) -> io::Result<()> {
        let in_lower = |(dir, lower): (&PathBuf, &OwnedFd)| {
            open_exact(lower, path.strip_prefix(dir).ok().filter(|it| *it != "")?, OFlags::PATH).ok()
        };
        let Some(file) = self.lowers.iter().find_map(in_lower).filter(|_| self.is_covered(path)) else {
            return Ok(());
        };
        let (new, old) = (rustix::fs::fstat(&file)?, rustix::fs::fstat(shown)?);
        let is_file = |stat: &Stat| FileType::from_raw_mode(stat.st_mode).is_file();
        if !is_file(&new) || !is_file(&old) || new.st_ino == old.st_ino {
            return Ok(());
        }
        // Nothing can be mounted on a file that has lost its name.
        if let Some(earlier) = self.replacements.remove(path) {
            let _ = rustix::mount::unmount(descriptor_path(&earlier), UnmountFlags::DETACH);
        }
        let mount = mounts::copy(file, "", READ_ONLY)?;
        mounts::attach(&mount, open_exact(root, path, OFlags::PATH)?, "")?;
        self.replacements.insert(path.to_owned(), mount);
        Ok(())
    }

    /// Covers `target`, the host's directory at `path`. On failure, the caller must cover it otherwise.
    pub fn mount(&mut self, path: &Path, target: &OwnedFd) -> io::Result<()> {
        let layer = self.directories.iter().position(|dir| dir == path).ok_or(Errno::NOENT)?;
        let store = self.store.as_ref().ok_or(Errno::NOENT)?.as_fd();
        if Shape::of(target)? != Shape::Directory {
            return Err(Errno::NOTDIR.into());
        }
        self.mounted += 1;
        let make = |name: &str| points::make(store, Path::new(&format!("/{layer}/{name}")), Shape::Directory);
        let (upper, work) = (make("upper")?, make(&format!("work-{}", self.mounted))?);
        // The box sees the upper directory's mode.
        rustix::fs::chmod(descriptor_path(&upper), Mode::from_raw_mode(rustix::fs::fstat(target)?.st_mode))?;
        let overlay = mounts::overlay(target, &upper, &work)?;

        let mut inner: Vec<(&Path, OwnedFd)> = Vec::new();
        for part in self.uncovered.iter().filter(|it| *it != path).filter_map(|it| it.strip_prefix(path).ok())
        {
            let is_carried = inner.iter().any(|(outer, _)| part.starts_with(outer));
            if let (false, Ok(found)) = (is_carried, open_exact(target, part, OFlags::PATH)) {
                inner.push((part, mounts::copy(found, "", MountAttrFlags::empty())?));
            }
        }
        mounts::attach(&overlay, target, "")?;
        for (part, tree) in inner {
            // If the box has removed or replaced the path, it stays held.
            if let Ok(point) = open_exact(&overlay, part, OFlags::PATH) {
                let _ = mounts::attach(tree, point, "");
            }
        }
        self.overlays.insert(path.to_owned(), overlay);
        self.lowers.insert(path.to_owned(), target.try_clone()?);
        Ok(())
    }
}

//! Applies guards with mounts, at start and whenever the host replaces a guarded file.

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, StatxAttributes, StatxFlags};
use rustix::io::Errno;
use rustix::mount::MountAttrFlags;

use super::holds::HoldMounts;
use super::mounts::{self, READ_ONLY, flags_for, is_read_only};
use super::points::Shape;
use crate::fd::{FileId, identity, open_exact};
use crate::policy::plan::{Access, Guard, GuardKind};

pub struct GuardMounts {
    root: OwnedFd,
    /// A directory that nothing in the box can reach, as it is mounted, and a writable view of it.
    staging: OwnedFd,
    writable_staging: OwnedFd,
    /// The descriptor keeps the inode's number from being reused.
    pinned: HashMap<FileId, OwnedFd>,
    own_device: u64,
    /// The paths that were pinned with all their parents since [`Self::expect_changes`].
    settled: HashSet<PathBuf>,
    holds: HoldMounts,
    /// The harness's own versions of protected files. Tools have a read-only cover over each.
    pub local_files: Vec<FileId>,
}

fn blank_name(kind: GuardKind, shape: Shape) -> &'static str {
    match (kind, shape) {
        (GuardKind::Deny, Shape::Directory) => "denied-directory",
        (GuardKind::Deny, Shape::File) => "denied-file",
        (_, Shape::Directory) => "empty-directory",
        (_, Shape::File) => "empty-file",
    }
}

impl GuardMounts {
    /// Covers `staging`, which must still be writable.
    pub fn new(
        root: OwnedFd,
        staging: OwnedFd,
        writable_staging: OwnedFd,
        holds: HoldMounts,
    ) -> io::Result<Self> {
        // The denied file has an execute bit, for others only, so that a shell tries it and we can say why.
        for (kind, directory, file) in [(GuardKind::Deny, 0, 0o001), (GuardKind::Hide, 0o555, 0o444)] {
            rustix::fs::mkdirat(
                &staging,
                blank_name(kind, Shape::Directory),
                Mode::from_raw_mode(directory),
            )?;
            let name = blank_name(kind, Shape::File);
            rustix::fs::mknodat(&staging, name, FileType::RegularFile, Mode::from_raw_mode(file), 0)?;
        }
        let own_device = rustix::fs::fstat(&root)?.st_dev;
        let guards = Self {
            root,
            staging,
            writable_staging,
            pinned: HashMap::new(),
            own_device,
            settled: HashSet::new(),
            holds,
            local_files: Vec::new(),
        };
        mounts::attach(guards.blank(GuardKind::Hide, Shape::Directory)?, &guards.staging, "")?;
        Ok(guards)
    }

    pub fn apply(&mut self, path: &Path, kind: GuardKind) -> io::Result<()> {
        if (kind == GuardKind::Hold && self.holds.is_covered(path))
            || (kind == GuardKind::Pin && self.settled.contains(path))
        {
            return Ok(());
        }
        let target = match open_exact(&self.root, path, OFlags::PATH) {
            // What init can't reach, nothing in the box can.
            Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS) => return Ok(()),
            target => target?,
        };
        let stat = rustix::fs::fstat(&target)?;
        let is_in_place = match kind {
            GuardKind::Pin => true,
            GuardKind::Hold => is_read_only(&target)? || self.holds.refresh(path, &target)?,
            GuardKind::Protect => is_read_only(&target)? || self.local_files.contains(&identity(&stat)),
            GuardKind::Hide => stat.st_dev == self.own_device,
            GuardKind::Deny => stat.st_dev == self.own_device && stat.st_mode & 0o700 == 0,
        };
        let is_hosts = stat.st_dev != self.own_device && !self.local_files.contains(&identity(&stat));
        if kind == GuardKind::Protect && is_in_place && is_hosts {
            self.holds.show_replacement(&self.root, path, &target)?;
        }
        // A directory that can't be held is read-only instead.
        if !is_in_place && (kind != GuardKind::Hold || self.holds.mount(path, &target).is_err()) {
            let cover = match kind {
                GuardKind::Hold | GuardKind::Protect => mounts::copy(&target, "", READ_ONLY)?,
                _ => self.blank(kind, Shape::of(&target)?)?,
            };
            mounts::attach(cover, &target, "")?;
        }
        let skipped = usize::from(!is_in_place);
        for ancestor in path.ancestors().skip(skipped) {
            if !self.settled.insert(ancestor.to_owned()) {
                break;
            }
            self.pin(ancestor)?;
        }
        Ok(())
    }

    /// Applies guards to another tree, as if that were the root.
    pub fn apply_under(&mut self, other_root: OwnedFd, guards: &[Guard]) -> io::Result<()> {
        let own_root = std::mem::replace(&mut self.root, other_root);
        self.expect_changes();
        let applied = guards.iter().try_for_each(|guard| self.apply(&guard.path, guard.kind));
        self.root = own_root;
        applied
    }

    /// Mounts where nothing in the box can reach.
    pub fn attach_out_of_sight(&self, mount: &OwnedFd) -> io::Result<()> {
        let place = format!("stage-{}", rustix::fs::fstat(mount)?.st_dev);
        rustix::fs::mkdirat(&self.writable_staging, &place, Mode::empty())?;
        mounts::attach(mount, &self.staging, &place)
    }

    /// From the top down, so that a running box can't move what was pinned already.
    pub fn pin_way_to(&mut self, path: &Path) -> io::Result<()> {
        path.ancestors().collect::<Vec<_>>().into_iter().rev().try_for_each(|step| self.pin(step))
    }

    /// The host may have replaced what was pinned.
    pub fn expect_changes(&mut self) {
        self.settled.clear();
    }

    fn blank(&self, kind: GuardKind, shape: Shape) -> io::Result<OwnedFd> {
        mounts::copy(&self.staging, blank_name(kind, shape), flags_for(Access::Read))
    }

    /// The kernel won't rename or remove what is a mount point anywhere in the namespace. So the
    /// mount goes on a second, hidden view of the path, and renames into it still cross no mount.
    fn pin(&mut self, path: &Path) -> io::Result<()> {
        let Some((parent, name)) = path.parent().zip(path.file_name()) else { return Ok(()) };
        let parent = open_exact(&self.root, parent, OFlags::PATH)?;
        let target = open_exact(&parent, Path::new(name), OFlags::PATH)?;
        // This comes first, since a served directory's answers are slow.
        let cached = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
        let attributes = rustix::fs::statx(&target, "", cached, StatxFlags::empty())?.stx_attributes;
        if attributes.contains(StatxAttributes::MOUNT_ROOT) || is_read_only(&parent)? {
            return Ok(());
        }
        let id = identity(&rustix::fs::fstat(&target)?);
        if self.pinned.contains_key(&id) {
            return Ok(());
        }
        let place = format!("pin-{}", self.pinned.len());
        let blank = self.blank(GuardKind::Hide, Shape::of(&target)?)?;
        rustix::fs::mkdirat(&self.writable_staging, &place, Mode::empty())
            .or_else(|errno| if errno == Errno::EXIST { Ok(()) } else { Err(errno) })?;
        // A directory with mounts of the host's below it may only be copied along with them.
        let view = mounts::copy_with(&parent, "", READ_ONLY, MountAttrFlags::empty(), false)
            .or_else(|_| mounts::copy(&parent, "", READ_ONLY))?;
        mounts::attach(&view, &self.staging, &place)?;
        mounts::attach(blank, &view, name)?;
        // The name may have passed to another file meanwhile.
        let status = |directory| rustix::fs::statat(directory, name, AtFlags::SYMLINK_NOFOLLOW);
        if status(&view)?.st_dev != self.own_device || identity(&status(&parent)?) != id {
            return Err(Errno::AGAIN.into());
        }
        self.pinned.insert(id, target);
        Ok(())
    }
}

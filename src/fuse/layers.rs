//! A private directory over one of the host's, which is read as it is now and never written.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, OFlags, Stat};
use rustix::io::Errno;

use super::dir::{Dir, Listing, kind_of};

/// In the upper directory, a FIFO marks a name of the lower one as deleted.
pub struct Layers {
    pub lower: Dir,
    pub upper: Dir,
}

impl Layers {
    /// The layer that holds a path.
    fn find(&self, path: &Path) -> io::Result<(&Dir, Stat)> {
        if let Some(stat) = self.upper.status(path) {
            return if kind_of(&stat).is_fifo() { Err(Errno::NOENT.into()) } else { Ok((&self.upper, stat)) };
        }
        Ok((&self.lower, self.lower.status(path).ok_or(Errno::NOENT)?))
    }

    pub fn status(&self, path: &Path) -> io::Result<Stat> {
        self.find(path).map(|(_, stat)| stat)
    }

    pub fn link_target(&self, path: &Path) -> io::Result<PathBuf> {
        self.find(path)?.0.link_target(path)
    }

    pub fn list(&self, dir: &Path) -> io::Result<Listing> {
        let lower = if self.lower.has_dir(dir) { self.lower.list(dir)? } else { Vec::new() };
        let merged: BTreeMap<_, _> = lower.into_iter().chain(self.upper.list(dir)?).collect();
        Ok(merged.into_iter().filter(|(_, kind)| !kind.is_fifo()).collect())
    }

    pub fn read(&self, path: &Path, limit: u64) -> io::Result<Option<Vec<u8>>> {
        self.find(path).map_or(Ok(None), |(layer, _)| layer.read(path, limit))
    }

    pub fn open(&self, path: &Path, flags: OFlags, mode: u32) -> io::Result<File> {
        match self.find(path) {
            Ok(_) if flags.contains(OFlags::CREATE | OFlags::EXCL) => Err(Errno::EXIST.into()),
            Ok((layer, _)) if !flags.intersects(OFlags::WRONLY | OFlags::RDWR | OFlags::TRUNC) => {
                layer.file(path, OFlags::RDONLY, 0)
            }
            Ok(_) => self.copy_up(path).and_then(|()| self.upper.file(path, flags, mode)),
            Err(_) if flags.contains(OFlags::CREATE) => {
                self.make_room(path)?;
                self.upper.file(path, flags, mode & 0o777)
            }
            Err(error) => Err(error),
        }
    }

    /// Makes sure that the upper directory holds a file or link.
    pub fn copy_up(&self, path: &Path) -> io::Result<()> {
        let stat = self.status(path)?;
        if self.upper.has(path) {
            return Ok(());
        }
        self.upper.make_parents(path)?;
        if kind_of(&stat).is_symlink() {
            return self.upper.make_link(path, &self.lower.link_target(path)?);
        }
        let mut source = self.lower.file(path, OFlags::RDONLY, 0)?;
        let copied = io::copy(&mut source, &mut self.upper.create(path, stat.st_mode & 0o777)?);
        copied.map(drop).inspect_err(|_| _ = self.upper.remove(path))
    }

    /// Prepares the upper directory for a new entry.
    fn make_room(&self, path: &Path) -> io::Result<()> {
        match self.upper.status(path) {
            Some(stat) if kind_of(&stat).is_fifo() => self.upper.remove(path),
            Some(_) => Ok(()),
            None => self.upper.make_parents(path),
        }
    }

    fn make_room_for_new(&self, path: &Path) -> io::Result<()> {
        if self.find(path).is_ok() { Err(Errno::EXIST.into()) } else { self.make_room(path) }
    }

    fn hide_lower(&self, path: &Path) -> io::Result<()> {
        if self.lower.has(path) && !self.upper.has(path) {
            self.upper.make_parents(path)?;
            self.upper.make_fifo(path)?;
        }
        Ok(())
    }

    pub fn make_dir(&self, path: &Path) -> io::Result<()> {
        self.make_room_for_new(path)?;
        self.upper.make_dir(path)?;
        // It may take the place of a deleted directory, whose entries must not come back.
        let former = if self.lower.has_dir(path) { self.lower.list(path)? } else { Vec::new() };
        former.into_iter().try_for_each(|(name, _)| self.hide_lower(&path.join(name)))
    }

    pub fn make_link(&self, path: &Path, target: &Path) -> io::Result<()> {
        self.make_room_for_new(path)?;
        self.upper.make_link(path, target)
    }

    pub fn hard_link(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.copy_up(from)?;
        self.make_room_for_new(to)?;
        self.upper.hard_link(from, to)
    }

    pub fn remove(&self, path: &Path) -> io::Result<()> {
        self.status(path)?;
        self.upper.remove_if_present(path)?;
        self.hide_lower(path)
    }

    pub fn remove_dir(&self, path: &Path) -> io::Result<()> {
        if !self.list(path)?.is_empty() {
            return Err(Errno::NOTEMPTY.into());
        }
        self.remove_tree(path)
    }

    pub fn remove_tree(&self, path: &Path) -> io::Result<()> {
        self.upper.remove_tree(path)?;
        self.hide_lower(path)
    }

    pub fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        if kind_of(&self.status(from)?) != FileType::Directory {
            self.copy_up(from)?;
        } else if self.lower.has(from) || self.lower.has(to) {
            // `mv` copies instead.
            return Err(Errno::XDEV.into());
        }
        self.make_room(to)?;
        self.upper.rename(from, to)?;
        self.hide_lower(from)
    }
}

//! What the kernel holds of a mount: its nodes, and its open files and directories.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use fuser::{FileAttr, FileHandle, FopenFlags, INodeNo};
use rustix::fs::{OFlags, Stat};
use rustix::io::Errno;

use super::attributes::attributes;
use super::dir::{Listing, Stamp, kind_of};
use super::nodes::Nodes;
use super::view::View;
use crate::fd::identity;

const MAX_HANDLES: usize = 4096;
const LONGEST_PATH: usize = 2048;
const LONG: Duration = Duration::from_secs(3600);

pub struct State {
    pub nodes: Nodes,
    pub files: HashMap<u64, OpenFile>,
    pub listings: HashMap<u64, Listing>,
    last_handle: u64,
}

pub struct OpenFile {
    pub file: Arc<File>,
    pub appends: bool,
    /// Whether all that the file holds is written through the kernel's cache.
    pub is_cached: bool,
    pub is_dirty: bool,
}

impl State {
    pub fn new() -> Self {
        Self { nodes: Nodes::new(), files: HashMap::new(), listings: HashMap::new(), last_handle: 0 }
    }

    pub fn child(&mut self, parent: INodeNo, name: &OsStr) -> io::Result<PathBuf> {
        let path = self.nodes.path(parent.0)?.join(name);
        if path.as_os_str().len() > LONGEST_PATH { Err(Errno::NAMETOOLONG.into()) } else { Ok(path) }
    }

    pub fn new_handle(&mut self) -> io::Result<u64> {
        self.last_handle += 1;
        let is_full = self.files.len() + self.listings.len() >= MAX_HANDLES;
        if is_full { Err(Errno::NFILE.into()) } else { Ok(self.last_handle) }
    }

    pub fn file(&mut self, handle: FileHandle) -> io::Result<&mut OpenFile> {
        self.files.get_mut(&handle.0).ok_or_else(|| Errno::BADF.into())
    }

    pub fn keep_open(
        &mut self,
        number: u64,
        file: Arc<File>,
        flags: OFlags,
    ) -> io::Result<(FileHandle, FopenFlags)> {
        let (handle, stat) = (self.new_handle()?, rustix::fs::fstat(&file)?);
        let (node, writes) = (self.nodes.get(number)?, flags.intersects(OFlags::WRONLY | OFlags::RDWR));
        // The host replaced it since the look-up, which the kernel now repeats.
        if !writes && !flags.contains(OFlags::TRUNC) && node.backing != Some(identity(&stat)) {
            return Err(Errno::STALE.into());
        }
        let is_dirty = flags.intersects(OFlags::CREATE | OFlags::TRUNC);
        let mut answer = FopenFlags::empty();
        answer.set(FopenFlags::FOPEN_NOFLUSH, !writes && !is_dirty);
        answer.set(FopenFlags::FOPEN_DIRECT_IO, flags.contains(OFlags::WRONLY));
        let is_as_written = node.written.take() == Some(Stamp::of_content(&stat));
        answer.set(FopenFlags::FOPEN_KEEP_CACHE, is_as_written || node.cached == Some(Stamp::of(&stat)));
        (node.backing, node.open) = (Some(identity(&stat)), Arc::downgrade(&file));
        node.cached = if writes { None } else { Some(Stamp::of(&stat)) };
        let appends = flags.contains(OFlags::APPEND);
        let is_cached = flags.contains(OFlags::RDWR | OFlags::CREATE | OFlags::EXCL) && !appends;
        self.files.insert(handle, OpenFile { file, appends, is_cached, is_dirty });
        Ok((FileHandle(handle), answer))
    }

    /// What is at a path, and how long the kernel may keep that.
    pub fn entry(&mut self, view: &mut impl View, path: &Path) -> io::Result<(FileAttr, Duration)> {
        let stat = view.status(path)?;
        let is_lasting = kind_of(&stat).is_dir() && view.is_lasting(path);
        let lifetime = if is_lasting { LONG } else { view.lifetime(path, Some(&stat)) };
        Ok((attributes(self.nodes.look_up(path, &stat), &stat), lifetime))
    }

    pub fn status(&mut self, view: &mut impl View, number: u64) -> io::Result<Stat> {
        match self.nodes.get(number)?.open.upgrade() {
            Some(file) => Ok(rustix::fs::fstat(&file)?),
            None => {
                let stat = view.status(&self.nodes.path(number)?)?;
                // The kernel would mark a node that changes its type as broken.
                let is_same_type = kind_of(&stat).is_dir() == self.nodes.get(number)?.backing.is_none();
                if is_same_type { Ok(stat) } else { Err(Errno::STALE.into()) }
            }
        }
    }
}

//! The kernel's numbers for the paths that it has looked up.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Weak;

use rustix::fs::Stat;
use rustix::io::Errno;

use super::dir::{Stamp, kind_of};
use crate::fd::{FileId, identity};

const ROOT: u64 = 1;

#[derive(Default)]
pub struct Node {
    /// `None` once another file has the path.
    path: Option<PathBuf>,
    /// The file behind it. A directory is known by its path alone, so that mounts on it stay.
    pub backing: Option<FileId>,
    /// The file as it was when the kernel began to cache it.
    pub cached: Option<Stamp>,
    /// Its content as the box left it, which the kernel's cache has from the writes.
    pub written: Option<Stamp>,
    pub open: Weak<File>,
    lookups: u64,
}

pub struct Nodes {
    by_number: HashMap<u64, Node>,
    by_path: BTreeMap<PathBuf, u64>,
    last: u64,
}

impl Nodes {
    pub fn new() -> Self {
        let root = Node { path: Some(PathBuf::new()), lookups: 1, ..Node::default() };
        Self { by_number: [(ROOT, root)].into(), by_path: BTreeMap::new(), last: ROOT }
    }

    pub fn get(&mut self, number: u64) -> io::Result<&mut Node> {
        self.by_number.get_mut(&number).ok_or_else(|| Errno::STALE.into())
    }

    pub fn path(&mut self, number: u64) -> io::Result<PathBuf> {
        self.get(number)?.path.clone().ok_or_else(|| Errno::STALE.into())
    }

    /// A replaced file gets a new number, since a process may have the old one mapped.
    pub fn look_up(&mut self, path: &Path, stat: &Stat) -> u64 {
        let backing = if kind_of(stat).is_dir() { None } else { Some(identity(stat)) };
        if let Some(&number) = self.by_path.get(path)
            && let Some(node) = self.by_number.get_mut(&number).filter(|node| node.backing == backing)
        {
            node.lookups += 1;
            return number;
        }
        self.detach(path);
        self.last += 1;
        let node = Node { path: Some(path.to_owned()), backing, lookups: 1, ..Node::default() };
        self.by_number.insert(self.last, node);
        self.by_path.insert(path.to_owned(), self.last);
        self.last
    }

    pub fn forget(&mut self, number: u64, lookups: u64) {
        let Some(node) = self.by_number.get_mut(&number).filter(|_| number != ROOT) else { return };
        node.lookups = node.lookups.saturating_sub(lookups);
        if node.lookups == 0
            && let Some(path) = self.by_number.remove(&number).and_then(|node| node.path)
        {
            self.by_path.remove(&path);
        }
    }

    pub fn detach(&mut self, path: &Path) {
        if let Some(node) = self.by_path.remove(path).and_then(|number| self.by_number.get_mut(&number)) {
            node.path = None;
        }
    }

    pub fn rename(&mut self, from: &Path, to: &Path) {
        self.detach(to);
        let below = self.by_path.range(from.to_owned()..).take_while(|(path, _)| path.starts_with(from));
        for (old, number) in below.map(|(path, number)| (path.clone(), *number)).collect::<Vec<_>>() {
            let new: PathBuf = to.iter().chain(old.iter().skip(from.iter().count())).collect();
            self.by_path.remove(&old);
            self.detach(&new);
            self.by_path.insert(new.clone(), number);
            if let Some(node) = self.by_number.get_mut(&number) {
                node.path = Some(new);
            }
        }
    }
}

//! The whole workspace at one checkpoint. Only the latest is kept.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::node::{Change, Node, RawPath, Subject};
use crate::workspace::files::{FileStatus, Time};

#[derive(Default, Serialize, Deserialize)]
pub struct Snapshot {
    /// Each directory's entries, sorted by name.
    pub listings: HashMap<RawPath, Vec<Entry>>,
    pub git: BTreeMap<Subject, Node>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    pub name: OsString,
    pub node: Node,
    /// While a file has this stamp, it needn't be read again.
    pub stamp: Option<Stamp>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    inode: u64,
    size: u64,
    changed: Time,
}

impl Stamp {
    /// `None` for a file that could change again without getting another time.
    pub fn of(status: &FileStatus, now: Time) -> Option<Self> {
        if status.changed_since(now) {
            return None;
        }
        Some(Self { inode: status.inode, size: status.size, changed: status.changed })
    }
}

pub fn find<'e>(listing: &'e [Entry], name: &OsStr) -> Option<&'e Entry> {
    listing.binary_search_by(|entry| entry.name.as_os_str().cmp(name)).ok().map(|found| &listing[found])
}

impl Snapshot {
    pub fn listing(&self, dir: &Path) -> &[Entry] {
        self.listings.get(dir).map_or(&[], Vec::as_slice)
    }

    /// Those that `wanted` picks, each with its path.
    pub fn select<'s, T: 's>(
        &'s self,
        wanted: impl Fn(&'s Node) -> Option<T> + Copy + 's,
    ) -> impl Iterator<Item = (T, PathBuf)> + 's {
        self.listings.iter().flat_map(move |(dir, listing)| {
            listing.iter().filter_map(move |entry| Some((wanted(&entry.node)?, dir.join(&entry.name))))
        })
    }

    /// Moves on by one recorded change.
    pub fn apply(&mut self, change: &Change) {
        let Some(path) = change.subject.path() else {
            self.git.remove(&change.subject);
            self.git.extend(change.after.clone().map(|node| (change.subject.clone(), node)));
            return;
        };
        let Some((dir, name)) = path.parent().zip(path.file_name()) else { return };
        let listing = self.listings.entry(RawPath(dir.to_owned())).or_default();
        let found = listing.binary_search_by(|entry| entry.name.as_os_str().cmp(name));
        let entry = |node| Entry { name: name.to_owned(), node, stamp: None };
        listing.splice(found.map_or_else(|at| at..at, |at| at..at + 1), change.after.clone().map(entry));
    }
}

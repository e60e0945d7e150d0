//! A repository on the host.

use std::collections::{BinaryHeap, HashSet};
use std::io;
use std::path::Path;

use super::id::{Hash, Id};
use super::objects::Objects;
use super::refs::RefStore;
use crate::fuse::Dir;
use crate::policy::protect::git_config::Entry;
use crate::policy::protect::layout::read_config;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Format {
    pub hash: Hash,
    pub is_reftable: bool,
    /// Whether it may lack objects that a remote has promised.
    pub is_partial: bool,
}

impl Format {
    pub fn of(settings: &[Entry]) -> Self {
        let value =
            |name: &str| settings.iter().rfind(|it| it.is("extensions", name)).map(|it| it.value.as_slice());
        Self {
            hash: if value("objectformat") == Some(b"sha256") { Hash::Sha256 } else { Hash::Sha1 },
            is_reftable: value("refstorage") == Some(b"reftable"),
            is_partial: value("partialclone").is_some()
                || settings.iter().any(|it| it.is("remote", "promisor") && it.is_true()),
        }
    }

    pub fn refs(self, dir: &Dir) -> RefStore<'_> {
        RefStore { dir, hash: self.hash, is_reftable: self.is_reftable }
    }
}

pub struct Repository {
    /// The directory that its worktrees share.
    pub dir: Dir,
    pub format: Format,
    pub objects: Objects,
}

impl Repository {
    /// `path` is where `dir` was opened.
    pub fn new(dir: Dir, path: &Path) -> io::Result<Self> {
        let config = read_config(&crate::fd::descriptor_path(&dir).join("config")).unwrap_or_default();
        let format = Format::of(&config.entries);
        let own = dir.sub("objects").or_else(|_| Dir::open(&path.join("objects").canonicalize()?))?;
        Ok(Self { dir, format, objects: Objects::new(own, &path.join("objects"), format.hash) })
    }

    pub fn open(path: &Path) -> io::Result<Self> {
        Self::new(Dir::open(path)?, path)
    }

    pub fn refs(&self) -> RefStore<'_> {
        self.format.refs(&self.dir)
    }

    /// The commits whose parents it lacks on purpose.
    pub fn shallow(&self) -> io::Result<HashSet<Id>> {
        Ok(parse_shallow(&self.dir.read("shallow", LARGEST_SHALLOW)?.unwrap_or_default(), self.format.hash))
    }

    /// Whether a short search finds a commit in the history of these tips.
    pub fn reaches(&self, tips: impl IntoIterator<Item = Id>, wanted: Id) -> bool {
        const MAX_COMMITS: usize = 3000;
        let mut seen: HashSet<Id> = tips.into_iter().collect();
        if seen.contains(&wanted) {
            return true;
        }
        let (Some(oldest), Ok(shallow)) = (self.objects.commit(wanted), self.shallow()) else { return false };
        let step = |id: Id| {
            let commit =
                self.objects.commit(id).filter(|it| it.time >= oldest.time && !shallow.contains(&id))?;
            Some((commit.time, commit.parents))
        };
        let mut newest_first: BinaryHeap<_> =
            seen.iter().take(MAX_COMMITS).copied().filter_map(step).collect();
        while let Some((_, parents)) = newest_first.pop().filter(|_| seen.len() < 2 * MAX_COMMITS) {
            if parents.contains(&wanted) {
                return true;
            }
            newest_first.extend(parents.into_iter().filter(|id| seen.insert(*id)).filter_map(step));
        }
        false
    }
}

pub const LARGEST_SHALLOW: u64 = 16 << 20;

pub fn parse_shallow(text: &[u8], hash: Hash) -> HashSet<Id> {
    text.split(|byte| *byte == b'\n').filter_map(|line| hash.parse(line)).collect()
}

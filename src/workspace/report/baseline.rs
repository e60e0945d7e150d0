//! What is known of the workspace as it was at the start, without a walk at the start.

use std::cell::OnceCell;
use std::collections::{BTreeMap, VecDeque};
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, RawDir};

use super::notable;
use crate::git::index::Index;
use crate::git::objects::Objects;
use crate::policy::protect::layout::Repository;
use crate::workspace::files::{Anchor, FileStatus, Opener, Time};
use crate::workspace::git::read::{self, OpenIndex};

/// Names, where a directory counts as `DIRECTORY_COST` of them.
const AT_START: usize = 256;
const IN_ALL: usize = 40_000;
const DIRECTORY_COST: usize = 32;
/// The most names in one directory, once the run is under way.
const LATER: usize = 8192;
/// Roughly, in a directory's size on disk.
const BYTES_FOR_A_NAME: u64 = 32;
const LARGEST_BLOB: u64 = 4 << 20;

/// The names in the first few directories, and git's index.
#[derive(Default)]
pub struct Baseline {
    root: PathBuf,
    anchor: Option<Anchor>,
    since: Option<Time>,
    /// Each name is followed by a NUL.
    listings: BTreeMap<PathBuf, Box<[u8]>>,
    /// The inode number of each directory that those listings name.
    directories: BTreeMap<PathBuf, u64>,
    unlisted: VecDeque<PathBuf>,
    spent: usize,
    /// Directories below the top that look like git's, until someone takes them.
    pub git_dirs: Vec<PathBuf>,
    pub open_index: Option<OpenIndex>,
    common_dir: PathBuf,
    index: OnceCell<Option<Index>>,
    objects: OnceCell<Option<Objects>>,
}

impl Baseline {
    /// Takes a fixed, short time, whatever the workspace holds.
    pub fn start(anchor: &Anchor, root: &Path, repository: Option<&Repository>, since: Time) -> Self {
        let mut baseline = Self {
            root: root.to_owned(),
            anchor: Some(anchor.clone()),
            since: Some(since),
            unlisted: [root.to_owned()].into(),
            open_index: repository.and_then(|repository| OpenIndex::open(&repository.git_dir)),
            common_dir: repository.map(|repository| repository.common_dir.clone()).unwrap_or_default(),
            ..Self::default()
        };
        baseline.learn_at_start();
        baseline
    }

    fn opener(&self) -> Opener {
        self.anchor.as_ref().map_or_else(Opener::default, Opener::anchored)
    }

    /// Whether this very directory was at this path, if that is known.
    pub fn had_directory(&self, path: &Path, now: &FileStatus) -> Option<bool> {
        self.listings.get(path.parent()?)?;
        Some(self.directories.get(path) == Some(&now.inode))
    }

    pub fn has_more(&self) -> bool {
        self.spent < IN_ALL && !self.unlisted.is_empty()
    }

    /// Lists a few more directories that haven't changed yet.
    pub fn learn_more(&mut self) {
        let (opener, budget) = (self.opener(), self.spent + 4 * AT_START);
        while self.spent < budget
            && let Some(dir) = self.unlisted.pop_front()
        {
            if !dir.strip_prefix(&self.root).is_ok_and(|dir| dir.iter().any(notable::is_generated)) {
                self.list(&opener, &dir, LATER);
            }
        }
    }

    fn learn_at_start(&mut self) {
        let (opener, mut postponed) = (self.opener(), Vec::new());
        while self.spent < AT_START
            && let Some(dir) = self.unlisted.pop_front()
        {
            if self.list(&opener, &dir, AT_START).is_none() {
                postponed.push(dir);
            }
        }
        self.unlisted.extend(postponed);
    }

    /// Gives up on a directory of more names than `most`.
    fn list(&mut self, opener: &Opener, path: &Path, most: usize) -> Option<()> {
        self.spent += DIRECTORY_COST;
        // The box may be alive, and would see a directory opened up for listing.
        let is_cheap =
            |it: &FileStatus| it.mode & 0o500 == 0o500 && it.size <= most as u64 * BYTES_FOR_A_NAME;
        opener.status(path).filter(is_cheap)?;
        let dir = opener.open_dir(path).ok()?;
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut entries = RawDir::new(&dir, &mut buffer);
        let (mut names, mut subdirs, limit) = (Vec::new(), Vec::new(), self.spent + most);
        while let Some(entry) = entries.next() {
            let entry = entry.ok().filter(|_| self.spent <= limit)?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if name == "." || name == ".." {
                continue;
            }
            self.spent += 1;
            names.extend_from_slice(entry.file_name().to_bytes_with_nul());
            let is_git_dir = name.as_bytes().ends_with(b".git") && (name != ".git" || path != self.root);
            if entry.file_type() == FileType::Directory && is_git_dir {
                self.git_dirs.push(path.join(name));
            }
            if entry.file_type() == FileType::Directory && name != ".git" {
                subdirs.push((path.join(name), entry.ino()));
            }
        }
        self.unlisted.extend(subdirs.iter().map(|(path, _)| path.clone()));
        if !FileStatus::of(&dir).ok()?.changed_since(self.since?) {
            self.listings.insert(path.to_owned(), names.into());
            self.directories.extend(subdirs);
        }
        Some(())
    }

    /// All that a directory held, if that is known.
    pub fn listing(&self, dir: &Path) -> Option<impl Iterator<Item = &OsStr> + use<'_>> {
        let names = self.listings.get(dir)?.split(|byte| *byte == 0);
        Some(names.filter(|name| !name.is_empty()).map(OsStr::from_bytes))
    }

    /// What a directory is known to have held: all, or else what git tracked.
    pub fn names_in(&self, dir: &Path) -> Vec<&OsStr> {
        let tracked = || Some(self.index()?.names_in(dir.strip_prefix(&self.root).ok()?));
        self.listing(dir).map(Iterator::collect).or_else(tracked).unwrap_or_default()
    }

    pub fn index(&self) -> Option<&Index> {
        let load = || {
            let opener = self.opener();
            self.open_index.as_ref()?.read(&opener, read::hash(&opener, &self.common_dir))
        };
        self.index.get_or_init(load).as_ref()
    }

    /// A file's content as git had it staged.
    pub fn staged_content(&self, opener: &Opener, path: &Path) -> Option<Vec<u8>> {
        let entry = self.index()?.get(path.strip_prefix(&self.root).ok()?)?;
        let objects = self.objects.get_or_init(|| read::objects(opener, &self.common_dir)).as_ref()?;
        objects.read(entry.id, LARGEST_BLOB).map(|(_, content)| content)
    }
}

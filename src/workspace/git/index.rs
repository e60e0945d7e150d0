//! Git's index, versions 2 to 4, as gitformat-index(5) gives it.

use std::ffi::OsStr;
use std::fs::File;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::Hash;
use crate::cursor::Cursor;
use crate::workspace::files::{FileStatus, Opener, read_at_most};

const LARGEST: usize = 256 << 20;
const GITLINK: usize = 0o160000;
const EXTENDED: usize = 0x4000;
const SKIP_WORKTREE: usize = 0x4000;
const STAGE: usize = 0x3000;
const NAME_LENGTH: usize = 0xfff;

#[derive(Debug, Default)]
pub struct Index {
    /// Each entry's path, then its object's name.
    bytes: Vec<u8>,
    /// Sorted by path.
    entries: Vec<Stored>,
}

#[derive(Debug)]
struct Stored {
    path: Range<usize>,
    object_end: usize,
    mode: usize,
    stage: usize,
    extended_flags: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tracked<'a> {
    pub path: &'a [u8],
    pub object: &'a [u8],
    mode: usize,
    stage: usize,
    extended_flags: usize,
}

impl<'a> Tracked<'a> {
    pub fn relative_path(&self) -> &'a Path {
        Path::new(OsStr::from_bytes(self.path))
    }

    /// Whether it is another repository, which `git status` enters.
    pub fn is_gitlink(&self) -> bool {
        self.mode & 0o170000 == GITLINK
    }

    pub fn is_checked_out(&self) -> bool {
        self.extended_flags & SKIP_WORKTREE == 0
    }
}

impl Index {
    pub fn read(opener: &Opener, path: &Path, hash: Hash) -> Option<Self> {
        Self::parse(&opener.read(path, LARGEST as u64).ok()?, hash)
    }

    /// `None` for a damaged index, and for a split one, which keeps most entries in another file.
    fn parse(data: &[u8], hash: Hash) -> Option<Self> {
        let mut cursor = Cursor(data.strip_prefix(b"DIRC")?);
        let version = cursor.number(4).filter(|version| (2..=4).contains(version))?;
        let mut index = Self::default();
        for _ in 0..cursor.number(4)? {
            index.parse_entry(&mut cursor, version, hash)?;
        }
        while cursor.0.len() >= hash.length() + 8 {
            cursor.take(4).filter(|signature| signature != b"link")?;
            let size = cursor.number(4)?;
            cursor.take(size)?;
        }
        let is_sorted = index.iter().is_sorted_by_key(|entry| entry.path);
        is_sorted.then_some(index)
    }

    fn parse_entry(&mut self, cursor: &mut Cursor, version: usize, hash: Hash) -> Option<()> {
        let before = cursor.0.len();
        cursor.take(24)?;
        let mode = cursor.number(4)?;
        cursor.take(12)?;
        let object = cursor.take(hash.length())?;
        let flags = cursor.number(2)?;
        let extended_flags = if flags & EXTENDED == 0 { 0 } else { cursor.number(2)? };
        let start = self.bytes.len();
        if version == 4 {
            let previous = self.entries.last().map_or(0..0, |entry| entry.path.clone());
            let kept = previous.len().checked_sub(cursor.offset()?)?;
            self.bytes.extend_from_within(previous.start..previous.start + kept);
        }
        self.bytes.extend_from_slice(cursor.until_nul()?);
        if version != 4 {
            let used = before - cursor.0.len();
            cursor.take(used.next_multiple_of(8) - used)?;
        }
        let path = start..self.bytes.len();
        // Git goes by the stated length, and would see other entries than we do.
        if path.len().min(NAME_LENGTH) != flags & NAME_LENGTH || self.bytes.len() > LARGEST {
            return None;
        }
        self.bytes.extend_from_slice(object);
        self.entries.push(Stored {
            path,
            object_end: self.bytes.len(),
            mode,
            stage: flags & STAGE,
            extended_flags,
        });
        Some(())
    }

    fn view(&self, stored: &Stored) -> Tracked<'_> {
        let Stored { mode, stage, extended_flags, .. } = *stored;
        let object = &self.bytes[stored.path.end..stored.object_end];
        Tracked { path: &self.bytes[stored.path.clone()], object, mode, stage, extended_flags }
    }

    pub fn iter(&self) -> impl Iterator<Item = Tracked<'_>> {
        self.starting_at(b"")
    }

    fn starting_at(&self, path: &[u8]) -> impl Iterator<Item = Tracked<'_>> + use<'_> {
        let first = self.entries.partition_point(|stored| self.view(stored).path < path);
        self.entries[first..].iter().map(|stored| self.view(stored))
    }

    pub fn get(&self, path: &Path) -> Option<Tracked<'_>> {
        let path = path.as_os_str().as_bytes();
        self.starting_at(path).next().filter(|entry| entry.path == path)
    }

    /// The entries at any depth in a directory.
    pub fn below(&self, dir: &Path) -> impl Iterator<Item = Tracked<'_>> + use<'_> {
        let prefix = dir.join("").into_os_string().into_encoded_bytes();
        self.starting_at(&prefix).take_while(move |entry| entry.path.starts_with(&prefix))
    }

    /// The names in a directory that have a checked-out entry at or below them.
    pub fn names_in(&self, dir: &Path) -> Vec<&OsStr> {
        let prefix = dir.join("").into_os_string().into_encoded_bytes();
        let (mut names, mut from) = (Vec::new(), prefix.clone());
        while let Some(entry) = self.starting_at(&from).next().filter(|it| it.path.starts_with(&prefix)) {
            let rest = &entry.path[prefix.len()..];
            let slash = memchr::memchr(b'/', rest);
            let name = &rest[..slash.unwrap_or(rest.len())];
            if entry.is_checked_out() {
                names.push(OsStr::from_bytes(name));
            }
            // '0' follows '/', so this skips the whole subdirectory.
            from = [&prefix[..], name, if slash.is_some() { b"0" } else { b"\0" }].concat();
        }
        names
    }

    /// Whether both stage the same. `git status` alone rewrites an index, for its cached times.
    pub fn stages_same_as(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

/// An index as it was when opened. Git replaces the file and never rewrites it.
pub struct HeldIndex {
    pub file: File,
    status: FileStatus,
}

impl HeldIndex {
    pub fn open(git_dir: &Path) -> Option<Self> {
        let file = Opener::default().open(&git_dir.join("index")).ok()?;
        Some(Self { status: FileStatus::of(&file).ok()?, file })
    }

    pub fn read(&self, hash: Hash) -> Option<Index> {
        let now = FileStatus::of(&self.file).ok()?;
        if (now.modified, now.size) != (self.status.modified, self.status.size) {
            return None;
        }
        Index::parse(&read_at_most(&self.file, LARGEST as u64).ok()?, hash)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const SHA1: Hash = Hash(&ring::digest::SHA1_FOR_LEGACY_USE_ONLY);

    fn index_of(paths: &[&str]) -> Vec<u8> {
        let mut data = [&b"DIRC\0\0\0\x02\0\0\0"[..], &[paths.len() as u8]].concat();
        for path in paths {
            let mut entry = [&[0; 61][..], &[path.len() as u8], path.as_bytes(), b"\0"].concat();
            entry.resize(entry.len().next_multiple_of(8), 0);
            data.extend(entry);
        }
        [data, vec![0; 20]].concat()
    }

    #[test]
    fn a_directory_is_listed_apart_from_names_that_start_like_it() {
        let index = Index::parse(&index_of(&["a.c", "a/b/c", "a/b/d", "a/e", "a0", "b"]), SHA1).unwrap();
        assert_eq!(index.names_in(Path::new("")), ["a.c", "a", "a0", "b"]);
        assert_eq!(index.names_in(Path::new("a")), ["b", "e"]);
        assert_eq!(index.below(Path::new("a")).count(), 3);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn a_damaged_index_never_has_more_entries_than_fit(at in 0..200usize, byte: u8, version in 2..5u8) {
            let mut data = index_of(&["a/b", "a/c", "d"]);
            (data[7], data[at]) = (version, byte);
            prop_assert!(Index::parse(&data, SHA1).is_none_or(|index| index.iter().count() <= 3));
        }
    }
}

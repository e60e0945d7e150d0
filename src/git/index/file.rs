//! The index file, versions 2 to 4, as gitformat-index(5) gives it.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::entry::{Entry, stage_the_same};
use super::split;
use super::trees::{Tree, within};
use crate::cursor::{Cursor, push_offset};
use crate::fuse::Dir;
use crate::git::id::{Hash, Id};
use crate::git::lock::Lock;
use crate::git::objects::Objects;

pub const LARGEST: u64 = 256 << 20;
pub(super) const HEADER: usize = 12;
/// In an extension, where a few bytes of the file become a hundred in memory.
const MAX_RECORDS: usize = 1 << 20;
const EXTENDED: u16 = 0x4000;
const NAME_LENGTH: usize = 0xfff;

/// Of the extensions, it keeps the cache of trees and the record of resolved conflicts. The others
/// are caches that git makes again.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Index {
    /// Sorted by path, then by stage.
    pub entries: Vec<Entry>,
    /// For each resolved path, the modes and objects of its conflict's three sides.
    pub resolved: Vec<Resolved>,
    tree: Option<Tree>,
    compresses_paths: bool,
}

impl Index {
    /// `sibling` reads the file beside it that a split index names.
    pub fn parse(data: &[u8], hash: Hash, sibling: &dyn Fn(&str) -> Option<Vec<u8>>) -> Option<Self> {
        let (mut cursor, version, count) = parse_header(data, hash)?;
        let (mut entries, mut budget) = (Vec::<Entry>::with_capacity(count), LARGEST as usize);
        for _ in 0..count {
            let previous = entries.last().map_or(&[][..], |entry| &entry.path);
            let entry = parse_entry(&mut cursor, previous, version, hash)?;
            budget = budget.checked_sub(entry.path.len())?;
            entries.push(entry);
        }
        let index = Self::with_extensions(entries, cursor, version, hash, sibling)?;
        // With `index.skipHash`, git writes a split index that has lost its shared half and its names.
        let is_named = index.entries.first().is_none_or(|entry| !entry.path.is_empty());
        if is_named && is_ordered(&index.entries) { Some(index) } else { None }
    }

    /// Reads what follows the entries.
    pub(super) fn with_extensions(
        entries: Vec<Entry>,
        mut cursor: Cursor,
        version: usize,
        hash: Hash,
        sibling: &dyn Fn(&str) -> Option<Vec<u8>>,
    ) -> Option<Self> {
        let mut index = Self { entries, compresses_paths: version == 4, ..Self::default() };
        while !cursor.0.is_empty() {
            let (signature, mut content) = (cursor.take(4)?, Cursor(cursor.field(4)?));
            match signature {
                b"TREE" => index.tree = Tree::parse(&mut content, hash, 0, &mut { MAX_RECORDS }),
                b"REUC" => index.resolved = parse_resolved(content, hash)?,
                b"link" => {
                    let id = hash.id(content.take(hash.length())?)?;
                    if !id.is_zero() {
                        let shared = Self::parse(&sibling(&format!("sharedindex.{id}"))?, hash, &|_| None)?;
                        index.entries = split::join(shared.entries, index.entries, content)?;
                    }
                }
                b"sdir" | [b'A'..=b'Z', ..] => {}
                _ => return None,
            }
        }
        Some(index)
    }

    pub fn encode(&self, hash: Hash) -> Vec<u8> {
        self.encode_like(&[], hash)
    }

    /// If `other` is the same file, its checksum is taken as true.
    pub fn encode_like(&self, other: &[u8], hash: Hash) -> Vec<u8> {
        let is_extended = self.entries.iter().any(|entry| entry.extended_flags != 0);
        let version: u32 = if self.compresses_paths { 4 } else { 2 + u32::from(is_extended) };
        let mut data =
            Vec::with_capacity(if other.is_empty() { self.entries.len() * 112 } else { other.len() });
        data.extend([*b"DIRC", version.to_be_bytes(), (self.entries.len() as u32).to_be_bytes()].concat());
        let mut previous = &[][..];
        for entry in &self.entries {
            encode_entry(&mut data, entry, previous, self.compresses_paths);
            previous = &entry.path;
        }
        let (mut trees, mut resolved) = (Vec::new(), Vec::new());
        self.tree.iter().for_each(|tree| tree.encode(&mut trees));
        for (path, sides) in &self.resolved {
            resolved.extend(path.iter().chain(b"\0"));
            sides.iter().for_each(|side| _ = write!(resolved, "{:o}\0", side.map_or(0, |(mode, _)| mode)));
            resolved.extend(sides.iter().flatten().flat_map(|(_, id)| id.as_bytes()));
        }
        for (signature, content) in [(b"TREE", trees), (b"REUC", resolved)] {
            if !content.is_empty() {
                data.extend([&signature[..], &(content.len() as u32).to_be_bytes(), &content].concat());
            }
        }
        let stated = other.strip_prefix(data.as_slice()).and_then(|rest| hash.id(rest));
        data.extend_from_slice(stated.unwrap_or_else(|| hash.of(&[&data])).as_bytes());
        data
    }

    /// Whether an index file ends in its checksum.
    pub fn is_sealed(data: &[u8], hash: Hash) -> bool {
        let (body, checksum) = data.split_at(data.len().saturating_sub(hash.length()));
        hash.of(&[body]).as_bytes() == checksum
    }

    /// How many trees a commit would have to make, as far as the cache knows.
    pub fn outdated_trees(&self) -> usize {
        self.tree.as_ref().map_or(usize::MAX, Tree::outdated)
    }

    /// Replaces a sparse index's directories with what they hold.
    pub fn expand(&mut self, objects: &Objects) -> Option<()> {
        if self.entries.iter().all(|entry| entry.mode != Entry::DIRECTORY) {
            return Some(());
        }
        let mut pending: Vec<_> = self.entries.drain(..).rev().collect();
        let mut budget = LARGEST as usize;
        while let Some(entry) = pending.pop() {
            // A few small trees can stand for any number of entries.
            budget = budget.checked_sub(entry.path.len() + 64)?;
            if entry.mode != Entry::DIRECTORY {
                self.entries.push(entry);
                continue;
            }
            for (mode, name, id) in objects.tree(entry.id)?.into_iter().rev() {
                let slash: &[u8] = if mode == Entry::DIRECTORY { b"/" } else { b"" };
                pending.push(Entry { path: [&entry.path, &name, slash].concat(), mode, id, ..entry.clone() });
            }
        }
        self.tree = None;
        if is_ordered(&self.entries) { Some(()) } else { None }
    }

    /// Drops the cached trees that don't match the entries. Those of `trusted` are taken as true.
    pub fn verify_trees(&mut self, trusted: &Self, hash: Hash, exists: &dyn Fn(Id) -> bool) {
        let trusted = trusted.tree.as_ref().map(|tree| (tree, [&trusted.entries[..], &self.entries]));
        self.tree = self.tree.take().map(|tree| tree.verified(&self.entries, 0, trusted, (hash, exists)));
    }

    /// Replaces some entries, and takes those of `other`'s cached trees that are then true. Returns whether
    /// anything changed.
    pub fn splice(
        &mut self,
        span: Range<usize>,
        entries: Vec<Entry>,
        other: &Self,
        check: (Hash, &dyn Fn(Id) -> bool),
    ) -> bool {
        let added = span.start..span.start + entries.len();
        let removed: Vec<_> = self.entries.splice(span, entries).collect();
        let (added, old_tree) = (&self.entries[added], self.tree.take());
        let trusted = old_tree.as_ref().map(|tree| (tree, [&removed, added]));
        self.tree = other.tree.as_ref().map(|tree| tree.verified(&self.entries, 0, trusted, check));
        let compressed_paths = std::mem::replace(&mut self.compresses_paths, other.compresses_paths);
        removed != added || self.tree != old_tree || compressed_paths != self.compresses_paths
    }

    /// Where the entries are whose paths lie between those of the neighbours of a span in `other`.
    pub fn span_like(&self, other: &Self, span: &Range<usize>) -> Range<usize> {
        let start = other.entries[..span.start].last().map_or(0, |before| self.span(&before.path).end);
        start..other.entries.get(span.end).map_or(self.entries.len(), |after| self.span(&after.path).start)
    }

    /// With the same extensions, which [`Self::verify_trees`] must then check.
    pub fn with_entries(&self, entries: Vec<Entry>) -> Self {
        Self { entries, resolved: self.resolved.clone(), tree: self.tree.clone(), ..*self }
    }

    /// Whether any path is both a file and a directory.
    pub fn has_clash(&self) -> bool {
        let clashes = |(position, [entry, next]): (usize, &[Entry; 2])| {
            entry.stage() == 0
                && next.path.starts_with(&entry.path)
                && within(&self.entries[position..], &[&entry.path[..], b"/"].concat())
                    .iter()
                    .any(|it| it.stage() == 0)
        };
        self.entries.array_windows().enumerate().any(clashes)
    }

    fn span(&self, path: &[u8]) -> Range<usize> {
        let start = self.entries.partition_point(|entry| entry.path.as_slice() < path);
        start..start + self.entries[start..].iter().take_while(|entry| entry.path == path).count()
    }

    /// A path's entry, or the sides of its conflict.
    pub fn at(&self, path: &[u8]) -> &[Entry] {
        &self.entries[self.span(path)]
    }

    pub fn set(&mut self, path: &[u8], entries: &[Entry]) {
        self.entries.splice(self.span(path), entries.iter().cloned());
    }

    pub fn get(&self, path: &Path) -> Option<&Entry> {
        self.at(path.as_os_str().as_bytes()).first()
    }

    /// The entries at any depth in a directory.
    pub fn below(&self, dir: &Path) -> &[Entry] {
        within(&self.entries, dir.join("").as_os_str().as_bytes())
    }

    /// The names in a directory that have a checked-out entry at or below them.
    pub fn names_in(&self, dir: &Path) -> Vec<&OsStr> {
        let prefix = dir.join("").as_os_str().len();
        let (mut names, mut rest) = (Vec::new(), self.below(dir));
        while let [first, ..] = rest {
            let slash = memchr::memchr(b'/', &first.path[prefix..]).map(|slash| prefix + slash);
            if first.is_checked_out() {
                names.push(OsStr::from_bytes(&first.path[prefix..slash.unwrap_or(first.path.len())]));
            }
            let same =
                slash.map_or_else(|| self.at(&first.path), |slash| within(rest, &first.path[..=slash]));
            rest = &rest[same.len()..];
        }
        names
    }

    pub fn stages_same_as(&self, other: &Self) -> bool {
        stage_the_same(&self.entries, &other.entries)
    }
}

/// Replaces a git directory's index and keeps its time, since git trusts the entries that are older.
pub fn rewrite(git_dir: &Dir, mut lock: Lock, content: &[u8]) -> io::Result<()> {
    lock.file.write_all(content)?;
    lock.file.set_modified(git_dir.file("index", rustix::fs::OFlags::RDONLY, 0)?.metadata()?.modified()?)?;
    lock.commit_written()
}

/// What lies between the header and the checksum, the version, and the number of entries.
pub(super) fn parse_header(data: &[u8], hash: Hash) -> Option<(Cursor<'_>, usize, usize)> {
    let mut cursor = Cursor(data.get(..data.len().checked_sub(hash.length())?)?.strip_prefix(b"DIRC")?);
    let version = cursor.number(4).filter(|version| (2..=4).contains(version))?;
    let count = cursor.number(4).filter(|count| *count <= data.len() / 60)?;
    Some((cursor, version, count))
}

pub(super) fn is_ordered<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> bool {
    entries.into_iter().is_sorted_by(|a, b| match a.path.cmp(&b.path) {
        std::cmp::Ordering::Equal => a.stage() != 0 && a.stage() < b.stage(),
        order => order.is_lt(),
    })
}

pub(super) fn parse_entry(cursor: &mut Cursor, previous: &[u8], version: usize, hash: Hash) -> Option<Entry> {
    let before = cursor.0.len();
    let (words, _) = cursor.take(40)?.as_chunks::<4>();
    // The mode lies among the words of the status.
    let status = std::array::from_fn(|at| u32::from_be_bytes(words[at + usize::from(at >= 6)]));
    let id = hash.id(cursor.take(hash.length())?)?;
    let flags = cursor.number(2)? as u16;
    let extended_flags = if flags & EXTENDED == 0 { 0 } else { cursor.number(2)? as u16 };
    let kept = if version == 4 { previous.len().checked_sub(cursor.offset()?)? } else { 0 };
    let path = [&previous[..kept], cursor.until_nul()?].concat();
    if version != 4 {
        let used = before - cursor.0.len();
        cursor.take(used.next_multiple_of(8) - used)?;
    }
    // Git goes by the stated length, and would see other entries than we do.
    if path.len().min(NAME_LENGTH) != usize::from(flags) & NAME_LENGTH
        || extended_flags & !Entry::EXTENDED_FLAGS != 0
    {
        return None;
    }
    Some(Entry {
        path,
        mode: u32::from_be_bytes(words[6]),
        id,
        status,
        flags: flags & Entry::FLAGS,
        extended_flags,
    })
}

fn encode_entry(data: &mut Vec<u8>, entry: &Entry, previous: &[u8], compresses_paths: bool) {
    // One append for all the fixed fields takes a fraction of the time of one for each.
    let (start, id, mut fixed) = (data.len(), entry.id.as_bytes(), [0; 76]);
    let (words, _) = fixed.as_chunks_mut::<4>();
    for (at, word) in entry.status.iter().enumerate() {
        words[at + usize::from(at >= 6)] = word.to_be_bytes();
    }
    words[6] = entry.mode.to_be_bytes();
    let extended = if entry.extended_flags == 0 { 0 } else { EXTENDED };
    let flags = entry.flags | extended | entry.path.len().min(NAME_LENGTH) as u16;
    words[10 + id.len() / 4] = (u32::from(flags) << 16 | u32::from(entry.extended_flags)).to_be_bytes();
    fixed[40..40 + id.len()].copy_from_slice(id);
    data.extend_from_slice(&fixed[..40 + id.len() + if extended == 0 { 2 } else { 4 }]);
    if compresses_paths {
        let kept = previous.iter().zip(&entry.path).take_while(|(a, b)| a == b).count();
        push_offset(data, (previous.len() - kept) as u64);
        data.extend(entry.path[kept..].iter().chain(b"\0"));
    } else {
        data.extend_from_slice(&entry.path);
        data.extend_from_slice(&[0; 8][(data.len() - start) % 8..]);
    }
}

type Resolved = (Vec<u8>, [Option<(u32, Id)>; 3]);

fn parse_resolved(mut cursor: Cursor, hash: Hash) -> Option<Vec<Resolved>> {
    let mut resolved = Vec::new();
    while !cursor.0.is_empty() {
        let path = cursor.until_nul().filter(|_| resolved.len() < MAX_RECORDS)?.to_vec();
        let mut mode = || u32::from_str_radix(str::from_utf8(cursor.until_nul()?).ok()?, 8).ok();
        let (modes, mut sides) = ([mode()?, mode()?, mode()?], [None; 3]);
        for (side, mode) in sides.iter_mut().zip(modes).filter(|(_, mode)| *mode != 0) {
            *side = Some((mode, hash.id(cursor.take(hash.length())?)?));
        }
        resolved.push((path, sides));
    }
    Some(resolved)
}

//! Git rewrites the whole index for each change. Only the entries whose bytes differ are read again.

use std::ops::Range;

use super::entry::Entry;
use super::file::{HEADER, Index, LARGEST, is_ordered, parse_entry, parse_header};
use crate::git::id::Hash;

/// The latest revision of an index file.
#[derive(Default)]
pub struct Revisions {
    index: Index,
    /// Where each entry ends in the file. Empty if the file doesn't list them one by one.
    ends: Vec<usize>,
}

/// How a revision differs from the one before. It never parts the sides of a conflict.
pub struct Edit {
    /// The earlier extensions, and the entries that were replaced.
    pub removed: Index,
    /// Where the entries that replace them are.
    pub added: Range<usize>,
}

impl Revisions {
    pub fn latest(&self) -> &Index {
        &self.index
    }

    /// The whole of the revision before the last edit.
    pub fn before(&self, edit: &Edit) -> Index {
        let (all, Range { start, end }) = (&self.index.entries, edit.added.clone());
        edit.removed.with_entries([&all[..start], &edit.removed.entries, &all[end..]].concat())
    }

    pub fn replace(&mut self, index: Index) -> Edit {
        self.ends.clear();
        Edit { added: 0..index.entries.len(), removed: std::mem::replace(&mut self.index, index) }
    }

    /// Moves on to the file `new`. `old` must be the latest revision's file, or empty. For an index that is
    /// split, sparse or invalid, it changes nothing and returns `None`.
    pub fn update(&mut self, old: &[u8], new: &[u8], hash: Hash) -> Option<Edit> {
        let (mut cursor, version, count) = parse_header(new, hash)?;
        let (entries, body) = (&self.index.entries, HEADER + cursor.0.len());
        let ends = if old.get(..8) == new.get(..8) { self.ends.as_slice() } else { &[] };
        let start_of = |position: usize| position.checked_sub(1).map_or(HEADER, |before| ends[before]);
        let old_from = |position: usize| old.get(start_of(position)..start_of(ends.len()));

        let alike = HEADER + common_length(old_from(0).unwrap_or_default(), cursor.0);
        let mut first = ends.partition_point(|end| *end <= alike).min(count);
        first -= entries[..first].iter().rev().take_while(|entry| entry.stage() != 0).count();
        cursor.take(start_of(first) - HEADER)?;

        // In version 4, a few bytes can stand for a long path.
        let used = if version == 4 { entries.iter().map(|entry| entry.path.len()).sum() } else { 0 };
        let mut budget = (LARGEST as usize).checked_sub(used)?;
        let (mut added, mut added_ends) = (Vec::<Entry>::new(), Vec::new());
        let (mut last, mut differs_at) = (entries.len(), 0);
        for remaining in (1..=count - first).rev() {
            let previous = added.last().or(entries[..first].last()).map_or(&[][..], |entry| &entry.path);
            let at = body - cursor.0.len();
            if at >= differs_at
                && let Some(rest) = ends.len().checked_sub(remaining).filter(|rest| *rest >= first)
                && entries[rest].stage() == 0
                && (version != 4 || entries[..rest].last().map_or(&[][..], |it| &it.path) == previous)
            {
                let length = common_length(old_from(rest)?, cursor.0);
                if length == old_from(rest)?.len() {
                    cursor.take(length)?;
                    last = rest;
                    break;
                }
                differs_at = at + length;
            }
            let entry = parse_entry(&mut cursor, previous, version, hash)?;
            if entry.path.is_empty() || entry.mode == Entry::DIRECTORY {
                return None;
            }
            budget = budget.checked_sub(entry.path.len())?;
            added.push(entry);
            added_ends.push(body - cursor.0.len());
        }
        let end = body - cursor.0.len();
        let mut next = Index::with_extensions(Vec::new(), cursor, version, hash, &|_| None)?;
        if !is_ordered(entries[..first].last().into_iter().chain(&added).chain(entries.get(last))) {
            return None;
        }

        let old_end = start_of(ends.len());
        self.ends.splice(first..last.min(self.ends.len()), added_ends);
        let span = first..first + added.len();
        self.ends[span.end..].iter_mut().for_each(|it| *it = end - (old_end - *it));
        next.entries = self.index.entries.splice(first..last, added).collect();
        std::mem::swap(&mut next.entries, &mut self.index.entries);
        Some(Edit { removed: std::mem::replace(&mut self.index, next), added: span })
    }
}

/// How many bytes both start with.
fn common_length(a: &[u8], b: &[u8]) -> usize {
    // Whole blocks are compared many times faster than bytes.
    let blocks = a.chunks_exact(1024).zip(b.chunks_exact(1024)).take_while(|(a, b)| a == b).count() * 1024;
    blocks + a[blocks..].iter().zip(&b[blocks..]).take_while(|(a, b)| a == b).count()
}

//! The index's cache of trees. `git commit` believes it, so a false one would commit other content
//! than the index shows.

use std::collections::HashMap;
use std::io::Write;

use super::entry::{Entry, stage_the_same};
use crate::cursor::Cursor;
use crate::git::id::{Hash, Id};

const DEEPEST: usize = 200;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Tree {
    name: Vec<u8>,
    /// How many entries it covers, and its object, unless it is out of date.
    cached: Option<(usize, Id)>,
    subtrees: Vec<Tree>,
}

impl Tree {
    /// `room` is for how many more trees.
    pub fn parse(cursor: &mut Cursor, hash: Hash, depth: usize, room: &mut usize) -> Option<Self> {
        *room = room.checked_sub(1)?;
        let name = cursor.until_nul().filter(|_| depth < DEEPEST)?.to_vec();
        let line = cursor.take(memchr::memchr(b'\n', cursor.0)? + 1)?;
        let (entries, subtrees) = str::from_utf8(line).ok()?.trim_end().split_once(' ')?;
        let cached = match entries.parse() {
            Ok(entries) => Some((entries, hash.id(cursor.take(hash.length())?)?)),
            Err(_) => None,
        };
        let subtrees =
            (0..subtrees.parse::<usize>().ok()?).map(|_| Self::parse(cursor, hash, depth + 1, room));
        Some(Self { name, cached, subtrees: subtrees.collect::<Option<_>>()? })
    }

    pub fn encode(&self, data: &mut Vec<u8>) {
        data.extend_from_slice(&self.name);
        let entries = self.cached.map_or(-1, |(entries, _)| entries as i64);
        let _ = writeln!(data, "\0{entries} {}", self.subtrees.len());
        data.extend(self.cached.iter().flat_map(|(_, id)| id.as_bytes()));
        self.subtrees.iter().for_each(|subtree| subtree.encode(data));
    }

    /// Keeps what is true of `entries`, whose paths all start with this tree's `prefix` bytes. `trusted`
    /// is a true tree of earlier entries, with all of those that may have changed, before and after. What
    /// it says of the others needs no second look.
    pub fn verified(
        &self,
        entries: &[Entry],
        prefix: usize,
        trusted: Option<(&Self, [&[Entry]; 2])>,
        (hash, exists): (Hash, &dyn Fn(Id) -> bool),
    ) -> Self {
        if let Some((tree, [before, after])) = trusted.filter(|(tree, _)| tree.cached.is_some())
            && stage_the_same(before, after)
        {
            return tree.clone();
        }
        let (claimed, known_trees) =
            (self.by_name(), trusted.map(|(tree, _)| tree.by_name()).unwrap_or_default());
        let mut result = Self { name: self.name.clone(), cached: None, subtrees: Vec::new() };
        let (mut content, mut is_whole, mut rest) = (Vec::new(), self.cached.is_some(), entries);
        while let [first, ..] = rest {
            let below = &first.path[prefix..];
            let Some(slash) = memchr::memchr(b'/', below) else {
                is_whole &= first.is_settled();
                let _ = write!(content, "{:o} ", first.mode);
                content.extend([below, b"\0", first.id.as_bytes()].concat());
                rest = &rest[1..];
                continue;
            };
            let (name, dir) = (&below[..slash], &first.path[..prefix + slash + 1]);
            let inside =
                rest.split_off(..rest.partition_point(|it| it.path.starts_with(dir))).unwrap_or_default();
            let known = known_trees
                .get(name)
                .zip(trusted)
                .map(|(tree, (_, known))| (*tree, known.map(|it| within(it, dir))));
            let subtree =
                claimed.get(name).map(|subtree| subtree.verified(inside, dir.len(), known, (hash, exists)));
            match subtree.as_ref().and_then(|subtree| subtree.cached) {
                Some((_, id)) => content.extend([b"40000 ", name, b"\0", id.as_bytes()].concat()),
                None => is_whole = false,
            }
            result.subtrees.extend(subtree);
        }
        result.cached = self.cached.filter(|it| {
            is_whole && *it == (entries.len(), hash.of_object("tree", &content)) && exists(it.1)
        });
        result
    }

    pub fn outdated(&self) -> usize {
        if self.cached.is_some() { 0 } else { 1 + self.subtrees.iter().map(Self::outdated).sum::<usize>() }
    }

    fn by_name(&self) -> HashMap<&[u8], &Self> {
        self.subtrees.iter().map(|subtree| (subtree.name.as_slice(), subtree)).collect()
    }
}

/// The sorted entries whose paths start so.
pub fn within<'a>(entries: &'a [Entry], prefix: &[u8]) -> &'a [Entry] {
    let rest = &entries[entries.partition_point(|entry| entry.path.as_slice() < prefix)..];
    &rest[..rest.partition_point(|entry| entry.path.starts_with(prefix))]
}

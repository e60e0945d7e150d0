//! The objects that an object names. The host takes an object only once it has those, so whatever it
//! has is whole.

use std::collections::HashSet;

use super::pack::Kind;
use crate::cursor::Cursor;
use crate::git::id::{Hash, Id};

const GITLINK: u32 = 0o160000;

pub struct Commit {
    pub tree: Id,
    pub parents: Vec<Id>,
    pub time: u64,
}

impl Commit {
    pub fn parse(content: &[u8], hash: Hash) -> Option<Self> {
        let mut lines = content.split(|byte| *byte == b'\n').take_while(|line| !line.is_empty()).peekable();
        let tree = hash.parse(lines.next()?.strip_prefix(b"tree ")?)?;
        let mut parents = Vec::new();
        // Git believes only the parents that follow the tree at once.
        while let Some(line) = lines.next_if(|line| line.starts_with(b"parent ")) {
            parents.push(hash.parse(&line[7..])?);
        }
        let committer = lines.find(|line| line.starts_with(b"committer "));
        let time = committer.and_then(|line| str::from_utf8(line.rsplit(|byte| *byte == b' ').nth(1)?).ok());
        Some(Self { tree, parents, time: time.and_then(|time| time.parse().ok()).unwrap_or(0) })
    }
}

/// A tree's entries: mode, name and object.
pub fn parse_tree(content: &[u8], hash: Hash) -> Option<Vec<(u32, &[u8], Id)>> {
    let (mut cursor, mut entries) = (Cursor(content), Vec::new());
    while !cursor.0.is_empty() {
        let text = cursor.until_nul()?;
        let (mode, name) = text.split_at(memchr::memchr(b' ', text)?);
        let mode = u32::from_str_radix(str::from_utf8(mode).ok()?, 8).ok()?;
        entries.push((
            mode,
            Some(&name[1..]).filter(|it| !it.is_empty())?,
            hash.id(cursor.take(hash.length())?)?,
        ));
    }
    Some(entries)
}

/// What a repository may lack.
#[derive(Default)]
pub struct Gaps {
    /// The parents of these commits.
    pub shallow: HashSet<Id>,
    /// Anything at all.
    pub is_partial: bool,
}

impl Gaps {
    /// What the host needs before it takes this object, or `None` if git couldn't read it.
    pub fn needs(&self, id: Id, kind: Kind, content: &[u8], hash: Hash) -> Option<Vec<Id>> {
        let links = match kind {
            Kind::Blob => Vec::new(),
            Kind::Tree => {
                let entries = parse_tree(content, hash)?.into_iter();
                entries.filter(|(mode, ..)| *mode != GITLINK).map(|(.., id)| id).collect()
            }
            Kind::Commit => {
                let Commit { tree, parents, .. } = Commit::parse(content, hash)?;
                parents.into_iter().filter(|_| !self.shallow.contains(&id)).chain([tree]).collect()
            }
            Kind::Tag => vec![hash.parse(content.strip_prefix(b"object ")?.get(..2 * hash.length())?)?],
        };
        Some(if self.is_partial { Vec::new() } else { links })
    }
}

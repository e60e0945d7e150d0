//! Builds a pack's index from the pack alone. An index of the box's could give a real object's name
//! to other content, and the host's `gc` would then delete the real one.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::{self, BufRead, Read};
use std::rc::Rc;

use super::links::Gaps;
use super::pack::{self, Form, Header, INDEX_HEADER, Kind, LARGE_OFFSET, LONGEST_CHAIN, damaged};
use super::store::LARGEST_COMMIT_OR_TREE;
use super::zlib::Inflater;
use crate::git::errors::refused;
use crate::git::id::{Hash, Id};

/// Git makes no delta of a larger object.
const LARGEST_DELTA: u64 = 512 << 20;
/// For the bases that later deltas need again.
const CACHE: usize = 32 << 20;
/// A pack may unfold to this many times its size, and 4 GiB more.
const MAX_GROWTH: u64 = 2000;
const MAX_OBJECTS: usize = 1 << 24;
/// Versions of one tree name mostly the same objects.
const RECENT_LINKS: usize = 1 << 16;

pub struct Indexed {
    /// Sorted by name.
    entries: Vec<Entry>,
    pub checksum: Id,
    /// What its objects name, and it doesn't hold.
    pub needs: Vec<Id>,
}

struct Entry {
    at: u64,
    crc: u32,
    /// Zero for a delta that isn't resolved yet.
    id: Id,
}

struct Indexer<'a> {
    file: &'a File,
    hash: Hash,
    zlib: Inflater,
    budget: u64,
    gaps: &'a Gaps,
    /// What its objects name, less what `sift_links` found among them.
    links: Vec<Id>,
    /// How many links the last sifting left.
    unmet: usize,
    /// By its first two bytes, the latest link.
    recent: Vec<Option<Id>>,
    entries: Vec<Entry>,
    /// The deltas of each base, by their positions in `entries`.
    by_offset: BTreeSet<(u64, u32)>,
    by_name: HashMap<Id, Vec<u32>>,
}

/// An object whose deltas are being resolved.
struct Base {
    at: u64,
    content: Option<Rc<Vec<u8>>>,
    deltas: Vec<u32>,
}

/// The file must be out of the box's reach.
pub fn index(file: &File, hash: Hash, gaps: &Gaps) -> io::Result<Indexed> {
    let budget = file.metadata()?.len().saturating_mul(MAX_GROWTH).saturating_add(4 << 30);
    let (zlib, links, entries, by_offset, by_name) = Default::default();
    let (unmet, recent) = (0, vec![None; RECENT_LINKS]);
    let mut indexer =
        Indexer { file, hash, zlib, budget, gaps, links, unmet, recent, entries, by_offset, by_name };
    let (mut wholes, checksum) = indexer.scan()?;
    // Objects get their names before those that link to them, so that few links are unmet at a time.
    wholes.sort_by_key(|(_, kind)| (*kind != Kind::Blob, *kind != Kind::Tree));
    for (position, kind) in wholes {
        indexer.resolve(position, kind)?;
    }
    indexer.sift_links();
    let mut entries = indexer.entries;
    entries.sort_unstable_by_key(|entry| entry.id);
    let is_whole = entries.first().is_none_or(|first| !first.id.is_zero());
    if !is_whole || entries.windows(2).any(|pair| pair[0].id == pair[1].id) {
        return Err(refused("the pack lacks a delta's base, or holds an object twice"));
    }
    indexer.links.shrink_to_fit();
    Ok(Indexed { needs: indexer.links, entries, checksum })
}

impl Indexer<'_> {
    fn spend(&mut self, bytes: u64) -> io::Result<()> {
        self.budget = self.budget.checked_sub(bytes).ok_or_else(|| refused("the pack unfolds too far"))?;
        Ok(())
    }

    fn note_links(&mut self, id: Id, kind: Kind, content: &[u8]) -> io::Result<()> {
        let needs = self.gaps.needs(id, kind, content, self.hash);
        for link in needs.ok_or_else(|| refused("the pack holds a malformed object"))? {
            let slot = usize::from(u16::from_be_bytes([link.as_bytes()[0], link.as_bytes()[1]]));
            if self.recent[slot].replace(link) != Some(link) {
                self.links.push(link);
            }
        }
        if self.links.len() > 2 * self.unmet + RECENT_LINKS.max(self.entries.len() / 2) {
            self.sift_links();
        }
        if self.unmet > MAX_OBJECTS { Err(damaged()) } else { Ok(()) }
    }

    /// Drops the links to objects that have their names already.
    fn sift_links(&mut self) {
        self.links.sort_unstable();
        self.links.dedup();
        let mut is_met = vec![false; self.links.len()];
        for entry in self.entries.iter().filter(|entry| !entry.id.is_zero()) {
            if let Ok(position) = self.links.binary_search(&entry.id) {
                is_met[position] = true;
            }
        }
        let mut is_met = is_met.into_iter();
        self.links.retain(|_| is_met.next() == Some(false));
        self.unmet = self.links.len();
    }

    /// Reads the pack once. Returns the entries that are no deltas, and the pack's checksum.
    fn scan(&mut self) -> io::Result<(Vec<(u32, Kind)>, Id)> {
        let (mut input, mut start) = (pack::reader(self.file, 0, 256 << 10), [0; 12]);
        input.read_exact(&mut start).map_err(|_| damaged())?;
        let count =
            crate::cursor::Cursor(start.strip_prefix(b"PACK\0\0\0\x02").ok_or_else(damaged)?).number(4);
        let count = count.filter(|count| *count <= MAX_OBJECTS).ok_or_else(damaged)?;
        let (mut at, mut whole_pack, mut wholes) = (12, self.hash.hasher(), Vec::new());
        whole_pack.update(&start);
        for position in 0..count as u32 {
            let header = Header::read(&mut input, at, self.hash)?;
            self.spend(header.size)?;
            let (mut crc, mut object) = (crc32fast::Hasher::new(), None);
            match header.form {
                Form::Whole(kind) => {
                    let prefix = format!("{} {}\0", kind.word(), header.size);
                    object.insert(self.hash.hasher()).update(prefix.as_bytes());
                    wholes.push((position, kind));
                }
                Form::DeltaAt(base) => _ = self.by_offset.insert((base, position)),
                Form::DeltaOf(base) => self.by_name.entry(base).or_default().push(position),
            }
            let linking = match header.form {
                Form::Whole(kind) if kind != Kind::Blob => Some(kind),
                _ => None,
            };
            if linking.is_some() && header.size > LARGEST_COMMIT_OR_TREE {
                return Err(io::ErrorKind::FileTooLarge.into());
            }
            let (mut length, mut left, mut content) = (0, header.size, Vec::new());
            let mut take = |raw: &[u8], inflated: &[u8]| {
                crc.update(raw);
                whole_pack.update(raw);
                object.iter_mut().for_each(|object| object.update(inflated));
                length += raw.len() as u64;
                left = left.checked_sub(inflated.len() as u64).ok_or_else(damaged)?;
                if linking.is_some() {
                    content.extend_from_slice(inflated);
                }
                Ok(())
            };
            take(&header.raw, &[])?;
            self.zlib.run(&mut input, take)?;
            if left != 0 {
                return Err(damaged());
            }
            let id = object.map_or(self.hash.zero(), |object| object.finish());
            if let Some(kind) = linking {
                self.note_links(id, kind, &content)?;
            }
            self.entries.push(Entry { at, crc: crc.finalize(), id });
            at += length;
        }
        let (checksum, mut stated) = (whole_pack.finish(), vec![0; self.hash.length()]);
        input.read_exact(&mut stated).map_err(|_| damaged())?;
        let is_right = stated == checksum.as_bytes() && input.fill_buf()?.is_empty();
        if is_right { Ok((wholes, checksum)) } else { Err(damaged()) }
    }

    fn base(&mut self, position: u32, content: Option<Rc<Vec<u8>>>) -> Base {
        let Entry { at, id, .. } = self.entries[position as usize];
        let mut deltas = self.by_name.remove(&id).unwrap_or_default();
        deltas.extend(self.by_offset.range((at, 0)..=(at, u32::MAX)).map(|(_, delta)| *delta));
        Base { at, content, deltas }
    }

    /// The object at an offset, which is whole or a delta of `base`.
    fn unfold(&mut self, at: u64, base: Option<&[u8]>) -> io::Result<Rc<Vec<u8>>> {
        let (_, data) = pack::entry(self.file, at, self.hash, LARGEST_DELTA, &mut self.zlib)?;
        let content = match base {
            Some(base) => pack::apply_delta(base, &data, LARGEST_DELTA).ok_or_else(damaged)?,
            None => data,
        };
        self.spend(content.len() as u64)?;
        Ok(content.into())
    }

    /// Names all the deltas that lead back to one whole object, depth first.
    fn resolve(&mut self, position: u32, kind: Kind) -> io::Result<()> {
        let mut chain = vec![self.base(position, None)];
        while let Some(last) = chain.last_mut() {
            let Some(delta) = last.deltas.pop() else {
                chain.pop();
                continue;
            };
            let kept = chain.iter().rposition(|base| base.content.is_some());
            let mut content = kept.and_then(|kept| chain[kept].content.clone());
            for base in &chain[kept.map_or(0, |kept| kept + 1)..] {
                content = Some(self.unfold(base.at, content.as_ref().map(|it| it.as_slice()))?);
            }
            let result =
                self.unfold(self.entries[delta as usize].at, content.as_ref().map(|it| it.as_slice()))?;
            let id = self.hash.of_object(kind.word(), &result);
            self.entries[delta as usize].id = id;
            self.note_links(id, kind, &result)?;
            if let Some(last) = chain.last_mut() {
                last.content = content.filter(|_| !last.deltas.is_empty());
            }
            chain.push(self.base(delta, Some(result)));
            if chain.len() > LONGEST_CHAIN {
                return Err(damaged());
            }
            let mut held = 0;
            for base in chain.iter_mut().rev().skip(1) {
                held += base.content.as_ref().map_or(0, |content| content.len());
                if held > CACHE {
                    base.content = None;
                }
            }
        }
        Ok(())
    }
}

impl Indexed {
    pub fn ids(&self) -> impl Iterator<Item = Id> {
        self.entries.iter().map(|entry| entry.id)
    }

    /// The index, in version 2.
    pub fn encode(&self, hash: Hash) -> Vec<u8> {
        let mut data = Vec::with_capacity(2048 + self.entries.len() * (hash.length() + 8));
        data.extend_from_slice(INDEX_HEADER);
        for byte in 0..=u8::MAX {
            let count = self.entries.partition_point(|entry| entry.id.as_bytes()[0] <= byte);
            data.extend((count as u32).to_be_bytes());
        }
        self.entries.iter().for_each(|entry| data.extend_from_slice(entry.id.as_bytes()));
        self.entries.iter().for_each(|entry| data.extend(entry.crc.to_be_bytes()));
        let mut large = Vec::new();
        for Entry { at, .. } in &self.entries {
            let offset = if *at < LARGE_OFFSET { *at } else { LARGE_OFFSET + large.len() as u64 / 8 };
            data.extend((offset as u32).to_be_bytes());
            if *at >= LARGE_OFFSET {
                large.extend(at.to_be_bytes());
            }
        }
        data.extend(large);
        data.extend_from_slice(self.checksum.as_bytes());
        data.extend_from_slice(hash.of(&[&data]).as_bytes());
        data
    }
}

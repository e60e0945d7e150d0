//! One reftable, as git's technical/reftable gives it.

use std::collections::BTreeMap;

use super::values::{LogLine, Target};
use crate::cursor::{Cursor, push_offset};
use crate::fuse::names::{to_bytes, to_text};
use crate::git::id::Hash;
use crate::git::objects::zlib::Inflater;

const LARGEST_BLOCK: usize = (1 << 24) - 1;
/// For a table's keys and inflated blocks together.
const BUDGET: usize = 256 << 20;
const RESTART_EVERY: usize = 16;

/// `None` marks what an older table has as deleted.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Table {
    pub first_update: u64,
    pub last_update: u64,
    /// With the update that set each.
    pub refs: BTreeMap<Vec<u8>, (u64, Option<Target>)>,
    /// By ref and update.
    pub logs: BTreeMap<(Vec<u8>, u64), Option<LogLine>>,
}

fn header_length(hash: Hash) -> usize {
    if hash == Hash::Sha1 { 24 } else { 28 }
}

fn text<'a>(cursor: &mut Cursor<'a>) -> Option<&'a [u8]> {
    let length = cursor.offset()?;
    cursor.take(length)
}

fn push_text(data: &mut Vec<u8>, text: &[u8]) {
    push_offset(data, text.len() as u64);
    data.extend_from_slice(text);
}

impl Table {
    pub fn parse(data: &[u8], hash: Hash) -> Option<Self> {
        let mut header = Cursor(data.strip_prefix(b"REFT")?);
        let (version, _block_size) = (header.byte()?, header.take(3)?);
        let (first_update, last_update) = (header.number(8)? as u64, header.number(8)? as u64);
        let stated = if version == 1 { b"sha1" } else { header.take(4).filter(|_| version == 2)? };
        let mut at = data.len() - header.0.len();
        let (body, footer) = data.split_at(data.len().checked_sub(at + 44).filter(|end| *end >= at)?);
        let (checked, crc) = footer.split_at(at + 40);
        let is_whole = checked.starts_with(&body[..at]) && crc32fast::hash(checked).to_be_bytes() == crc;
        if !is_whole || stated != if hash == Hash::Sha1 { b"sha1" } else { b"s256" } {
            return None;
        }
        let (mut table, mut budget) = (Self { first_update, last_update, ..Self::default() }, BUDGET);
        // The first block's length counts the file's header.
        let mut start = 0;
        while at < body.len() {
            let mut block = Cursor(&body[at..]);
            let kind = block.byte()?;
            let length = block.number(3)?.checked_sub(at + 4 - start)?;
            match kind {
                b'g' => {
                    let inflated = Inflater::default().read(&mut block.0, length as u64).ok()?;
                    budget = budget.checked_sub(inflated.len())?;
                    table.parse_block(kind, &inflated, hash, &mut budget)?;
                }
                b'r' => table.parse_block(kind, block.take(length)?, hash, &mut budget)?,
                b'i' | b'o' => _ = block.take(length)?,
                _ => return None,
            }
            at = body.len() - block.0.len() + block.0.iter().take_while(|byte| **byte == 0).count();
            start = at;
        }
        Some(table)
    }

    fn parse_block(&mut self, kind: u8, block: &[u8], hash: Hash, budget: &mut usize) -> Option<()> {
        let restarts = Cursor(block.get(block.len().checked_sub(2)?..)?).number(2)?;
        let (mut cursor, mut key) =
            (Cursor(&block[..block.len().checked_sub(2 + 3 * restarts)?]), Vec::new());
        while !cursor.0.is_empty() {
            let (kept, rest) = (cursor.offset().filter(|kept| *kept <= key.len())?, cursor.offset()?);
            key.truncate(kept);
            key.extend_from_slice(cursor.take(rest >> 3)?);
            *budget = budget.checked_sub(key.len() + 64)?;
            if kind == b'r' {
                let update = self.first_update.checked_add(cursor.offset()? as u64)?;
                self.refs.insert(key.clone(), (update, parse_target(&mut cursor, rest & 7, hash)?));
            } else {
                let (name, update) = key.split_last_chunk::<8>()?;
                let key = (name.strip_suffix(b"\0")?.to_vec(), !u64::from_be_bytes(*update));
                self.logs.insert(key, parse_line(&mut cursor, rest & 7, hash)?);
            }
        }
        Some(())
    }

    /// Adds a newer table's records.
    pub fn absorb(&mut self, mut newer: Self) {
        self.last_update = self.last_update.max(newer.last_update);
        self.refs.append(&mut newer.refs);
        self.logs.append(&mut newer.logs);
    }

    /// One block of refs and one of logs, or `None` if they don't fit.
    pub fn encode(&self, hash: Hash) -> Option<Vec<u8>> {
        let skipped = header_length(hash);
        let refs = self.refs.iter().map(|(name, (update, target))| {
            let mut value = Vec::new();
            push_offset(&mut value, update.saturating_sub(self.first_update));
            match target {
                None => (name.clone(), 0, value),
                Some(Target::Object(id)) => (name.clone(), 1, [&value, id.as_bytes()].concat()),
                Some(Target::Symbolic(other)) => {
                    push_text(&mut value, &to_bytes(other));
                    (name.clone(), 3, value)
                }
            }
        });
        let refs = encode_block(b'r', refs.collect(), skipped)?;
        let logs = self.logs.iter().map(|((name, update), line)| {
            let key = [name, &b"\0"[..], &(!update).to_be_bytes()].concat();
            (key, u64::from(line.is_some()), line.as_ref().map(encode_line).unwrap_or_default())
        });
        let mut logs = encode_block(b'g', logs.collect(), if refs.is_empty() { skipped } else { 0 })?;
        if !logs.is_empty() {
            let deflated = miniz_oxide::deflate::compress_to_vec_zlib(&logs[4..], 6);
            logs.splice(4.., deflated);
        }
        let mut header = b"REFT".to_vec();
        header.extend(((skipped + refs.len()).max(4096) as u32).to_be_bytes());
        header[4] = if hash == Hash::Sha1 { 1 } else { 2 };
        header.extend([self.first_update, self.last_update].map(u64::to_be_bytes).concat());
        header.extend(b"s256");
        header.truncate(skipped);
        let logs_at = if refs.is_empty() || logs.is_empty() { 0 } else { (skipped + refs.len()) as u64 };
        let footer = [header.clone(), [0, 0, 0, logs_at, 0].map(u64::to_be_bytes).concat()].concat();
        let crc = crc32fast::hash(&footer).to_be_bytes().to_vec();
        Some([header, refs, logs, footer, crc].concat())
    }
}

fn parse_target(cursor: &mut Cursor, form: usize, hash: Hash) -> Option<Option<Target>> {
    Some(match form {
        0 => None,
        // The second name is what a tag leads to, which git can work out again.
        1 | 2 => Some(Target::Object(hash.id(&cursor.take(form * hash.length())?[..hash.length()])?)),
        3 => Some(Target::Symbolic(to_text(text(cursor)?)?)),
        _ => return None,
    })
}

fn parse_line(cursor: &mut Cursor, form: usize, hash: Hash) -> Option<Option<LogLine>> {
    if form != 1 {
        return if form == 0 { Some(None) } else { None };
    }
    Some(Some(LogLine {
        old: hash.id(cursor.take(hash.length())?)?,
        new: hash.id(cursor.take(hash.length())?)?,
        name: text(cursor)?.to_vec(),
        email: text(cursor)?.to_vec(),
        time: cursor.offset()? as u64,
        zone: (cursor.number(2)? as u16).cast_signed(),
        message: text(cursor).map(|message| message.strip_suffix(b"\n").unwrap_or(message))?.to_vec(),
    }))
}

fn encode_line(line: &LogLine) -> Vec<u8> {
    let mut value = [line.old.as_bytes(), line.new.as_bytes()].concat();
    push_text(&mut value, &line.name);
    push_text(&mut value, &line.email);
    push_offset(&mut value, line.time);
    value.extend(line.zone.to_be_bytes());
    push_text(&mut value, &[&line.message[..], b"\n"].concat());
    value
}

/// Each record is a key, its value's form and its value. Offsets count `skipped` bytes before the block.
fn encode_block(kind: u8, mut records: Vec<(Vec<u8>, u64, Vec<u8>)>, skipped: usize) -> Option<Vec<u8>> {
    if records.is_empty() {
        return Some(Vec::new());
    }
    records.sort_unstable();
    let (mut block, mut restarts) = (vec![0; 4], Vec::new());
    for (number, (key, form, value)) in records.into_iter().enumerate() {
        if number % RESTART_EVERY == 0 {
            restarts.extend_from_slice(&((skipped + block.len()) as u32).to_be_bytes()[1..]);
        }
        block.push(0);
        push_offset(&mut block, (key.len() as u64) << 3 | form);
        block.extend([key, value].concat());
    }
    let count = u16::try_from(restarts.len() / 3).ok()?;
    block.extend(restarts.into_iter().chain(count.to_be_bytes()));
    let length = Some(skipped + block.len()).filter(|length| *length <= LARGEST_BLOCK)?;
    block[..4].copy_from_slice(&(length as u32).to_be_bytes());
    block[0] = kind;
    Some(block)
}

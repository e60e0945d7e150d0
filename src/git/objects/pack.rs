//! Git's packs and their indexes, as gitformat-pack(5) gives them.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::os::unix::fs::FileExt;

use super::zlib::Inflater;
use crate::cursor::Cursor;
use crate::git::errors::refused;
use crate::git::id::{Hash, Id};

/// Git's own limit.
pub const LONGEST_CHAIN: usize = 4095;
pub const INDEX_HEADER: &[u8] = b"\xfftOc\0\0\0\x02";
pub const LARGE_OFFSET: u64 = 1 << 31;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Commit,
    Tree,
    Blob,
    Tag,
}

impl Kind {
    const ALL: [Self; 4] = [Self::Commit, Self::Tree, Self::Blob, Self::Tag];

    pub fn word(self) -> &'static str {
        ["commit", "tree", "blob", "tag"][self as usize]
    }

    /// The kind and size in a loose object's header, which has one right spelling.
    pub fn parse_header(header: &[u8]) -> Option<(Self, u64)> {
        let (word, digits) = str::from_utf8(header).ok()?.split_once(' ')?;
        let size = digits.parse().ok().filter(|size: &u64| size.to_string() == digits)?;
        Some((Self::ALL.into_iter().find(|kind| kind.word() == word)?, size))
    }
}

#[derive(Clone, Copy)]
pub enum Form {
    Whole(Kind),
    DeltaAt(u64),
    DeltaOf(Id),
}

pub struct Header {
    pub form: Form,
    /// Of the object or the delta, inflated.
    pub size: u64,
    /// The header as the pack spells it.
    pub raw: Vec<u8>,
}

pub fn damaged() -> io::Error {
    refused("the pack is damaged")
}

impl Header {
    pub fn read(input: &mut impl Read, at: u64, hash: Hash) -> io::Result<Self> {
        let mut raw = Vec::new();
        let mut number = |raw: &mut Vec<u8>| {
            let (start, mut byte) = (raw.len(), [0x80]);
            while byte[0] & 0x80 != 0 {
                input.read_exact(&mut byte).ok().filter(|()| raw.len() - start < 8).ok_or_else(damaged)?;
                raw.push(byte[0]);
            }
            io::Result::Ok(start)
        };
        number(&mut raw)?;
        let high = raw[1..].iter().rev().fold(0, |size, byte| size << 7 | u64::from(byte & 0x7f));
        let size = high << 4 | u64::from(raw[0] & 0xf);
        let form = match raw[0] >> 4 & 7 {
            code @ 1..=4 => Form::Whole(Kind::ALL[usize::from(code) - 1]),
            6 => {
                let start = number(&mut raw)?;
                let back = Cursor(&raw[start..]).offset().filter(|back| *back > 0);
                Form::DeltaAt(back.and_then(|back| at.checked_sub(back as u64)).ok_or_else(damaged)?)
            }
            7 => {
                let mut base = vec![0; hash.length()];
                input.read_exact(&mut base).map_err(|_| damaged())?;
                raw.extend_from_slice(&base);
                Form::DeltaOf(hash.id(&base).ok_or_else(damaged)?)
            }
            _ => return Err(damaged()),
        };
        Ok(Self { form, size, raw })
    }
}

/// Reads a file from an offset, without moving its own.
struct From<'a>(&'a File, u64);

impl Read for From<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read_at(buffer, self.1).inspect(|length| self.1 += *length as u64)
    }
}

pub fn reader(file: &File, at: u64, capacity: usize) -> impl BufRead + use<'_> {
    BufReader::with_capacity(capacity, From(file, at))
}

/// The entry at an offset, inflated.
pub fn entry(
    file: &File,
    at: u64,
    hash: Hash,
    limit: u64,
    zlib: &mut Inflater,
) -> io::Result<(Form, Vec<u8>)> {
    let mut input = reader(file, at, 8 << 10);
    let header = Header::read(&mut input, at, hash)?;
    if header.size > limit {
        return Err(ErrorKind::FileTooLarge.into());
    }
    Ok((header.form, zlib.read(&mut input, header.size)?))
}

pub fn apply_delta(base: &[u8], delta: &[u8], limit: u64) -> Option<Vec<u8>> {
    let mut cursor = Cursor(delta);
    let (base_size, size) = (delta_size(&mut cursor)?, delta_size(&mut cursor)?);
    if base_size != base.len() || size as u64 > limit {
        return None;
    }
    let mut result = Vec::with_capacity(size);
    while let Some(instruction) = cursor.byte() {
        let part = if instruction & 0x80 == 0 {
            cursor.take(instruction.into()).filter(|part| !part.is_empty())?
        } else {
            // Each of the low seven bits says that a byte follows: four of offset, three of length.
            let mut fields = 0;
            for bit in (0..7).filter(|bit| instruction >> bit & 1 == 1) {
                fields |= usize::from(cursor.byte()?) << (8 * bit);
            }
            let length = if fields >> 32 == 0 { 0x10000 } else { fields >> 32 };
            base.get(fields & 0xffff_ffff..)?.get(..length)?
        };
        if part.len() > size - result.len() {
            return None;
        }
        result.extend_from_slice(part);
    }
    if result.len() == size { Some(result) } else { None }
}

fn delta_size(cursor: &mut Cursor) -> Option<usize> {
    let mut number = 0;
    for shift in (0..56).step_by(7) {
        let byte = cursor.byte()?;
        number |= usize::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Some(number);
        }
    }
    None
}

pub struct Pack {
    index: File,
    pub data: File,
    hash: Hash,
    /// How many names start with each byte or a lower one.
    fanout: Vec<u64>,
}

impl Pack {
    const NAMES: u64 = 8 + 256 * 4;

    pub fn new(index: File, data: File, hash: Hash) -> Option<Self> {
        let mut start = [0; Self::NAMES as usize];
        index.read_exact_at(&mut start, 0).ok()?;
        let mut counts = Cursor(start.strip_prefix(INDEX_HEADER)?);
        let fanout = std::iter::from_fn(|| Some(counts.number(4)? as u64)).collect();
        Some(Self { index, data, hash, fanout })
    }

    fn index_bytes(&self, at: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.index.read_exact_at(&mut bytes, at).ok().map(|()| bytes)
    }

    fn index_number(&self, at: u64, length: usize) -> Option<u64> {
        Cursor(&self.index_bytes(at, length)?).number(length).map(|number| number as u64)
    }

    pub fn offset_of(&self, id: Id) -> Option<u64> {
        const AT_ONCE: u64 = 128;
        let (name, width) = (id.as_bytes(), self.hash.length() as u64);
        let first = usize::from(name[0]);
        let (mut low, mut high) = (first.checked_sub(1).map_or(0, |it| self.fanout[it]), self.fanout[first]);
        while high.checked_sub(low)? > AT_ONCE {
            let middle = low.midpoint(high);
            let is_above = self.index_bytes(Self::NAMES + middle * width, name.len())?.as_slice() > name;
            if is_above { high = middle } else { low = middle }
        }
        let names = self.index_bytes(Self::NAMES + low * width, ((high - low) * width) as usize)?;
        let position = low + names.chunks(name.len()).position(|other| other == name)? as u64;
        let count = self.fanout[255];
        let offsets = Self::NAMES + count * (width + 4);
        match self.index_number(offsets + position * 4, 4)? {
            small if small < LARGE_OFFSET => Some(small),
            large => self.index_number(offsets + count * 4 + (large - LARGE_OFFSET) * 8, 8),
        }
    }

    fn base_of(&self, form: Form) -> Option<u64> {
        match form {
            Form::Whole(_) => None,
            Form::DeltaAt(base) => Some(base),
            Form::DeltaOf(base) => self.offset_of(base),
        }
    }

    pub fn read(&self, at: u64, limit: u64, zlib: &mut Inflater) -> Option<(Kind, Vec<u8>)> {
        let mut chain = vec![at];
        let kind = loop {
            let at = *chain.last().filter(|_| chain.len() <= LONGEST_CHAIN)?;
            match Header::read(&mut reader(&self.data, at, 64), at, self.hash).ok()?.form {
                Form::Whole(kind) => break kind,
                delta => chain.push(self.base_of(delta)?),
            }
        };
        // A small object may be a delta of a larger one.
        let roomy = limit.saturating_mul(4);
        let mut parts = chain.into_iter().rev().map(|at| entry(&self.data, at, self.hash, roomy, zlib).ok());
        let whole = parts.next()??.1;
        let content = parts.try_fold(whole, |base, delta| apply_delta(&base, &delta?.1, roomy))?;
        if content.len() as u64 <= limit { Some((kind, content)) } else { None }
    }
}

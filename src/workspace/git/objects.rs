//! Reads small blobs from a repository, loose or packed, as gitformat-pack(5) gives them.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use miniz_oxide::inflate::decompress_to_vec_zlib_with_limit;

use super::Hash;
use crate::cursor::Cursor;
use crate::workspace::files::Opener;

const LARGEST: usize = 4 << 20;
const LONGEST_DELTA_CHAIN: usize = 64;
const MAX_PACKS: usize = 256;
const BLOB: u8 = 3;
const OFFSET_DELTA: u8 = 6;
const NAMED_DELTA: u8 = 7;

/// The box can write the object store, so a blob counts only if it hashes to its name.
pub fn blob(opener: &Opener, common_dir: &Path, hash: Hash, name: &[u8]) -> Option<Vec<u8>> {
    let objects = common_dir.join("objects");
    let content = loose(opener, &objects, name).or_else(|| packed(opener, &objects.join("pack"), name))?;
    hash.names_blob(name, &content).then_some(content)
}

fn loose(opener: &Opener, objects: &Path, name: &[u8]) -> Option<Vec<u8>> {
    let path = objects.join(hex::encode(name.get(..1)?)).join(hex::encode(&name[1..]));
    let object =
        decompress_to_vec_zlib_with_limit(&opener.read(&path, LARGEST as u64).ok()?, LARGEST).ok()?;
    Some(object[memchr::memchr(0, &object)? + 1..].to_vec())
}

fn packed(opener: &Opener, packs: &Path, name: &[u8]) -> Option<Vec<u8>> {
    let open = |path: &Path| opener.open(path).ok();
    let files = opener.names(packs).into_iter().map(|file| packs.join(file));
    files.filter(|path| path.extension().is_some_and(|it| it == "idx")).take(MAX_PACKS).find_map(|path| {
        let pack =
            Pack { index: open(&path)?, data: open(&path.with_extension("pack"))?, name_length: name.len() };
        pack.object(pack.offset_of(name)?, LONGEST_DELTA_CHAIN)
    })
}

struct Pack {
    index: File,
    data: File,
    name_length: usize,
}

impl Pack {
    fn index_bytes(&self, at: usize, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.index.read_exact_at(&mut bytes, at as u64).ok().map(|()| bytes)
    }

    fn index_number(&self, at: usize, length: usize) -> Option<usize> {
        Cursor(&self.index_bytes(at, length)?).number(length)
    }

    fn offset_of(&self, name: &[u8]) -> Option<usize> {
        const NAMES: usize = 8 + 256 * 4;
        const IS_LARGE: usize = 1 << 31;
        let count = self.index_number(NAMES - 4, 4)?;
        let (mut low, mut high) = (0, count);
        while low < high {
            let middle = low.midpoint(high);
            match self.index_bytes(NAMES + middle * name.len(), name.len())?.as_slice().cmp(name) {
                std::cmp::Ordering::Less => low = middle + 1,
                std::cmp::Ordering::Greater => high = middle,
                std::cmp::Ordering::Equal => {
                    let offsets = NAMES + count * (name.len() + 4);
                    return match self.index_number(offsets + middle * 4, 4)? {
                        small if small < IS_LARGE => Some(small),
                        large => self.index_number(offsets + count * 4 + (large - IS_LARGE) * 8, 8),
                    };
                }
            }
        }
        None
    }

    fn data_bytes(&self, at: usize, most: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; most];
        let length = self.data.read_at(&mut bytes, at as u64).ok()?;
        bytes.truncate(length);
        Some(bytes)
    }

    fn object(&self, at: usize, deltas_left: usize) -> Option<Vec<u8>> {
        let header = self.data_bytes(at, 64)?;
        let mut cursor = Cursor(&header);
        let first = cursor.byte()?;
        let high_bits = if first & 0x80 == 0 { 0 } else { size(&mut cursor)? };
        let size = high_bits << 4 | usize::from(first & 0xf);
        let base = match first >> 4 & 7 {
            BLOB => None,
            OFFSET_DELTA => Some(at.checked_sub(cursor.offset()?)?),
            NAMED_DELTA => Some(self.offset_of(cursor.take(self.name_length)?)?),
            _ => return None,
        };
        let base = match base {
            Some(base) => Some(self.object(base, deltas_left.checked_sub(1)?)?),
            None => None,
        };
        let size = size.min(LARGEST);
        let compressed = self.data_bytes(at + header.len() - cursor.0.len(), size + size / 8 + 128)?;
        let content = decompress_to_vec_zlib_with_limit(&compressed, LARGEST).ok()?;
        base.map_or_else(|| Some(content.clone()), |base| apply_delta(&base, &content))
    }
}

/// A little-endian number of seven bits a byte, below 2^28.
fn size(cursor: &mut Cursor) -> Option<usize> {
    let mut number = 0;
    for shift in [0, 7, 14, 21] {
        let byte = cursor.byte()?;
        number |= usize::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Some(number);
        }
    }
    None
}

fn apply_delta(base: &[u8], delta: &[u8]) -> Option<Vec<u8>> {
    let mut cursor = Cursor(delta);
    let (_base_size, _result_size) = (size(&mut cursor)?, size(&mut cursor)?);
    let mut result = Vec::new();
    while let Some(instruction) = cursor.byte() {
        if instruction & 0x80 == 0 {
            result.extend_from_slice(cursor.take(instruction.into())?);
        } else {
            // Each of the low seven bits says that a byte follows: four of offset, three of length.
            let mut fields = 0;
            for bit in (0..7).filter(|bit| instruction >> bit & 1 == 1) {
                fields |= usize::from(cursor.byte()?) << (8 * bit);
            }
            let (start, length) =
                (fields & 0xffff_ffff, if fields >> 32 == 0 { 0x10000 } else { fields >> 32 });
            result.extend_from_slice(base.get(start..start + length)?);
        }
        if result.len() > LARGEST {
            return None;
        }
    }
    Some(result)
}

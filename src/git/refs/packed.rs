//! The file `packed-refs`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::values::{Target, is_valid_name};
use crate::fuse::names::{to_bytes, to_text};
use crate::git::id::{Hash, Id};

/// Longer than any two lines.
const WINDOW: u64 = 16 << 10;

/// The refs in a `packed-refs`, or `None` if git would reject it.
pub fn parse_packed(text: &[u8], hash: Hash) -> Option<BTreeMap<String, Id>> {
    let mut refs = BTreeMap::new();
    for (number, line) in text.split_inclusive(|byte| *byte == b'\n').enumerate() {
        match line.strip_suffix(b"\n")? {
            header if number == 0 && header.starts_with(b"# pack-refs with:") => {}
            [b'^', peeled @ ..] if number > 0 => _ = hash.parse(peeled)?,
            line => {
                let (id, name) = line.split_at_checked(2 * hash.length())?;
                let (id, name) = (hash.parse(id)?, name.strip_prefix(b" ")?);
                refs.extend(to_text(name).filter(|name| is_valid_name(name)).map(|name| (name, id)));
            }
        }
    }
    Some(refs)
}

/// Where a ref's line lies in a `packed-refs`, with the peeled line that follows it.
pub fn find_packed(text: &[u8], name: &str, hash: Hash) -> Option<(Id, std::ops::Range<usize>)> {
    let ending = [b" ", &*to_bytes(name), b"\n"].concat();
    let space = memchr::memmem::find(text, &ending)?;
    let (start, mut end) = (space.checked_sub(2 * hash.length())?, space + ending.len());
    if text.get(end) == Some(&b'^') {
        end += memchr::memchr(b'\n', &text[end..])? + 1;
    }
    Some((hash.parse(&text[start..space])?, start..end))
}

pub fn packed_target(text: &[u8], name: &str, hash: Hash) -> Option<Target> {
    find_packed(text, name, hash).filter(|_| name.starts_with("refs/")).map(|(id, _)| Target::Object(id))
}

/// The stretch of a sorted file in which a name's line would be, or `None` if all of it must be read.
pub fn lines_near(file: &File, name: &str, hash: Hash) -> io::Result<Option<Vec<u8>>> {
    let size = file.metadata()?.len();
    let read = |from: u64, to: u64| {
        let mut text = vec![0; (to.min(size) - from) as usize];
        file.read_exact_at(&mut text, from).map(|()| text)
    };
    if size <= 4 * WINDOW {
        return Ok(None);
    }
    let start = read(0, 128)?;
    let header = start.split(|byte| *byte == b'\n').next().unwrap_or_default();
    if !header.starts_with(b"# pack-refs with:") || memchr::memmem::find(header, b" sorted ").is_none() {
        return Ok(None);
    }
    let (mut low, mut high) = (0, size);
    while high - low > WINDOW {
        let middle = low.midpoint(high);
        let text = read(middle, middle + 2048)?;
        let mut lines = text.split_inclusive(|byte| *byte == b'\n').skip(1);
        let line = lines.find(|line| !line.starts_with(b"^")).and_then(|line| line.strip_suffix(b"\n"));
        let Some(other) = line.and_then(|line| line.get(2 * hash.length() + 1..)) else { return Ok(None) };
        if other < &*to_bytes(name) { low = middle } else { high = middle }
    }
    read(low, high + WINDOW).map(Some)
}

//! Takes real values out of what a server sends back. Each is replaced by text of its own length, so
//! every length in the message stays true.

use base64::prelude::*;
use bytes::Bytes;
use memchr::memmem::Finder;

#[derive(Default)]
pub struct Needles(Vec<(Finder<'static>, Vec<u8>)>);

impl Needles {
    /// Adds a value as it is, and as base64, JSON and URLs would spell it.
    pub fn add(&mut self, value: &str, placeholder: &str) {
        let stand_in = |length| placeholder.bytes().cycle().take(length).collect::<Vec<u8>>();
        let quoted = serde_json::Value::from(value).to_string();
        let json = &quoted[1..quoted.len() - 1];
        for spelling in [value, json, &json.replace('/', "\\/"), &percent_encode(value)] {
            self.add_spelling(spelling.as_bytes(), stand_in(spelling.len()));
        }
        for offset in 0..3 {
            for engine in [BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD] {
                // Only the characters that don't depend on the bytes around the value.
                let core = |bytes: &[u8]| {
                    let encoded = engine.encode([&[0; 2][..offset], bytes].concat());
                    encoded.as_bytes()[(offset * 8).div_ceil(6)..(offset + bytes.len()) * 8 / 6].to_vec()
                };
                self.add_spelling(&core(value.as_bytes()), core(&stand_in(value.len())));
            }
        }
    }

    fn add_spelling(&mut self, needle: &[u8], stand_in: Vec<u8>) {
        if !needle.is_empty() && self.0.iter().all(|(known, _)| known.needle() != needle) {
            // The longest first, in case one value contains another.
            let place = self.0.partition_point(|(known, _)| known.needle().len() >= needle.len());
            self.0.insert(place, (Finder::new(needle).into_owned(), stand_in));
        }
    }

    pub fn occur_in(&self, bytes: &[u8]) -> bool {
        self.0.iter().any(|(finder, _)| finder.find(bytes).is_some())
    }

    /// For a header's name, which arrives in lower case.
    pub fn occur_in_any_case(&self, bytes: &[u8]) -> bool {
        let occurs =
            |needle: &[u8]| bytes.windows(needle.len()).any(|part| part.eq_ignore_ascii_case(needle));
        self.0.iter().any(|(finder, _)| occurs(finder.needle()))
    }

    pub fn replace(&self, bytes: &mut [u8]) {
        for (finder, stand_in) in &self.0 {
            let mut rest = &mut *bytes;
            while let Some(start) = finder.find(rest) {
                let (found, after) = rest[start..].split_at_mut(stand_in.len());
                found.copy_from_slice(stand_in);
                rest = after;
            }
        }
    }

    /// How many of the last bytes could be the start of a value.
    fn unfinished(&self, bytes: &[u8]) -> usize {
        let overlap = |needle: &[u8]| {
            let tail = &bytes[bytes.len().saturating_sub(needle.len() - 1)..];
            let start =
                memchr::memchr_iter(needle[0], tail).find(|&start| needle.starts_with(&tail[start..]))?;
            Some(tail.len() - start)
        };
        self.0.iter().filter_map(|(finder, _)| overlap(finder.needle())).max().unwrap_or(0)
    }
}

fn percent_encode(text: &str) -> String {
    let encode = |byte: u8| match byte {
        b'-' | b'.' | b'_' | b'~' | b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    text.bytes().map(encode).collect()
}

/// Scrubs a stream. It holds back only what could be the start of a value, so events aren't delayed.
#[derive(Default)]
pub struct Scrubber {
    held: Vec<u8>,
}

impl Scrubber {
    pub fn push(&mut self, needles: &Needles, mut piece: Bytes) -> Bytes {
        if !self.held.is_empty() || needles.occur_in(&piece) {
            let mut joined = std::mem::take(&mut self.held);
            joined.extend_from_slice(&piece);
            needles.replace(&mut joined);
            piece = joined.into();
        }
        self.held = piece.split_off(piece.len() - needles.unfinished(&piece)).to_vec();
        piece
    }

    pub fn held(&self) -> usize {
        self.held.len()
    }

    /// What is left at the end of the stream.
    pub fn finish(&mut self) -> Bytes {
        std::mem::take(&mut self.held).into()
    }
}

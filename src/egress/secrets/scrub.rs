//! Takes real values out of what a server sends back. Each is replaced by text of its own length, so
//! every length in the message stays true.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use base64::prelude::*;
use bytes::Bytes;
use indexmap::IndexMap;
use memchr::memmem::Finder;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use zeroize::Zeroizing;

use crate::lock;

/// A shorter value can't be told from ordinary text.
pub(super) const SHORTEST_HIDDEN: usize = 8;
/// How many of a rotating secret's values are still hidden.
const REMEMBERED_VALUES: usize = 12;
/// What a URL spells with `%`.
pub(super) const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// The values that are hidden now. More come as secrets rotate and logins are refreshed.
#[derive(Default)]
pub struct Hidden(Mutex<HiddenValues>);

#[derive(Default)]
struct HiddenValues {
    /// By owner: its placeholder, and its values with the newest first.
    values: IndexMap<String, (String, VecDeque<Zeroizing<String>>)>,
    /// Made when first needed.
    needles: Option<Arc<Needles>>,
}

impl Hidden {
    pub fn add<'a>(&self, owner: &str, new: impl IntoIterator<Item = &'a str>, placeholder: &str) {
        let HiddenValues { values, needles } = &mut *lock(&self.0);
        let (_, known) = values.entry(owner.into()).or_insert_with(|| (placeholder.into(), VecDeque::new()));
        for value in new.into_iter().filter(|value| value.len() >= SHORTEST_HIDDEN) {
            let kept = known.iter().position(|old| **old == value).and_then(|index| known.remove(index));
            if kept.is_none() {
                *needles = None;
            }
            known.push_front(kept.unwrap_or_else(|| Zeroizing::new(value.into())));
        }
        known.truncate(REMEMBERED_VALUES);
    }

    pub fn needles(&self) -> Arc<Needles> {
        let HiddenValues { values, needles } = &mut *lock(&self.0);
        let make = || {
            let mut needles = Needles::default();
            for (placeholder, known) in values.values() {
                known.iter().for_each(|value| needles.add(value, placeholder));
            }
            Arc::new(needles)
        };
        needles.get_or_insert_with(make).clone()
    }
}

#[derive(Default)]
pub struct Needles(Vec<(Finder<'static>, Vec<u8>)>);

impl Needles {
    /// Adds a value as it is, and as base64, JSON and URLs would spell it.
    pub fn add(&mut self, value: &str, placeholder: &str) {
        let stand_in = |length| placeholder.bytes().cycle().take(length).collect::<Vec<u8>>();
        let quoted = serde_json::Value::from(value).to_string();
        let json = &quoted[1..quoted.len() - 1];
        let in_url = utf8_percent_encode(value, RESERVED).to_string();
        for spelling in [value, json, &json.replace('/', "\\/"), &in_url] {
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

//! One line of the log, and the file that holds them.

use std::borrow::Cow;
use std::fmt::Write;

use serde::Deserialize;

use super::event::Event;

/// Of the log's format and its head's.
pub const VERSION: u32 = 1;

/// In a run's directory.
pub const LOG_FILE: &str = "audit.jsonl";

/// In bytes, without the newline. A longer event is clipped.
pub const MAX_LINE: usize = 256 << 10;

/// One line of the log.
#[derive(Debug, Clone, Deserialize)]
pub struct Record {
    /// From 1.
    pub seq: u64,
    /// RFC 3339, in UTC.
    pub time: String,
    #[serde(flatten)]
    pub event: Event,
    /// `guest` for what a VM reported, which its kernel could have made up.
    #[serde(default)]
    pub source: Option<String>,
    /// Whether strings or lists were cut to fit the line.
    #[serde(default)]
    pub clipped: bool,
    /// The SHA-256 of the line before, without its newline; zeros on the first.
    pub prev: String,
}

pub fn is_plain(json: &[u8]) -> bool {
    json.iter().all(|byte| (b' '..=b'~').contains(byte))
}

/// The same compact JSON, with `\u` escapes for whatever a terminal would obey or hide.
pub fn inert_json(json: &str) -> Cow<'_, str> {
    if is_plain(json.as_bytes()) {
        return Cow::Borrowed(json);
    }
    let mut inert = String::with_capacity(json.len());
    for c in json.chars() {
        if c.is_control() || crate::text::is_invisible(c) {
            for unit in c.encode_utf16(&mut [0; 2]) {
                let _ = write!(inert, "\\u{unit:04x}");
            }
        } else {
            inert.push(c);
        }
    }
    Cow::Owned(inert)
}

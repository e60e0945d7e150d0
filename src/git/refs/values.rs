//! What refs and reflogs hold.

use crate::fuse::names::{to_bytes, to_text};
use crate::git::id::{Hash, Id};

/// The rules of git-check-ref-format(1), for a name of any number of levels. Ref names are kept in
/// the form that [`to_text`] gives.
pub fn is_valid_name(name: &str) -> bool {
    let is_valid_part = |part: &str| !part.is_empty() && !part.starts_with('.') && !part.ends_with(".lock");
    let is_forbidden = |byte: &u8| byte.is_ascii_control() || b" ~^:?*[\\".contains(byte);
    name.split('/').all(is_valid_part)
        && !to_bytes(name).iter().any(is_forbidden)
        && !name.contains("..")
        && !name.contains("@{")
        && !name.ends_with('.')
        && name != "@"
}

#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Target {
    Object(Id),
    Symbolic(String),
}

impl Target {
    pub fn parse(text: &[u8], hash: Hash) -> Option<Self> {
        let text = text.trim_ascii_end();
        match text.strip_prefix(b"ref:") {
            Some(name) => {
                to_text(name.trim_ascii_start()).filter(|name| is_valid_name(name)).map(Self::Symbolic)
            }
            None => hash.parse(text).map(Self::Object),
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        match self {
            Self::Object(id) => format!("{id}\n").into(),
            Self::Symbolic(name) => [b"ref: ", &*to_bytes(name), b"\n"].concat(),
        }
    }

    pub fn id(&self) -> Option<Id> {
        match self {
            Self::Object(id) => Some(*id),
            Self::Symbolic(_) => None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct LogLine {
    pub old: Id,
    pub new: Id,
    pub name: Vec<u8>,
    pub email: Vec<u8>,
    pub time: u64,
    /// As it is written: 130 for `+0130`.
    pub zone: i16,
    pub message: Vec<u8>,
}

fn split_at(text: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    memchr::memchr(separator, text).map(|at| (&text[..at], &text[at + 1..]))
}

impl LogLine {
    /// The lines that git would read. It skips the others too.
    pub fn parse_all(text: &[u8], hash: Hash) -> Vec<Self> {
        let lines = text.split_inclusive(|byte| *byte == b'\n');
        lines.filter_map(|line| Self::parse(line.strip_suffix(b"\n")?, hash)).collect()
    }

    fn parse(line: &[u8], hash: Hash) -> Option<Self> {
        let (old, rest) = split_at(line, b' ')?;
        let (new, rest) = split_at(rest, b' ')?;
        let (name, rest) = split_at(rest, b'<')?;
        let (email, rest) = split_at(rest, b'>')?;
        let (when, message) = split_at(rest, b'\t').unwrap_or((rest, b""));
        let (time, zone) = str::from_utf8(when).ok()?.strip_prefix(' ')?.split_once(' ')?;
        let line = Self {
            old: hash.parse(old)?,
            new: hash.parse(new)?,
            name: name.trim_ascii_end().to_vec(),
            email: email.to_vec(),
            time: time.parse().ok()?,
            zone: zone.parse().ok()?,
            message: message.to_vec(),
        };
        Some(line).filter(Self::is_well_formed)
    }

    /// Whether it stays one line that reads back the same.
    pub fn is_well_formed(&self) -> bool {
        let lacks = |text: &[u8], bytes: &[u8]| !text.iter().any(|byte| bytes.contains(byte));
        lacks(&self.name, b"\0\n<>")
            && lacks(&self.email, b"\0\n<>")
            && lacks(&self.message, b"\0\n")
            && self.zone.unsigned_abs() < 10_000
    }

    pub fn encode(&self) -> Vec<u8> {
        let (ids, when) =
            (format!("{} {} ", self.old, self.new), format!("> {} {:+05}", self.time, self.zone));
        let tab: &[u8] = if self.message.is_empty() { b"" } else { b"\t" };
        [ids.as_bytes(), &self.name, b" <", &self.email, when.as_bytes(), tab, &self.message, b"\n"].concat()
    }

    /// Dropping a line rewrites the next one's `old`, which leaves it the same entry.
    pub fn key(&self) -> (Id, u64, &[u8]) {
        (self.new, self.time, &self.message)
    }
}

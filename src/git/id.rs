//! The names of git's objects.

use std::fmt;

use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};
use serde::{Deserialize, Serialize};

/// The hash that names a repository's objects.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Hash {
    Sha1,
    Sha256,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Id {
    bytes: [u8; 32],
    hash: Hash,
}

pub struct Hasher(Context, Hash);

impl Hash {
    pub fn length(self) -> usize {
        if self == Self::Sha1 { 20 } else { 32 }
    }

    pub fn hasher(self) -> Hasher {
        Hasher(Context::new(if self == Self::Sha1 { &SHA1_FOR_LEGACY_USE_ONLY } else { &SHA256 }), self)
    }

    pub fn of(self, parts: &[&[u8]]) -> Id {
        let mut hasher = self.hasher();
        parts.iter().for_each(|part| hasher.update(part));
        hasher.finish()
    }

    /// The name of an object of this kind, such as `blob`.
    pub fn of_object(self, kind: &str, content: &[u8]) -> Id {
        self.of(&[format!("{kind} {}\0", content.len()).as_bytes(), content])
    }

    /// Stands for no object.
    pub fn zero(self) -> Id {
        Id { bytes: [0; 32], hash: self }
    }

    pub fn id(self, raw: &[u8]) -> Option<Id> {
        let mut id = self.zero();
        id.bytes.get_mut(..raw.len()).filter(|_| raw.len() == self.length())?.copy_from_slice(raw);
        Some(id)
    }

    /// From a whole name in lower-case hex.
    pub fn parse(self, text: &[u8]) -> Option<Id> {
        let mut id = self.zero();
        hex::decode_to_slice(text, &mut id.bytes[..self.length()]).ok()?;
        if text.iter().any(u8::is_ascii_uppercase) { None } else { Some(id) }
    }
}

impl Hasher {
    pub fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    pub fn finish(self) -> Id {
        let mut id = self.1.zero();
        id.bytes[..self.1.length()].copy_from_slice(self.0.finish().as_ref());
        id
    }
}

impl Id {
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.hash.length()]
    }

    pub fn is_zero(&self) -> bool {
        self.bytes == [0; 32]
    }

    pub fn short(&self) -> String {
        hex::encode(&self.bytes[..6])
    }
}

impl fmt::Display for Id {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&hex::encode(self.as_bytes()))
    }
}

impl fmt::Debug for Id {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl From<Id> for String {
    fn from(id: Id) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for Id {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let text = text.as_bytes();
        Hash::Sha1.parse(text).or_else(|| Hash::Sha256.parse(text)).ok_or("not the name of a git object")
    }
}

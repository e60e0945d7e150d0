//! Reads git's files. Git itself would run what the workspace configures.

pub mod index;
pub mod keys;
pub mod objects;

use std::path::Path;

use super::files::Access;
use crate::policy::protect::git_config;
use crate::policy::protect::layout::LARGEST_CONFIG;

/// The hash that names a repository's objects.
#[derive(Debug, Clone, Copy)]
pub struct Hash(&'static ring::digest::Algorithm);

impl Hash {
    pub fn of_repository(access: &Access, common_dir: &Path) -> Self {
        let text = access.read(&common_dir.join("config"), LARGEST_CONFIG).unwrap_or_default();
        let entries = git_config::parse(&text).entries;
        match entries.iter().rfind(|entry| entry.pattern() == "extensions.objectformat") {
            Some(entry) if entry.value == b"sha256" => Self(&ring::digest::SHA256),
            _ => Self(&ring::digest::SHA1_FOR_LEGACY_USE_ONLY),
        }
    }

    pub fn names_blob(self, name: &[u8], content: &[u8]) -> bool {
        let mut digest = ring::digest::Context::new(self.0);
        digest.update(format!("blob {}\0", content.len()).as_bytes());
        digest.update(content);
        digest.finish().as_ref() == name
    }

    fn length(self) -> usize {
        self.0.output_len()
    }
}

/// A position in hostile bytes.
struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    /// A big-endian number of this many bytes.
    fn number(&mut self, length: usize) -> Option<usize> {
        Some(self.take(length)?.iter().fold(0, |number, byte| number << 8 | usize::from(*byte)))
    }

    /// The variable-length number of pack offsets and index paths.
    fn offset(&mut self) -> Option<usize> {
        let mut byte = self.byte()?;
        let mut number = usize::from(byte & 0x7f);
        while byte & 0x80 != 0 {
            byte = self.byte()?;
            number = number.checked_add(1)?.checked_mul(128)? | usize::from(byte & 0x7f);
        }
        Some(number)
    }

    fn until_nul(&mut self) -> Option<&'a [u8]> {
        let text = self.take(memchr::memchr(0, self.0)?)?;
        self.byte().map(|_| text)
    }
}

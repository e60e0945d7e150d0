//! Reads git's files. Git itself would run what the workspace configures.

pub mod index;
pub mod keys;
pub mod objects;

use std::path::Path;

use super::files::Opener;
use crate::policy::protect::git_config;
use crate::policy::protect::layout::LARGEST_CONFIG;

/// The hash that names a repository's objects.
#[derive(Debug, Clone, Copy)]
pub struct Hash(&'static ring::digest::Algorithm);

impl Hash {
    pub fn of_repository(opener: &Opener, common_dir: &Path) -> Self {
        let text = opener.read(&common_dir.join("config"), LARGEST_CONFIG).unwrap_or_default();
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

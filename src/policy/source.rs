//! Where a layer's text came from, so that each value can name its line.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, anyhow};

use super::origin::{Origin, Sourced};
use super::profiles::Profile;
use super::written::At;

#[derive(Debug, Clone)]
pub enum SourceKind {
    BuiltIn(&'static Profile),
    File(Arc<Path>),
}

#[derive(Debug)]
pub struct Source {
    pub kind: SourceKind,
    newlines: Vec<usize>,
}

impl Source {
    pub fn new(kind: SourceKind, text: &str) -> Self {
        Self { kind, newlines: memchr::memchr_iter(b'\n', text.as_bytes()).collect() }
    }

    pub fn origin(&self, offset: usize) -> Origin {
        let line = self.newlines.partition_point(|&newline| newline < offset) + 1;
        match &self.kind {
            SourceKind::BuiltIn(profile) => Origin::Profile { name: profile.name, line },
            SourceKind::File(path) => Origin::File { path: path.clone(), line },
        }
    }

    /// Checks one value. A failure names its file, line and key.
    pub fn check<T, U>(
        &self,
        key: &str,
        written: &At<T>,
        convert: impl FnOnce(&T) -> Result<U>,
    ) -> Result<Sourced<U>> {
        let origin = self.origin(written.offset);
        match convert(&written.value) {
            Ok(value) => Ok(Sourced { value, origin }),
            Err(error) => Err(at_key(origin, key, error)),
        }
    }
}

fn at_key(origin: Origin, key: &str, error: anyhow::Error) -> anyhow::Error {
    anyhow!("{origin}: {}", crate::text::printable(format!("{key}: {error:#}")))
}

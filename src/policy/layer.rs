//! One policy file or built-in profile, read and parsed.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::diagnose;
use super::profiles::Profile;
use super::source::{Source, SourceKind};
use super::syntax::Document;
use crate::text::printable_path;

pub(super) const MAX_SIZE: u64 = 1 << 20;

#[derive(Debug)]
pub(super) struct Layer {
    pub source: Source,
    /// Exactly what was parsed, so that trust is about what takes effect.
    pub text: String,
    pub document: Document,
}

impl Layer {
    pub fn built_in(profile: &'static Profile) -> Result<Self> {
        Self::parse(SourceKind::BuiltIn(profile), profile.text.to_owned())
    }

    pub fn file(path: &Path) -> Result<Self> {
        Self::from_text(path, read_text(path)?)
    }

    pub fn from_text(path: &Path, text: String) -> Result<Self> {
        let layer = Self::parse(SourceKind::File(path.into()), text)?;
        for (key, values) in [("commands", &layer.document.commands), ("markers", &layer.document.markers)] {
            let line =
                || layer.source.origin(layer.text.find(&format!("\n{key}")).map_or(0, |offset| offset + 1));
            ensure!(values.is_empty(), "{}: only built-in profiles have `{key}`: remove it", line());
        }
        Ok(layer)
    }

    fn parse(kind: SourceKind, text: String) -> Result<Self> {
        let mut layer = Self { source: Source::new(kind, &text), text, document: Document::default() };
        match crate::toml_reader::read(&layer.text) {
            Ok(document) => layer.document = document,
            Err(error) => {
                let (offset, cause) = diagnose::explain(&layer.text, &error);
                bail!("{}: {cause}", layer.source.origin(offset));
            }
        }
        Ok(layer)
    }

    pub fn path(&self) -> Option<&Path> {
        match &self.source.kind {
            SourceKind::File(path) => Some(path),
            SourceKind::BuiltIn(_) => None,
        }
    }

    pub fn profile(&self) -> Option<&'static Profile> {
        match self.source.kind {
            SourceKind::BuiltIn(profile) => Some(profile),
            SourceKind::File(_) => None,
        }
    }
}

/// Whether anything is there. A dangling link is, so that a lost policy is an error.
pub(super) fn is_present(path: &Path) -> Result<bool> {
    match path.symlink_metadata() {
        Ok(_) => Ok(true),
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            Ok(false)
        }
        Err(error) => Err(error).with_context(|| format!("cannot look for {}", printable_path(path))),
    }
}

pub(super) fn read_text(path: &Path) -> Result<String> {
    let name = printable_path(path);
    let bytes = read_regular(path, MAX_SIZE).with_context(|| format!("cannot read the policy {name}"))?;
    if bytes.starts_with(b"\xff\xfe")
        || bytes.starts_with(b"\xfe\xff")
        || bytes.iter().take(2).any(|&b| b == 0)
    {
        bail!("{name}:1: the file is UTF-16 or binary: save it as UTF-8");
    }
    String::from_utf8(bytes).or_else(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = memchr::memchr_iter(b'\n', valid).count() + 1;
        bail!("{name}:{line}: this line is not UTF-8: save the file as UTF-8")
    })
}

/// Never waits on a FIFO, and never reads more than `limit` bytes, a whole number of MiB.
pub(super) fn read_regular(path: &Path, limit: u64) -> Result<Vec<u8>> {
    const IRREGULAR: &str = "it is a directory, pipe, socket or device, not a regular file";
    // Before opening, since opening a device can act; and after, since the path can change.
    ensure!(path.metadata()?.is_file(), IRREGULAR);
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
    let metadata = file.metadata()?;
    ensure!(metadata.is_file(), IRREGULAR);
    let mut bytes = Vec::with_capacity(usize::try_from(metadata.len().min(limit))? + 1);
    file.take(limit + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= limit, "it is too large: the limit is {} MiB", limit >> 20);
    Ok(bytes)
}

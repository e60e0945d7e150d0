//! One policy file or built-in profile, read and parsed.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use super::profiles::Profile;
use super::syntax::{At, Document, Named};
use super::{List, Origin, Sourced, diagnose};
use crate::text::printable_path;

pub(super) const MAX_SIZE: u64 = 1 << 20;

#[derive(Debug, Clone)]
pub(super) enum Source {
    BuiltIn(&'static Profile),
    File(Arc<Path>),
}

#[derive(Debug)]
pub(super) struct Layer {
    pub source: Source,
    /// Exactly what was parsed, so that trust is about what takes effect.
    pub text: String,
    pub document: Document,
    newlines: Vec<usize>,
}

impl Layer {
    pub fn built_in(profile: &'static Profile) -> Result<Self> {
        Self::parse(Source::BuiltIn(profile), profile.text.to_owned())
    }

    pub fn file(path: &Path) -> Result<Self> {
        Self::from_text(path, read_text(path)?)
    }

    pub fn from_text(path: &Path, text: String) -> Result<Self> {
        let layer = Self::parse(Source::File(path.into()), text)?;
        for (key, values) in [("commands", &layer.document.commands), ("markers", &layer.document.markers)] {
            let line = || layer.origin(layer.text.find(&format!("\n{key}")).map_or(0, |offset| offset + 1));
            ensure!(values.is_empty(), "{}: only built-in profiles have `{key}`: remove it", line());
        }
        Ok(layer)
    }

    fn parse(source: Source, text: String) -> Result<Self> {
        let newlines = memchr::memchr_iter(b'\n', text.as_bytes()).collect();
        let mut layer = Self { source, text, document: Document::default(), newlines };
        match toml::from_str(&layer.text) {
            Ok(document) => layer.document = document,
            Err(error) => {
                let (offset, cause) = diagnose::explain(&layer.text, &error);
                bail!("{}: {cause}", layer.origin(offset));
            }
        }
        Ok(layer)
    }

    pub fn path(&self) -> Option<&Path> {
        match &self.source {
            Source::File(path) => Some(path),
            Source::BuiltIn(_) => None,
        }
    }

    pub fn profile(&self) -> Option<&'static Profile> {
        match self.source {
            Source::BuiltIn(profile) => Some(profile),
            Source::File(_) => None,
        }
    }

    pub fn origin(&self, offset: usize) -> Origin {
        let line = self.newlines.partition_point(|&newline| newline < offset) + 1;
        match &self.source {
            Source::BuiltIn(profile) => Origin::Profile { name: profile.name, line },
            Source::File(path) => Origin::File { path: path.clone(), line },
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
            Err(error) => bail!("{origin}: {}", crate::text::printable(format!("{key}: {error:#}"))),
        }
    }

    pub fn optional<T, U>(
        &self,
        key: &str,
        written: &Option<At<T>>,
        convert: impl FnOnce(&T) -> Result<U>,
    ) -> Result<Option<Sourced<U>>> {
        written.as_ref().map(|written| self.check(key, written, convert)).transpose()
    }

    /// Overrides a scalar, if this layer sets it.
    pub fn set<T: Copy + Into<U>, U>(&self, scalar: &mut Sourced<U>, written: &Option<At<T>>) {
        if let Some(written) = written {
            *scalar = Sourced { value: written.value.into(), origin: self.origin(written.offset) };
        }
    }

    /// Adds this layer's entries to a list.
    pub fn add<U>(
        &self,
        key: &str,
        list: &mut List<U>,
        written: &[At<String>],
        convert: impl Fn(&str) -> Result<U>,
    ) -> Result<()> {
        for entry in written {
            list.push(self.check(key, entry, |text| convert(text))?);
        }
        Ok(())
    }

    /// Adds this layer's entries to a map, in place of those with the same names.
    pub fn insert<T, K: Ord, U>(
        &self,
        key: &str,
        map: &mut std::collections::BTreeMap<K, Sourced<U>>,
        written: &Named<T>,
        convert: impl Fn(&str, &T) -> Result<(K, U)>,
    ) -> Result<()> {
        for (name, entry) in written {
            let Sourced { value: (name, value), origin } =
                self.check(&format!("{key}.{name}"), entry, |value| convert(name, value))?;
            map.insert(name, Sourced { value, origin });
        }
        Ok(())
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

//! The encoding of the checkpoints' own files.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::text::printable_path;

const VERSION: u32 = 1;

/// Replaces the file in one step.
pub fn save(path: &Path, content: &impl Serialize) -> Result<()> {
    let (draft, bytes) = (path.with_extension("draft"), postcard::to_stdvec(&(VERSION, content))?);
    let saved = fs::write(&draft, bytes).and_then(|()| fs::rename(&draft, path));
    saved
        .inspect_err(|_| drop(fs::remove_file(&draft)))
        .with_context(|| format!("cannot write {}", printable_path(path)))
}

pub fn load<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let decode = || {
        let bytes = fs::read(path)?;
        let (version, rest): (u32, _) = postcard::take_from_bytes(&bytes).context("it is damaged")?;
        ensure!(version == VERSION, "its format, {version}, is unknown here: use the agentbox that wrote it");
        postcard::from_bytes(rest).context("it is damaged")
    };
    decode().with_context(|| format!("cannot read {}", printable_path(path)))
}

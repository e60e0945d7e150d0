//! The JSON files that outlast a run.

use std::ffi::OsString;
use std::ops::Deref;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::text::printable_path;

const VERSION: u32 = 1;

/// A path that need not be UTF-8.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct StoredPath(pub PathBuf);

impl Deref for StoredPath {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

impl<P: AsRef<Path>> From<&P> for StoredPath {
    fn from(path: &P) -> Self {
        Self(path.as_ref().to_owned())
    }
}

impl Serialize for StoredPath {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0.to_str() {
            Some(text) => serializer.serialize_str(text),
            None => serializer.serialize_bytes(self.0.as_os_str().as_encoded_bytes()),
        }
    }
}

impl<'de> Deserialize<'de> for StoredPath {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Spelling {
            Text(String),
            Bytes(Vec<u8>),
        }
        Ok(Self(match Spelling::deserialize(deserializer)? {
            Spelling::Text(text) => text.into(),
            Spelling::Bytes(bytes) => OsString::from_vec(bytes).into(),
        }))
    }
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    content: T,
}

pub fn encode(content: &impl Serialize) -> Result<Vec<u8>> {
    Ok(serde_json::to_vec(&Versioned { version: VERSION, content })?)
}

pub fn load<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let decode = || {
        let text = std::fs::read(path)?;
        let whole = serde_json::from_slice::<Versioned<T>>(&text);
        let version = match &whole {
            Ok(whole) => whole.version,
            Err(_) => serde_json::from_slice::<Versioned<serde::de::IgnoredAny>>(&text)?.version,
        };
        ensure!(version == VERSION, "its format, {version}, is unknown here: use the agentbox that wrote it");
        Ok(whole?.content)
    };
    decode().with_context(|| format!("cannot read {}", printable_path(path)))
}

/// Replaces the file in one step.
pub fn save(path: &Path, content: &impl Serialize) -> Result<()> {
    let (draft, text) = (path.with_extension("draft"), encode(content)?);
    let saved = std::fs::write(&draft, text).and_then(|()| std::fs::rename(&draft, path));
    saved.with_context(|| format!("cannot write {}", printable_path(path)))
}

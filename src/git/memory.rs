//! What the box changed in a git directory and the host didn't take. It lasts for the project.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::config::{Key, Values};
use super::index::Entry;
use crate::state::create_private_dir;
use crate::stored::{self, StoredPath};

/// In a store, the directory of the box's own files.
pub const FILES: &str = "files";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    /// The git directory on the host.
    pub dir: StoredPath,
    pub settings: Vec<OwnSetting>,
    pub held: Vec<HeldEntry>,
}

/// It holds until the host changes the same key.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct OwnSetting {
    pub file: String,
    pub key: Key,
    /// Without credentials.
    pub host: Values,
    pub own: Values,
}

/// What the box staged for a protected path. It holds until the host stages something else there.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HeldEntry {
    /// Both are relative to [`Memory::dir`].
    pub common_dir: String,
    pub git_dir: String,
    pub work_tree: StoredPath,
    pub path: Vec<u8>,
    pub host: Vec<Entry>,
    pub own: Vec<Entry>,
}

impl HeldEntry {
    pub fn relative_path(&self) -> &Path {
        Path::new(std::ffi::OsStr::from_bytes(&self.path))
    }
}

fn file(store: &Path) -> PathBuf {
    store.join("memory.json")
}

impl Memory {
    pub fn load(store: &Path) -> io::Result<Self> {
        if file(store).exists() { stored::load(&file(store)).map_err(explain) } else { Ok(Self::default()) }
    }

    /// Other runs in the project may be changing it too.
    pub fn change(store: &Path, change: impl FnOnce(&mut Self)) -> io::Result<Self> {
        create_private_dir(store).map_err(explain)?;
        let lock = std::fs::File::create(store.join("lock"))?;
        lock.lock()?;
        let before = Self::load(store)?;
        let mut memory = before.clone();
        change(&mut memory);
        if memory != before {
            stored::save(&file(store), &memory).map_err(explain)?;
        }
        Ok(memory)
    }

    /// Each store in a project's directory, with what it remembers.
    pub fn all_in(project: &Path) -> impl Iterator<Item = (PathBuf, Self)> + use<> {
        let stores = std::fs::read_dir(project.join("git")).into_iter().flatten().flatten();
        stores.filter_map(|store| Some((store.path(), Self::load(&store.path()).ok()?)))
    }
}

fn explain(error: anyhow::Error) -> io::Error {
    io::Error::other(format!("{error:#}"))
}

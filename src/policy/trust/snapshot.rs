//! The content of a set of files at one moment.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::hash::{sha256, sha256_hex};
use crate::policy::layer::{Layer, read_regular};
use crate::text::{printable, printable_path};

const MAX_ENTRIES: usize = 4096;
const MAX_BYTES: u64 = 32 << 20;
const MAX_PACKAGE_ENTRIES: usize = 50_000;
const MAX_PACKAGE_BYTES: u64 = 256 << 20;
/// How much of a tree's text is kept for showing changes. Every run with plugins reads it.
const MAX_KEPT_BYTES: u64 = 256 << 10;

/// By printable path.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileSet(pub BTreeMap<String, Content>);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Content {
    pub sha256: String,
    pub is_link: bool,
    /// Absent for binary and large files.
    pub text: Option<String>,
}

impl FileSet {
    pub(in crate::policy) fn of_layers<'a>(layers: impl Iterator<Item = &'a Layer>) -> Self {
        let files = layers.filter_map(|layer| Some((layer.path()?, layer.text.as_bytes())));
        Self(files.map(|(path, bytes)| (key(path), Content::new(bytes, false, true))).collect())
    }

    pub(in crate::policy) fn set(&mut self, path: &Path, text: &str) {
        self.0.insert(key(path), Content::new(text.as_bytes(), false, true));
    }

    pub(in crate::policy) fn text_of(&self, path: &Path) -> Option<&str> {
        self.0.get(&key(path))?.text.as_deref()
    }

    /// A file, or all that is below a directory. No link is followed.
    pub fn of_tree(root: &Path) -> Result<Self> {
        let (mut snapshot, mut pending) = (Self::default(), vec![(root.to_owned(), 0)]);
        let (mut entries, mut total) = (0, 0);
        while let Some((path, depth)) = pending.pop() {
            let name = || printable_path(&path);
            let kind = path.symlink_metadata().with_context(name)?.file_type();
            if kind.is_dir() {
                let children = fs::read_dir(&path).with_context(name)?.take(MAX_ENTRIES + 1);
                let mut children =
                    children.map(|entry| Ok((entry?.path(), depth + 1))).collect::<Result<Vec<_>>>()?;
                entries += children.len();
                ensure!(entries <= MAX_ENTRIES, "it holds more than {MAX_ENTRIES} files");
                children.sort();
                pending.append(&mut children);
            } else if kind.is_symlink() {
                let target = fs::read_link(&path).with_context(name)?;
                ensure!(stays_in_tree(&target, depth), "{} is a link that leads out of it", name());
                snapshot.0.insert(key(&path), Content::new(target.as_os_str().as_bytes(), true, true));
            } else {
                let bytes = read_regular(&path, MAX_BYTES).with_context(name)?;
                total += bytes.len() as u64;
                ensure!(total <= MAX_BYTES, "it holds more than {} MiB", MAX_BYTES >> 20);
                snapshot.0.insert(key(&path), Content::new(&bytes, false, total <= MAX_KEPT_BYTES));
            }
        }
        Ok(snapshot)
    }

    /// An installed package as one entry: there is too much of it to show, or to keep file by file.
    pub(super) fn of_package(root: &Path) -> Result<Self> {
        let (mut hashes, mut total) = (Vec::new(), 0);
        for (index, entry) in walkdir::WalkDir::new(root).sort_by_file_name().into_iter().enumerate() {
            let entry = entry?;
            let bytes = match entry.file_type() {
                kind if kind.is_dir() => continue,
                kind if kind.is_symlink() => {
                    fs::read_link(entry.path())?.into_os_string().into_encoded_bytes()
                }
                _ => read_regular(entry.path(), MAX_PACKAGE_BYTES)?,
            };
            total += bytes.len() as u64;
            ensure!(index < MAX_PACKAGE_ENTRIES && total <= MAX_PACKAGE_BYTES, "the package is too large");
            hashes.extend(sha256(entry.path().strip_prefix(root)?.as_os_str().as_bytes()).as_ref());
            hashes.push(u8::from(entry.file_type().is_symlink()));
            hashes.extend(sha256(bytes).as_ref());
        }
        Ok(Self([(key(root), Content::new(&hashes, false, false))].into()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Content {
    fn new(bytes: &[u8], is_link: bool, keep: bool) -> Self {
        let text = str::from_utf8(bytes).ok().filter(|_| keep).map(str::to_owned);
        Self { sha256: sha256_hex(bytes), is_link, text }
    }
}

/// Backslashes are doubled first, so that no name can pass for another's escape.
pub(super) fn key(path: &Path) -> String {
    let pieces = path.as_os_str().as_bytes().split(|&byte| byte == b'\\');
    pieces.map(printable).collect::<Vec<_>>().join("\\\\")
}

/// `..` may only lead the target: after another link it could go anywhere.
fn stays_in_tree(target: &Path, depth: usize) -> bool {
    let parts: Vec<_> = target.components().filter(|part| *part != Component::CurDir).collect();
    let ups = parts.iter().take_while(|part| **part == Component::ParentDir).count();
    ups < depth && parts[ups..].iter().all(|part| matches!(part, Component::Normal(_)))
}

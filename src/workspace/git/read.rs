//! A repository's hash, index and objects, opened through no link.

use std::fs::File;
use std::path::{Path, PathBuf};

use crate::fuse::Dir;
use crate::git::id::Hash;
use crate::git::index::{Index, LARGEST};
use crate::git::objects::Objects;
use crate::git::repository::Format;
use crate::policy::protect::git_config;
use crate::policy::protect::layout::LARGEST_CONFIG;
use crate::workspace::files::{FileStatus, Opener, read_at_most};

pub fn hash(opener: &Opener, common_dir: &Path) -> Hash {
    let text = opener.read(&common_dir.join("config"), LARGEST_CONFIG).unwrap_or_default();
    Format::of(&git_config::parse(&text).entries).hash
}

pub fn index(opener: &Opener, path: &Path, hash: Hash) -> Option<Index> {
    parse_index(opener, path, &opener.read(path, LARGEST).ok()?, hash)
}

fn parse_index(opener: &Opener, path: &Path, data: &[u8], hash: Hash) -> Option<Index> {
    Index::parse(data, hash, &|shared| opener.read(&path.with_file_name(shared), LARGEST).ok())
}

pub fn objects(opener: &Opener, common_dir: &Path) -> Option<Objects> {
    let path = opener.locate(&common_dir.join("objects"));
    let objects = Objects::new(Dir::open(&path).ok()?, &path, hash(opener, common_dir));
    objects.refresh();
    Some(objects)
}

/// An index as it was when opened. Git replaces the file and never rewrites it.
pub struct OpenIndex {
    pub file: File,
    path: PathBuf,
    status: FileStatus,
}

impl OpenIndex {
    pub fn open(git_dir: &Path) -> Option<Self> {
        let path = git_dir.join("index");
        let file = Opener::default().open(&path).ok()?;
        Some(Self { status: FileStatus::of(&file).ok()?, file, path })
    }

    pub fn read(&self, opener: &Opener, hash: Hash) -> Option<Index> {
        let now = FileStatus::of(&self.file).ok()?;
        if (now.modified, now.size) != (self.status.modified, self.status.size) {
            return None;
        }
        parse_index(opener, &self.path, &read_at_most(&self.file, LARGEST).ok()?, hash)
    }
}

//! A change to one path, as the report sees it.

use std::path::{Path, PathBuf};

use crate::workspace::files::FileStatus;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ChangeKind {
    Added,
    Modified,
    Deleted,
}

impl ChangeKind {
    pub fn word(self) -> &'static str {
        match self {
            Self::Added => "added",
            Self::Modified => "modified",
            Self::Deleted => "deleted",
        }
    }
}

#[derive(Debug, Clone)]
pub struct FileChange {
    pub path: PathBuf,
    pub kind: ChangeKind,
    pub status: Option<FileStatus>,
    /// Where the new content is, if not at `path`.
    pub held_at: Option<PathBuf>,
}

impl FileChange {
    pub fn new(path: &Path, kind: ChangeKind, status: Option<FileStatus>) -> Self {
        Self { path: path.to_owned(), kind, status, held_at: None }
    }
}

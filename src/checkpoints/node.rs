//! What a checkpoint knows of one path or one piece of git's state.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::content::Content;
use crate::git::refs::Target;
use crate::workspace::files::{FileStatus, Time};

/// A path of any bytes. Serde's own form for a path holds only UTF-8.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "OsString", into = "OsString")]
pub struct RawPath(pub PathBuf);

impl From<OsString> for RawPath {
    fn from(path: OsString) -> Self {
        Self(path.into())
    }
}

impl From<RawPath> for OsString {
    fn from(path: RawPath) -> Self {
        path.0.into()
    }
}

impl std::borrow::Borrow<Path> for RawPath {
    fn borrow(&self) -> &Path {
        &self.0
    }
}

impl std::ops::Deref for RawPath {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

/// Sorts a directory before what it holds, and git's state last.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Subject {
    /// From the workspace.
    Path(RawPath),
    /// A ref or a file, by its name in the git directory of the repository with this number.
    Git(usize, RawPath),
}

impl Subject {
    pub fn path(&self) -> Option<&Path> {
        if let Self::Path(path) = self { Some(path) } else { None }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Node {
    File {
        mode: u32,
        content: Content,
    },
    Link(OsString),
    Dir {
        mode: u32,
    },
    Fifo {
        mode: u32,
    },
    /// Enough of a file to see that it changed.
    UnsavedFile {
        why: Unsaved,
        size: u64,
        modified: Time,
    },
    UnsavedDir(Unsaved),
    Ref(Target),
    /// `git status` alone rewrites an index, so `staged` sums up what it means.
    Index {
        content: Content,
        staged: Box<[u8]>,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Unsaved {
    Built,
    Large,
    LargeAndIgnored,
    Crowded,
    NoRoom,
    Unreadable,
}

impl Node {
    pub fn content(&self) -> Option<&Content> {
        match self {
            Self::File { content, .. } | Self::Index { content, .. } => Some(content),
            _ => None,
        }
    }

    pub fn target(&self) -> Option<&Target> {
        if let Self::Ref(target) = self { Some(target) } else { None }
    }

    pub fn is_dir(&self) -> bool {
        matches!(self, Self::Dir { .. } | Self::UnsavedDir(_))
    }

    pub fn unsaved(&self) -> Option<Unsaved> {
        match self {
            Self::UnsavedFile { why, .. } | Self::UnsavedDir(why) => Some(*why),
            _ => None,
        }
    }

    pub fn unsaved_file(why: Unsaved, status: &FileStatus) -> Self {
        Self::UnsavedFile { why, size: status.size, modified: status.modified }
    }
}

/// Whether two states, each perhaps of absence, mean the same.
pub fn same(a: Option<&Node>, b: Option<&Node>) -> bool {
    match (a, b) {
        (Some(Node::Index { staged: a, .. }), Some(Node::Index { staged: b, .. })) => a == b,
        _ => a == b,
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Change {
    pub subject: Subject,
    pub before: Option<Node>,
    pub after: Option<Node>,
}

impl Change {
    pub fn word(&self) -> &'static str {
        match (&self.before, &self.after) {
            (None, _) => "added",
            (_, None) => "deleted",
            _ => "modified",
        }
    }

    pub fn sides(&self) -> impl Iterator<Item = &Node> {
        self.before.iter().chain(&self.after)
    }
}

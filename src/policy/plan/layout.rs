//! The parts that a box's file system is made of.

use std::borrow::Cow;
use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::content::FileContent;
use crate::paths::as_bytes;
use crate::policy::{List, Origin};
use crate::text::printable_path;
use crate::within::{is_within, order};

/// No variant is both writable and executable.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    Read,
    Write,
    Execute,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Mount {
    /// The path in the box.
    #[serde(with = "as_bytes")]
    pub target: PathBuf,
    pub kind: MountKind,
    pub basis: Basis,
    #[serde(skip)]
    pub origin: Origin,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum MountKind {
    /// The host's path of the same name.
    Host(Access),
    /// The host's directory of the same name under an overlay that keeps all changes in `upper`.
    /// Both paths are relative to the run's directory.
    Overlay {
        #[serde(with = "as_bytes")]
        upper: PathBuf,
        #[serde(with = "as_bytes")]
        work: PathBuf,
    },
    /// A writable directory or file under the state directory, made if absent.
    State {
        #[serde(with = "as_bytes")]
        source: PathBuf,
        is_file: bool,
    },
    /// A directory of the host's, unchanged under a layer that is kept in `store` or ends with the run.
    Cache {
        #[serde(with = "as_bytes")]
        source: PathBuf,
        #[serde(with = "as_bytes")]
        store: PathBuf,
        is_kept: bool,
    },
    Git(GitMount),
    /// An empty, writable directory that ends with the run.
    Scratch,
    /// A read-only file with this content.
    File(FileContent),
    Symlink(#[serde(with = "as_bytes")] PathBuf),
    /// The host's directory at this other path, read-only.
    Moved(#[serde(with = "as_bytes")] PathBuf),
    /// A read-only view of this directory of the box.
    View(#[serde(with = "as_bytes")] PathBuf),
    /// The host's file at this other path, read-only and executable.
    HostFile(#[serde(with = "as_bytes")] PathBuf),
    /// The host's directory of this path, next to it. In the box, that path holds links to its entries.
    Beside(#[serde(with = "as_bytes")] PathBuf),
    Sealed,
    Proc,
    Sys,
    /// The host's device node of the same name.
    Device,
    Terminals,
}

/// What stands in for a git directory of the host's, or for a part of one.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum GitMount {
    /// The box's copy, through the supervisor's file server.
    Live,
    /// A directory of the box's copy, relative to the run's directory.
    Copy(#[serde(with = "as_bytes")] PathBuf),
    /// This directory of the host's objects, read-only.
    HostView(#[serde(with = "as_bytes")] PathBuf),
}

impl MountKind {
    pub fn access(&self) -> Access {
        match self {
            Self::Host(access) => *access,
            Self::Git(GitMount::HostView(_)) => Access::Read,
            Self::Git(_) => Access::Write,
            Self::Overlay { .. } | Self::State { .. } | Self::Cache { .. } | Self::Scratch => Access::Write,
            Self::Device | Self::Terminals => Access::Write,
            Self::HostFile(_) | Self::Beside(_) | Self::Sealed => Access::Execute,
            Self::File(_) | Self::Symlink(_) | Self::Proc | Self::Sys => Access::Read,
            Self::Moved(_) | Self::View(_) => Access::Read,
        }
    }

    /// Whether it is a writable place that only boxes see.
    pub fn is_private(&self) -> bool {
        matches!(self, Self::State { .. } | Self::Cache { .. } | Self::Scratch)
    }

    /// Whether it shows the host's files at their own path.
    pub fn shows_host(&self) -> bool {
        matches!(self, Self::Host(_) | Self::Git(_) | Self::Overlay { .. })
    }
}

/// A file to write into the harness's home at start, where it is absent or empty.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct HomeFile {
    #[serde(with = "as_bytes")]
    pub target: PathBuf,
    pub text: String,
}

/// A file in the workspace of which the harness has a version of its own.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LocalFile {
    #[serde(with = "as_bytes")]
    pub path: PathBuf,
    /// The file of the box that the harness sees there.
    #[serde(with = "as_bytes")]
    pub for_harness: PathBuf,
    /// The one that tools see.
    #[serde(with = "as_bytes")]
    pub for_tools: PathBuf,
}

/// A restriction on a path that a mount shows. It is void while the path is absent.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Guard {
    /// Without links in its parents.
    #[serde(with = "as_bytes")]
    pub path: PathBuf,
    pub kind: GuardKind,
    pub basis: Basis,
    pub origin: Origin,
}

/// Each kind also keeps the path from being renamed or removed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum GuardKind {
    /// Nothing more: for the links and parent directories that lead to a guarded path.
    Pin,
    /// A directory whose writes wait for `apply`. Anything else is read-only.
    Hold,
    /// Read-only.
    Protect,
    /// Empty and read-only.
    Hide,
    /// Neither readable nor writable.
    Deny,
}

/// What goes with the guards of kind [`GuardKind::Hold`].
#[derive(Debug, Clone, Default)]
pub struct Holds {
    /// As the policy spells them, with those that git's set-up adds.
    pub listed: List<PathBuf>,
    /// Data directories in them, which stay ordinary.
    pub except: Vec<PathBuf>,
    /// Paths in them that the box has only to mount on. A missing held directory is made for the run.
    pub mount_points: Vec<PathBuf>,
}

/// For a path of `[harness]` that may not exist yet: one with an extension is a file.
pub fn names_a_file(path: &Path) -> bool {
    path.extension().is_some()
}

/// The innermost of some mounts, which are sorted by target, at or above a path.
pub fn mount_over<'a>(mounts: &'a [Mount], path: &Path) -> Option<&'a Mount> {
    let up_to_it = &mounts[..mounts.partition_point(|mount| order(&mount.target, path).is_le())];
    up_to_it.iter().rev().find(|mount| is_within(path, &mount.target))
}

/// Why the plan has a mount or a guard. Those that decide anything have a variant of their own.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Basis {
    Workspace,
    ExecDeny,
    HarnessPlugins,
    /// Another policy key, such as `filesystem.read`.
    Key(Cow<'static, str>),
    /// What the path is to the box, such as "the private home".
    Role(Cow<'static, str>),
}

impl Basis {
    pub const fn key(name: &'static str) -> Self {
        Self::Key(Cow::Borrowed(name))
    }

    pub const fn role(description: &'static str) -> Self {
        Self::Role(Cow::Borrowed(description))
    }

    /// Such as `filesystem.read has /data`, or `/tmp is a private temporary directory`.
    pub fn explain(&self, path: &Path) -> String {
        let path = printable_path(path);
        match self {
            Self::Workspace | Self::Role(_) => format!("{path} is {self}"),
            Self::ExecDeny | Self::HarnessPlugins | Self::Key(_) => format!("{self} has {path}"),
        }
    }
}

impl fmt::Display for Basis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Workspace => "the workspace",
            Self::ExecDeny => "exec.deny",
            Self::HarnessPlugins => "harness.plugins",
            Self::Key(text) | Self::Role(text) => text,
        })
    }
}

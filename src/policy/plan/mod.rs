//! The policy as data for the kernel: mounts, rules and environment.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::protect::WorkspaceRules;
use super::{Origin, Policy, Tier, Verdict};

/// agentbox's own directory in the box, read-only.
pub const OWN_DIR: &str = "/run/agentbox";

pub type Environment = BTreeMap<OsString, OsString>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    Read,
    Write,
    Exec,
}

/// No variant is both writable and executable.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    Execute,
}

#[derive(Debug, Clone)]
pub struct Mount {
    /// The path in the box.
    pub target: PathBuf,
    pub kind: MountKind,
    /// The policy key behind it, such as `filesystem.read`.
    pub key: &'static str,
    pub origin: Origin,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum MountKind {
    /// The host's path of the same name.
    Host(Access),
    /// The host's directory of the same name under an overlay that keeps all changes in `upper`.
    Overlay { upper: PathBuf, work: PathBuf },
}

/// A restriction on a path that a mount shows. It is void while the path is absent.
#[derive(Debug, Clone)]
pub struct Guard {
    /// Without links in its parents.
    pub path: PathBuf,
    pub kind: GuardKind,
    pub key: &'static str,
    pub origin: Origin,
}

/// Each kind also keeps the path from being renamed or removed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum GuardKind {
    /// Nothing more: for the links and parent directories that lead to a guarded path.
    Pin,
    /// Read-only.
    Protect,
    /// Empty and read-only.
    Hide,
    /// Neither readable nor writable.
    Deny,
}

#[derive(Debug, Clone, Default)]
pub struct Plan {
    /// Parents before their children.
    pub mounts: Vec<Mount>,
    /// Present or not, parents before their children.
    pub guards: Vec<Guard>,
    /// For every tier.
    pub env: Environment,
    /// On top of `env` for CMD; tools lose these where there is a harness tier.
    pub harness_env: Environment,
    pub workspace: WorkspaceRules,
    pub warnings: Vec<String>,
}

impl Plan {
    pub fn compile(_policy: &Policy) -> Result<Self> {
        bail!("not built yet")
    }

    /// Adds a read-only file: below [`OWN_DIR`], or over a file of the host's that the box sees.
    pub fn provide(&mut self, _path: impl Into<PathBuf>, _content: Vec<u8>) {}

    /// Whether a process of this tier may do that to an absolute path.
    pub fn verdict(&self, _policy: &Policy, _tier: Tier, _action: Action, _path: &Path) -> Verdict {
        Verdict { permission: super::Permission::Deny, rule: String::new(), origin: Origin::default() }
    }

    /// Whether the box can change what this absolute host path names, through any link on the way.
    pub fn box_can_alter(&self, _host_path: &Path) -> bool {
        false
    }

    /// The text of `--dry-run`.
    pub fn describe(&self) -> String {
        String::new()
    }
}

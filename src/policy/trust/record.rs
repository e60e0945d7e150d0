//! What `trust` accepted, and whether a project still matches it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::snapshot::{self, FileSet};
use super::worktrees;
use crate::policy::edit;
use crate::policy::layer::is_present;
use crate::policy::request::PROJECT_FILE;
use crate::state::{Dirs, create_private_dir, project_key};
use crate::text::printable_path;

const VERSION: u32 = 1;

/// What `trust` last accepted in one workspace.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TrustRecord {
    version: u32,
    pub policy: FileSet,
    /// Plugins and what they import, by path.
    pub plugins: BTreeMap<String, FileSet>,
}

impl TrustRecord {
    fn path(dirs: &Dirs, workspace: &Path) -> PathBuf {
        dirs.state.join("trust").join(project_key(workspace) + ".json")
    }

    /// Empty if nothing was ever trusted here.
    pub fn read(dirs: &Dirs, workspace: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            version: u32,
        }
        let path = Self::path(dirs, workspace);
        if !is_present(&path)? {
            return Ok(Self { version: VERSION, ..Self::default() });
        }
        let parse = || {
            let bytes = std::fs::read(&path)?;
            let Header { version } = serde_json::from_slice(&bytes)?;
            ensure!(version == VERSION, "it has version {version}, and this agentbox knows only {VERSION}");
            Ok(serde_json::from_slice(&bytes)?)
        };
        parse().with_context(|| {
            format!("cannot read {} (remove it, then run `agentbox trust`)", printable_path(&path))
        })
    }

    pub fn write(&self, dirs: &Dirs, workspace: &Path) -> Result<()> {
        create_private_dir(&dirs.state.join("trust"))?;
        edit::replace(&Self::path(dirs, workspace), &serde_json::to_vec(self)?)
    }

    /// The records of the repository's other work trees, with their paths moved to this one.
    pub fn of_other_worktrees(dirs: &Dirs, workspace: &Path) -> Vec<Self> {
        let moved = |other: PathBuf| {
            let record = Self::read(dirs, &other).ok()?;
            let (from, to) = (snapshot::key(&other) + "/", snapshot::key(workspace) + "/");
            let key = |key: String| key.strip_prefix(&from).map_or(key.clone(), |rest| format!("{to}{rest}"));
            let files =
                |files: FileSet| FileSet(files.0.into_iter().map(|(name, it)| (key(name), it)).collect());
            let plugins = record.plugins.into_iter().map(|(name, it)| (key(name), files(it))).collect();
            Some(Self { version: VERSION, policy: files(record.policy), plugins })
        };
        worktrees::others(workspace).into_iter().filter_map(moved).collect()
    }

    /// Whether this workspace's record, or that of another work tree, passes a test.
    pub fn any(dirs: &Dirs, workspace: &Path, test: impl Fn(&Self) -> bool) -> Result<bool> {
        Ok(test(&Self::read(dirs, workspace)?) || Self::of_other_worktrees(dirs, workspace).iter().any(test))
    }
}

/// Trusts a project's policy that agentbox itself has just written.
pub fn accept_own(dirs: &Dirs, workspace: &Path, policy: FileSet) -> Result<()> {
    TrustRecord { policy, ..TrustRecord::read(dirs, workspace)? }.write(dirs, workspace)
}

/// Whether the project's policy may take effect.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TrustStatus {
    /// Also where no file needs trust.
    Trusted,
    New,
    Changed,
}

impl TrustStatus {
    pub fn of(dirs: &Dirs, workspace: &Path, files: &FileSet) -> Result<Self> {
        if files.is_empty() || TrustRecord::any(dirs, workspace, |record| record.policy == *files)? {
            return Ok(Self::Trusted);
        }
        Ok(if TrustRecord::read(dirs, workspace)?.policy.is_empty() { Self::New } else { Self::Changed })
    }

    pub fn require(self, workspace: &Path) -> Result<()> {
        let file = || printable_path(&workspace.join(PROJECT_FILE));
        match self {
            Self::Trusted => Ok(()),
            Self::New => bail!("{} is not trusted yet: read it, then run `agentbox trust`", file()),
            Self::Changed => bail!(
                "{}, or a file that it extends, has changed since it was trusted: \
                 `agentbox trust` shows the change and accepts it",
                file()
            ),
        }
    }
}

//! What the user has accepted of a project: its policy files and its harness plugins.

mod review;
mod snapshot;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

pub use review::TrustProposal;
pub use snapshot::{Content, FileSet};

use super::layer::is_present;
use super::{List, PROJECT_FILE, edit};
use crate::state::{Dirs, create_private_dir, project_key};
use crate::text::printable_path;

const VERSION: u32 = 1;

/// What `trust` last accepted in one workspace.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
struct TrustRecord {
    version: u32,
    policy: FileSet,
    plugins: BTreeMap<String, FileSet>,
}

impl TrustRecord {
    fn path(dirs: &Dirs, workspace: &Path) -> PathBuf {
        dirs.state.join("trust").join(project_key(workspace) + ".json")
    }

    /// Empty if nothing was ever trusted here.
    fn read(dirs: &Dirs, workspace: &Path) -> Result<Self> {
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

    fn write(&self, dirs: &Dirs, workspace: &Path) -> Result<()> {
        create_private_dir(&dirs.state.join("trust"))?;
        edit::replace(&Self::path(dirs, workspace), &serde_json::to_vec(self)?)
    }

    fn plugin(&self, path: &Path) -> Option<&FileSet> {
        self.plugins.get(&snapshot::key(path))
    }
}

/// Trusts a project's policy that agentbox itself has just written.
pub(super) fn accept_own(dirs: &Dirs, workspace: &Path, policy: FileSet) -> Result<()> {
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
        if files.is_empty() {
            return Ok(Self::Trusted);
        }
        Ok(match TrustRecord::read(dirs, workspace)?.policy {
            trusted if trusted == *files => Self::Trusted,
            trusted if trusted.is_empty() => Self::New,
            _ => Self::Changed,
        })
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

/// Whether there are plugins, and each is as it was when trusted.
pub(super) fn covers_plugins(dirs: &Dirs, workspace: &Path, plugins: &List<PathBuf>) -> Result<bool> {
    let present: Vec<_> = plugins.iter().map(|it| &it.value).filter(|path| may_exist(path)).collect();
    if present.is_empty() {
        return Ok(false);
    }
    let record = TrustRecord::read(dirs, workspace)?;
    Ok(present.iter().all(|path| {
        record.plugin(path).is_some_and(|trusted| FileSet::of_tree(path).is_ok_and(|now| now == *trusted))
    }))
}

fn may_exist(path: &Path) -> bool {
    is_present(path).unwrap_or(true)
}

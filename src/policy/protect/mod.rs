//! What the workspace adds to the plan: git's directories and the files that the host would run.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;

use super::{List, Policy};

#[derive(Debug, Clone, Default)]
pub struct WorkspaceRules {
    /// Git directories outside the workspace, which get the workspace's access. Real paths.
    pub git_dirs: List<PathBuf>,
    /// Everything to protect, present or not: `filesystem.protect` and what git's set-up adds.
    pub protected: List<PathBuf>,
    /// Variables for every tier.
    pub env: BTreeMap<String, String>,
    /// Files to provide in the box, by absolute path.
    pub files: Vec<(PathBuf, Vec<u8>)>,
    /// What the user should hear at start.
    pub notices: Vec<String>,
}

pub fn workspace_rules(policy: &Policy) -> Result<WorkspaceRules> {
    Ok(WorkspaceRules { protected: policy.filesystem.protect.clone(), ..WorkspaceRules::default() })
}

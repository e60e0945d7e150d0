//! What the workspace adds to the plan.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::git_config;
use super::layout::Repository;
use super::served::Served;
use crate::policy::List;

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
    /// The workspace's own repository, if the box can reach it.
    pub repository: Option<Repository>,
    /// The outermost of the git directories of `repositories`.
    pub roots: Vec<PathBuf>,
    /// Those of `roots` of which the box gets a copy, in the order of their mounts. The rest are read-only.
    pub served: Vec<Served>,
    /// Every repository whose git directory lies among the paths that the box may write.
    pub repositories: Vec<Repository>,
    /// The protected files that hold git's settings, by real path.
    pub git_configs: BTreeMap<PathBuf, git_config::Config>,
    /// Hook directories and scripts that git looks for in whichever work tree it is in.
    pub relative_commands: Vec<PathBuf>,
}

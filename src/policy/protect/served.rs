//! A git directory of which the box gets a copy.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::stored::StoredPath;

/// In the copy, the host's `objects`. It lies beside the copy's own, so that relative alternates still
/// lead to the same place, and a `cp -r` of the repository is whole.
pub const HOST_OBJECTS: &str = "host-objects";
/// In the copy, the host's `lfs/objects`.
pub const HOST_LARGE_FILES: &str = "host-lfs";

/// When the box's changes reach the host.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Timing {
    Live,
    AtExit,
    AtApply,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Served {
    /// It holds those of its submodules and linked worktrees too.
    pub dir: StoredPath,
    pub timing: Timing,
    pub workspace: StoredPath,
    /// Holds what lasts for this project.
    pub store: StoredPath,
    /// The workspace and the write grants. A worktree elsewhere is not the box's.
    pub areas: Vec<StoredPath>,
    /// The git directories that are known at the start, each with its work tree.
    pub work_trees: Vec<(StoredPath, StoredPath)>,
    /// The paths whose entries in the host's index the box can't change.
    pub protected: Vec<StoredPath>,
    /// The exceptions to `protected`.
    pub data: Vec<StoredPath>,
    /// Those of `protected` that the box can't write at all.
    pub read_only: Vec<StoredPath>,
    /// Relative to `dir`: what the policy denies or hides.
    pub hidden: Vec<StoredPath>,
    /// Relative to `dir`: the files that its config includes.
    pub included: Vec<StoredPath>,
    /// Relative to `dir`: where something else is mounted.
    pub mount_points: Vec<StoredPath>,
}

/// Where the Nth served directory keeps its state, relative to the run's directory.
pub fn state_path(number: usize) -> PathBuf {
    Path::new("git").join(number.to_string())
}

/// The box's copy of the Nth served directory, relative to the run's directory.
pub fn copy_path(number: usize) -> PathBuf {
    state_path(number).join("copy")
}

impl Served {
    /// Follows a workspace that was renamed.
    pub fn move_to(&mut self, workspace: &Path) {
        let old = self.workspace.clone();
        let lists = [&mut self.areas, &mut self.protected, &mut self.data, &mut self.read_only];
        let trees = self.work_trees.iter_mut().flat_map(|(git_dir, tree)| [git_dir, tree]);
        for path in lists.into_iter().flatten().chain(trees).chain([&mut self.dir, &mut self.workspace]) {
            if let Ok(below) = path.strip_prefix(&*old) {
                *path = StoredPath(workspace.iter().chain(below).collect());
            }
        }
    }
}

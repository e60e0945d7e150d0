//! The work trees that share a repository, and so share trust in the same content.

use std::path::{Path, PathBuf};

use crate::policy::protect::layout::Repository;

const MAX_WORKTREES: usize = 256;

/// Anyone can write a `.git` file that names a repository, so the repository must name the workspace too.
pub fn others(workspace: &Path) -> Vec<PathBuf> {
    let Some(own) = Repository::of_work_tree(workspace) else { return Vec::new() };
    let linked = own.common_dir.join("worktrees").read_dir().into_iter().flatten().flatten();
    let git_dirs = linked.take(MAX_WORKTREES).map(|entry| entry.path()).chain([own.common_dir.clone()]);
    let recorded = git_dirs.filter_map(|git_dir| Repository::of_git_dir(git_dir).work_tree);
    let main = own.common_dir.parent().filter(|_| own.common_dir.ends_with(".git"));
    let mut all: Vec<_> = recorded.chain(main.map(Path::to_owned)).collect();
    let Some(own_place) = all.iter().position(|tree| tree == workspace) else { return Vec::new() };
    all.remove(own_place);
    // Nor may a repository claim a work tree that belongs to another.
    all.retain(|tree| Repository::of_work_tree(tree).is_some_and(|other| other.common_dir == own.common_dir));
    all
}

//! Where a path lies among the git directories of submodules and linked worktrees.

use crate::git::table::Class;

/// All paths are relative to the served directory, in the form of [`crate::fuse::names`].
#[derive(Debug, Clone)]
pub struct Place {
    pub path: String,
    /// The innermost git directory of the host's around it.
    pub git_dir: String,
    /// The same, or for a linked worktree the directory that it shares.
    pub common_dir: String,
    /// The rest of the path, below `git_dir`.
    pub name: String,
    pub class: Class,
}

pub fn join(dir: &str, name: &str) -> String {
    if dir.is_empty() || name.is_empty() { [dir, name].concat() } else { [dir, "/", name].concat() }
}

pub fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(dir, _)| dir)
}

pub fn is_within(path: &str, dir: &str) -> bool {
    dir.is_empty() || path.strip_prefix(dir).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

impl Place {
    pub fn is_linked_worktree(&self) -> bool {
        self.git_dir != self.common_dir
    }

    /// The path of another file in the same git directory.
    pub fn sibling(&self, name: &str) -> String {
        join(&self.git_dir, name)
    }

    /// The path of a file that all worktrees share.
    pub fn shared(&self, name: &str) -> String {
        join(&self.common_dir, name)
    }
}

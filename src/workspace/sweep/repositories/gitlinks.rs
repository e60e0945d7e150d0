//! Follows a repository to those inside it, in each of which `git status` runs git again.

use std::cell::LazyCell;
use std::path::{Component, Path};

use super::state::{GitPlace, RepositoryCheck, Suspect};
use crate::policy::protect::layout::declared_submodules;
use crate::workspace::git::read;

impl RepositoryCheck<'_, '_> {
    pub(super) fn gitlinks(&mut self, git_dir: &Path, common_dir: &Path, work_tree: &Path, suspect: Suspect) {
        let (record, opener, path) = (self.sweep.record, self.sweep.opener, git_dir.join("index"));
        if record.known(git_dir).is_some() {
            // The next run takes a declared submodule's settings for the user's.
            declared_submodules(work_tree).iter().for_each(|tree| self.distrust(tree));
        }
        let below = self.dot_gits.range(work_tree..).take_while(|it| it.starts_with(work_tree));
        let nested: Vec<_> = below.filter_map(|it| it.parent()).filter(|it| *it != work_tree).collect();
        let Some((_, is_new)) = self.look(&path, suspect) else { return };
        if !is_new && nested.iter().all(|tree| self.is_known(tree) || !self.may_be_swapped(tree)) {
            return;
        }
        let hash = read::hash(opener, common_dir);
        let Some(index) = read::index(opener, &path, hash) else {
            return nested.into_iter().for_each(|tree| self.distrust(tree));
        };
        let at_start = self.index_at_start.filter(|_| *work_tree == *record.workspace);
        let before =
            LazyCell::new(|| at_start.and_then(|at_start| at_start.read(opener, hash)).unwrap_or_default());
        for link in index.entries.iter().filter(|entry| entry.is_gitlink()).map(|entry| entry.relative_path())
        {
            if !link.components().all(|part| matches!(part, Component::Normal(name) if name != ".git")) {
                continue;
            }
            let tree = work_tree.join(link);
            if self.may_be_swapped(&tree) || (is_new && !before.get(link).is_some_and(|it| it.is_gitlink())) {
                self.distrust(&tree);
            } else {
                self.add(GitPlace::DotGit(tree.join(".git")), Suspect::WhatChangedOrIsListed);
            }
        }
    }

    /// Whether the work tree's `.git` is still the one that was protected from the start.
    pub(super) fn is_known(&self, tree: &Path) -> bool {
        let dot_git = tree.join(".git");
        let git_dir = self.destination(tree, &dot_git, b"gitdir: ").unwrap_or(dot_git);
        self.sweep.record.known(&git_dir).is_some_and(|known| known.work_tree.as_deref() == Some(tree))
    }

    /// A rename shows only on the directory that was renamed, not on what it holds.
    fn may_be_swapped(&self, tree: &Path) -> bool {
        let (workspace, dot_git) = (&*self.sweep.record.workspace, tree.join(".git"));
        let git_dir = self.destination(tree, &dot_git, b"gitdir: ").unwrap_or_default();
        [&dot_git, &git_dir].into_iter().any(|path| {
            let mut inside =
                path.ancestors().take_while(|dir| *dir != workspace && dir.starts_with(workspace));
            inside.any(|dir| self.changed(dir))
        })
    }

    fn distrust(&mut self, tree: &Path) {
        if self.is_known(tree) || self.sweep.opener.status(&tree.join(".git")).is_none() {
            return;
        }
        self.add(GitPlace::DotGit(tree.join(".git")), Suspect::Everything);
        for command in &self.sweep.record.relative_commands {
            if let Some(path) = self.sweep.standing_at(&tree.join(&**command)) {
                self.sweep
                    .quarantine(&path, "is what git's settings run, in a repository that the index lists");
            }
        }
    }
}

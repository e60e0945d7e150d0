//! Disarms the git directories that the host's git could come to use.
//!
//! A file is suspect if it changed during the run, or if something that changed now leads git to it:
//! the box can prepare a file in one run, and link it up in the next.

mod commands;
mod files;
mod gitlinks;
mod hard_links;
mod state;
mod unfinished;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use self::state::{GitPlace, RepositoryCheck, Suspect};
use super::{Disposition, Sweep};
use crate::workspace::files::FileKind;
use crate::workspace::files::walk::{LONGEST_PATH, Walk};
use crate::workspace::git::read::OpenIndex;

pub fn audit(sweep: &mut Sweep, found: &Walk, index_at_start: Option<&OpenIndex>) {
    let record = sweep.record;
    for git_dir in found.dot_gits.iter().chain(&found.bare_repositories) {
        sweep.part_from_clone(git_dir, true);
    }
    let mut audit = RepositoryCheck {
        sweep,
        dot_gits: found.dot_gits.iter().map(PathBuf::as_path).collect(),
        index_at_start,
        pending: Vec::new(),
        seen: BTreeSet::new(),
        searched: BTreeSet::new(),
        armed: BTreeSet::new(),
    };
    for known in record.repositories.iter().filter(|known| !record.is_overlaid(&known.git_dir)) {
        audit.add_git_dir(&known.git_dir, known.work_tree.as_deref(), Suspect::WhatChanged);
    }
    for path in &found.dot_gits {
        audit.add(GitPlace::DotGit(path.clone()), Suspect::WhatChanged);
    }
    for path in &found.bare_repositories {
        // Git falls back on the workspace itself once `.git` is damaged.
        let is_fallback = *path == *record.workspace && audit.changed(path);
        audit.add_git_dir(path, None, if is_fallback { Suspect::Everything } else { Suspect::WhatChanged });
    }
    while let Some((target, suspect)) = audit.pending.pop() {
        match target {
            GitPlace::DotGit(path) => audit.dot_git(&path, suspect),
            GitPlace::GitDir { path, work_tree } => audit.git_dir(&path, work_tree.as_deref(), suspect),
            GitPlace::Holder(path) => audit.holder(&path, suspect),
        }
    }
    let RepositoryCheck { sweep, armed, .. } = audit;
    for git_dir in armed {
        sweep.report(
            &git_dir,
            Disposition::Noted,
            "is a nested repository whose older config or hooks run commands",
        );
    }
}

impl RepositoryCheck<'_, '_> {
    fn dot_git(&mut self, path: &Path, suspect: Suspect) {
        let (Some((kind, in_doubt)), Some(tree)) = (self.look(path, suspect), path.parent()) else { return };
        if kind == FileKind::Dir {
            // Unless it is known, it may be any old directory under a new name.
            let is_adopted = in_doubt && *tree == *self.sweep.record.workspace;
            return self.add_git_dir(
                path,
                Some(tree),
                if is_adopted { Suspect::Everything } else { suspect },
            );
        }
        match self.destination(tree, path, b"gitdir: ").filter(|git_dir| self.is_swept(git_dir)) {
            Some(git_dir) => {
                self.add_git_dir(&git_dir, Some(tree), if in_doubt { Suspect::Everything } else { suspect })
            }
            // Tools leave an empty one to mark off their caches.
            None if self.sweep.opener.read(path, 0).is_ok() => {}
            None if in_doubt => {
                self.sweep.quarantine(path, "could send git to a repository outside the workspace")
            }
            None => {}
        }
    }

    fn git_dir(&mut self, dir: &Path, work_tree: Option<&Path>, suspect: Suspect) {
        let record = self.sweep.record;
        if record.is_served(dir) {
            // The box wrote nothing in it, but may have written what it leads git to in a work tree.
            let common_dir =
                self.destination(dir, &dir.join("commondir"), b"").unwrap_or_else(|| dir.to_owned());
            if let Some(tree) = work_tree {
                self.commands(dir, &common_dir, tree);
                self.gitlinks(dir, &common_dir, tree, Suspect::WhatChangedOrIsListed);
            }
            return;
        }
        let served: Vec<_> = record.served.iter().map(|(dir, _)| dir.0.clone()).collect();
        if let Err(error) = crate::git::pending::dissociate(&self.sweep.opener.locate(dir), &served) {
            self.sweep.report(
                dir,
                Disposition::Left,
                &format!("is a clone that lacks its objects ({error}): clone it again"),
            );
        }
        let common_dir = self.commondir(dir, suspect);
        self.config(&dir.join("config"), suspect);
        self.config(&dir.join("config.worktree"), suspect);
        self.hooks(dir, suspect);
        self.index(dir, &common_dir, suspect);
        // Elsewhere, a project's own links would be taken for git's.
        let is_named_so = dir.iter().any(|name| name.as_encoded_bytes().ends_with(b".git"));
        if work_tree.is_some() || is_named_so || self.sweep.record.known(dir).is_some() {
            self.contents(dir, &common_dir, suspect);
        }
        if let Some(work_tree) = work_tree {
            self.commands(dir, &common_dir, work_tree);
            if suspect == Suspect::Everything {
                self.part_hard_links(dir);
            }
        }
        if let Some(work_tree) = work_tree.filter(|_| suspect != Suspect::WhatChanged) {
            self.gitlinks(dir, &common_dir, work_tree, suspect);
        }
        for holder in ["worktrees", "modules"] {
            self.add(GitPlace::Holder(dir.join(holder)), suspect);
        }
    }

    fn holder(&mut self, dir: &Path, suspect: Suspect) {
        let Some((kind, in_doubt)) = self.look(dir, suspect) else { return };
        if kind == FileKind::Link && in_doubt {
            self.sweep.quarantine(dir, "is a link among git's directories");
        }
        // Another worktree's directory is protected as a whole.
        if kind != FileKind::Dir
            || dir.as_os_str().len() > LONGEST_PATH
            || self.sweep.record.present(dir).is_some()
        {
            return;
        }
        // The next run takes all that it finds here for the user's.
        let is_adopted = in_doubt && suspect != Suspect::WhatChanged;
        let suspect = if is_adopted { Suspect::Everything } else { suspect };
        let names = self.sweep.opener.names(dir);
        let has = |wanted: &str| names.iter().any(|name| name == wanted);
        if has("HEAD") || has("commondir") {
            self.add_git_dir(dir, None, suspect);
        }
        let is_complete = has("HEAD") && (has("objects") || has("commondir"));
        if !is_complete || dir.ends_with("modules") || dir.ends_with("worktrees") {
            names.iter().for_each(|name| self.add(GitPlace::Holder(dir.join(name)), suspect));
        }
    }

    /// Only a linked worktree has a `commondir`, and it names the repository two levels up.
    fn commondir(&mut self, dir: &Path, suspect: Suspect) -> PathBuf {
        let pointer = dir.join("commondir");
        let Some((_, in_doubt)) = self.look(&pointer, suspect) else { return dir.to_owned() };
        let common = self.destination(dir, &pointer, b"");
        let is_usual = common.as_ref().is_some_and(|common| dir.parent() == Some(&common.join("worktrees")));
        match common.filter(|common| self.is_swept(common)) {
            Some(common) if is_usual || !in_doubt => {
                self.add_git_dir(&common, None, if in_doubt { Suspect::Everything } else { suspect });
                return common;
            }
            _ if in_doubt => {
                self.sweep.quarantine(&pointer, "would send git to another repository's config and hooks")
            }
            _ => {}
        }
        dir.to_owned()
    }
}

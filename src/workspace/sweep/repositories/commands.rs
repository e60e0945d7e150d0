//! The files in a work tree that git's settings bring in: included config, hooks and scripts. Only the
//! repositories that were known at the start have mounts on them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::state::RepositoryCheck;
use crate::paths::{resolve, tidy};
use crate::policy::protect::git_config::{self, Entry};
use crate::policy::protect::layout::LARGEST_CONFIG;
use crate::workspace::files::transfer::same_content;
use crate::workspace::files::walk::walk;
use crate::workspace::files::{FileKind, Time};
use crate::workspace::git::keys;
use crate::workspace::git::named::{self, MAX_INCLUDES, words};
use crate::workspace::sweep::Disposition;

const RUN_BY_GIT: &str = "is run by git in that work tree, and appeared or changed during the run";

impl RepositoryCheck<'_, '_> {
    pub(super) fn commands(&mut self, git_dir: &Path, common_dir: &Path, tree: &Path) {
        let record = self.sweep.record;
        if *tree == *record.workspace || self.is_known(tree) {
            return;
        }
        let mut commands: BTreeSet<_> = record.relative_commands.iter().map(|it| tree.join(&**it)).collect();
        for entry in self.settings(vec![common_dir.join("config"), git_dir.join("config.worktree")]) {
            let run_unasked = named::run_unasked(&entry, tree);
            if !run_unasked.is_empty() {
                commands.extend(run_unasked);
            } else if keys::runs_commands(&entry) {
                self.mention_scripts(&entry, tree);
            }
        }
        // A work tree that is new has no files that the user vouched for, however old they are.
        let is_new = self.sweep.opener.status(&tree.join(".git")).is_some_and(|dot_git| match dot_git.born {
            Some(born) if dot_git.is_dir() => born.is_since(record.since),
            _ => !dot_git.is_dir() && dot_git.changed_since(record.since),
        });
        for command in commands.iter().filter(|command| command.starts_with(&*record.workspace)) {
            for file in self.files_run(command, tree) {
                if (is_new || self.changed(&file)) && !self.is_as_in_workspace(&file, tree) {
                    self.sweep.quarantine(&file, RUN_BY_GIT);
                }
            }
        }
    }

    /// The entries of these files and of all that they include. An included file that changed is cleaned first.
    fn settings(&mut self, mut files: Vec<PathBuf>) -> Vec<Entry> {
        let mut entries = Vec::new();
        for position in 0..MAX_INCLUDES {
            let Some(file) = files.get(position).cloned() else { break };
            let text = self.sweep.opener.read(&file, LARGEST_CONFIG).unwrap_or_default();
            for entry in git_config::parse(&text).entries {
                files.extend(named::included(&entry, &file).and_then(|path| self.included(&path)));
                entries.push(entry);
            }
        }
        entries
    }

    /// The file that git will read for an included path, if the box could write it.
    fn included(&mut self, named: &Path) -> Option<PathBuf> {
        let record = self.sweep.record;
        let standing = self.sweep.standing_at(named).filter(|path| path.starts_with(&*record.workspace))?;
        if self.sweep.opener.status(&standing)?.kind == FileKind::Link && self.changed(&standing) {
            self.sweep.quarantine(&standing, "is a link to git's settings that appeared during the run");
            return None;
        }
        let (real, top) =
            (resolve(&self.sweep.opener.locate(named)), self.sweep.opener.locate(&record.workspace));
        let file = record.workspace.join(real.strip_prefix(top).ok()?);
        if self.changed(&file) && record.present(&file).is_none() {
            self.sweep.clean_config(&file, keys::is_harmless);
        }
        Some(file)
    }

    /// An alias or a filter may name any file of the project, so these stay.
    fn mention_scripts(&mut self, entry: &Entry, tree: &Path) {
        for script in words(entry).map(|word| tidy(&tree.join(word))).filter(|path| path.starts_with(tree)) {
            let is_file = self.sweep.opener.status(&script).is_some_and(|status| !status.is_dir());
            if is_file && self.changed(&script) && !self.is_as_in_workspace(&script, tree) {
                let warning = "changed, and the settings of its repository run commands that name it";
                self.sweep.report(&script, Disposition::Left, warning);
            }
        }
    }

    /// What git may run for a script, or for a directory of hooks.
    fn files_run(&self, command: &Path, tree: &Path) -> Vec<PathBuf> {
        let opener = self.sweep.opener;
        let Some(standing) = self.sweep.standing_at(command) else { return Vec::new() };
        if !opener.status(&standing).is_some_and(|status| status.is_dir()) {
            return vec![standing];
        }
        if tree.starts_with(command) {
            let paths = opener.names(command).into_iter().map(|name| command.join(name));
            return paths.filter(|path| named::is_hook_name(path)).collect();
        }
        let top = named::with_husky_scripts(command);
        walk(opener, top, Time::MIN, &[]).files.into_iter().map(|(path, _)| path).collect()
    }

    /// Whether the workspace has a protected file with the same name and content, as a new worktree's are.
    fn is_as_in_workspace(&self, file: &Path, tree: &Path) -> bool {
        let (record, opener) = (self.sweep.record, self.sweep.opener);
        let Ok(own) = file.strip_prefix(tree).map(|relative| record.workspace.join(relative)) else {
            return false;
        };
        record.present.iter().any(|present| own.starts_with(&*present.path))
            && opener.place(file).is_ok_and(|a| opener.place(&own).is_ok_and(|b| same_content(&a, &b)))
    }
}

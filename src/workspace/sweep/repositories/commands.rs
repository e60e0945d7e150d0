//! The files in a work tree that git's settings bring in: included config, hooks and scripts. Only the
//! repositories that were known at the start have mounts on them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::state::RepositoryCheck;
use crate::paths::{resolve, tidy};
use crate::policy::protect::git_config::{self, Entry};
use crate::policy::protect::layout::{LARGEST_CONFIG, named_path};
use crate::workspace::files::transfer::same_content;
use crate::workspace::files::walk::walk;
use crate::workspace::files::{FileKind, Time};
use crate::workspace::git::keys;
use crate::workspace::sweep::Disposition;

const MAX_INCLUDES: usize = 64;
const MAX_WORDS: usize = 16;
const RUN_BY_GIT: &str = "is run by git in that work tree, and appeared or changed during the run";

impl RepositoryCheck<'_, '_> {
    pub(super) fn commands(&mut self, git_dir: &Path, common_dir: &Path, tree: &Path) {
        let record = self.sweep.record;
        if *tree == *record.workspace || self.is_known(tree) {
            return;
        }
        let mut commands: BTreeSet<_> = record.relative_commands.iter().map(|it| tree.join(&**it)).collect();
        for entry in self.settings(vec![common_dir.join("config"), git_dir.join("config.worktree")]) {
            if entry.is("core", "hookspath") || entry.is("core", "fsmonitor") {
                commands.extend(words(&entry).map(|word| tidy(&tree.join(word))));
                commands.insert(tidy(&tree.join(setting_path(&entry.value))));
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
                if entry.is("include", "path") || entry.is("includeif", "path") {
                    let named = tidy(&file.with_file_name("").join(setting_path(&entry.value)));
                    files.extend(self.included(&named));
                }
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
            let is_hook = |path: &PathBuf| {
                let name = path.file_name().unwrap_or_default().to_string_lossy();
                ["pre-", "post-", "prepare-", "commit-", "applypatch-", "reference-", "sendemail-"]
                    .iter()
                    .any(|start| name.starts_with(start) && !name.contains('.'))
            };
            return opener
                .names(command)
                .into_iter()
                .map(|name| command.join(name))
                .filter(is_hook)
                .collect();
        }
        // husky's hooks run the scripts beside their directory.
        let top = command.parent().filter(|parent| parent.ends_with(".husky")).unwrap_or(command);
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

fn setting_path(value: &[u8]) -> &Path {
    named_path(value.strip_prefix(b":(optional)").unwrap_or(value))
}

fn words(entry: &Entry) -> impl Iterator<Item = PathBuf> {
    let command = entry.value.strip_prefix(b"!").unwrap_or(&entry.value);
    let words = shlex::bytes::split(command).unwrap_or_default().into_iter().take(MAX_WORDS);
    words.map(|word| named_path(&word).to_owned())
}

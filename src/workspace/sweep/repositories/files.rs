//! Examines the files of one git directory.

use std::collections::HashSet;
use std::path::Path;

use super::state::{RepositoryCheck, Suspect};
use crate::git::index::is_valid_path;
use crate::paths::tidy;
use crate::policy::protect::git_config::{self, Entry};
use crate::policy::protect::layout::LARGEST_CONFIG;
use crate::workspace::files::walk::walk;
use crate::workspace::files::{FileKind, Time};
use crate::workspace::git::{keys, read};
use crate::workspace::sweep::Disposition;

/// Git never writes these, and users link them to files of their own.
const READ_ONLY_FILES: [&str; 2] = ["info/exclude", "info/attributes"];

impl RepositoryCheck<'_, '_> {
    pub(super) fn config(&mut self, path: &Path, suspect: Suspect) {
        let (Some((kind, in_doubt)), Some(dir)) = (self.look(path, suspect), path.parent()) else { return };
        if kind == FileKind::Dir || self.sweep.record.present(path).is_some() {
            return;
        }
        if !in_doubt && !self.changed(dir) {
            return;
        }
        let text = self.sweep.opener.read(path, LARGEST_CONFIG).unwrap_or_default();
        let entries = git_config::parse(&text).entries;
        let own_tree = entries.iter().find(|it| it.pattern() == "core.worktree" && self.points_back(dir, it));
        let is_own_tree = |entry: &Entry| own_tree.is_some_and(|own| own == entry);
        if in_doubt {
            self.sweep.clean_config(path, |entry| keys::is_harmless(entry) || is_own_tree(entry));
        } else if entries.iter().any(|entry| keys::runs_commands(entry) && !is_own_tree(entry)) {
            self.armed.insert(dir.to_owned());
        }
    }

    /// A submodule's `core.worktree` names the directory whose `.git` names the submodule.
    fn points_back(&self, git_dir: &Path, entry: &Entry) -> bool {
        let tree = git_dir.join(entry.path());
        tidy(&tree).starts_with(&*self.sweep.record.workspace)
            && self.destination(&tree, &tree.join(".git"), b"gitdir: ").is_some_and(|back| back == git_dir)
    }

    /// Git checks a path as it enters the index, and `git restore` then writes wherever it leads.
    pub(super) fn index(&mut self, git_dir: &Path, common_dir: &Path, suspect: Suspect) {
        let (opener, path) = (self.sweep.opener, git_dir.join("index"));
        let Some((FileKind::File, in_doubt)) = self.look(&path, suspect) else { return };
        let is_shared = |name: &std::ffi::OsStr| name.as_encoded_bytes().starts_with(b"sharedindex.");
        let shared_changed =
            || opener.names(git_dir).iter().any(|name| is_shared(name) && self.changed(&git_dir.join(name)));
        if !in_doubt && !self.changed(git_dir) && !shared_changed() {
            return;
        }
        // A sparse index names a directory with a slash at its end.
        let is_valid = |path: &[u8]| is_valid_path(path.strip_suffix(b"/").unwrap_or(path), false);
        let index = read::index(opener, &path, read::hash(opener, common_dir));
        if !index.is_some_and(|index| index.entries.iter().all(|entry| is_valid(&entry.path))) {
            let why = "is damaged, or names a path that git must not write (`git reset` makes a new index)";
            self.sweep.quarantine(&path, why);
        }
    }

    pub(super) fn hooks(&mut self, git_dir: &Path, suspect: Suspect) {
        const WHY: &str = "is a git hook that appeared or changed during the run";
        let dir = git_dir.join("hooks");
        let Some(status) = self.sweep.opener.status(&dir) else { return };
        if self.sweep.record.kept_safe(&dir, &status) {
            return;
        }
        // Old files may have come along with a renamed directory.
        let suspect =
            if status.changed_since(self.sweep.record.since) { Suspect::Everything } else { suspect };
        if status.kind == FileKind::Link && suspect == Suspect::Everything {
            return self.sweep.quarantine(&dir, WHY);
        }
        for name in self.sweep.opener.names(&dir) {
            let hook = dir.join(name);
            match self.look(&hook, suspect) {
                _ if hook.extension().is_some_and(|extension| extension == "sample") => {}
                Some((_, true)) => self.sweep.quarantine(&hook, WHY),
                Some(_) if self.changed(git_dir) => _ = self.armed.insert(git_dir.to_owned()),
                _ => {}
            }
        }
    }

    /// Git writes through a link such as `COMMIT_EDITMSG`, to any file of the user's.
    pub(super) fn contents(&mut self, dir: &Path, common_dir: &Path, suspect: Suspect) {
        let (record, opener) = (self.sweep.record, self.sweep.opener);
        if !self.searched.insert((dir.to_owned(), suspect == Suspect::Everything)) {
            return;
        }
        let mut skipped =
            ["objects", "modules", "worktrees", "lfs", "annex", "hooks"].map(|it| dir.join(it)).to_vec();
        // A bare repository may hold its worktrees.
        let worktrees = record.present.iter().map(|it| &it.path).chain([&record.workspace]);
        skipped.extend(worktrees.filter(|path| ***path != *dir).map(|path| path.0.clone()));
        let found = walk(opener, dir, Time::MIN, &skipped);
        // Old files may have come along with a renamed directory.
        let changed = found.dirs.iter().filter(|it| it.status.changed_since(record.since) && it.path != dir);
        let changed: HashSet<_> = changed.map(|it| it.path.as_path()).collect();
        for (path, status) in found.files {
            let is_new = status.changed_since(record.since);
            let may_be_moved =
                || suspect == Suspect::Everything || path.ancestors().any(|above| changed.contains(above));
            let is_only_read = || READ_ONLY_FILES.iter().any(|name| path == dir.join(name));
            if record.kept_safe(&path, &status) || !(is_new || (may_be_moved() && !is_only_read())) {
                continue;
            }
            if status.kind != FileKind::File {
                // Git's own file monitor listens here.
                if !path.ends_with("fsmonitor--daemon.ipc") {
                    self.sweep.quarantine(&path, "is a link or special file in a git directory");
                }
            } else if path.extension().is_some_and(|extension| extension == "lock") {
                if is_new {
                    self.sweep.report(
                        &path,
                        Disposition::Noted,
                        "is a lock: remove it if no git is running there",
                    );
                }
            } else {
                self.unfinished_operation(dir, common_dir, &path);
            }
        }
    }
}

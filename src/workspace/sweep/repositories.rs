//! Disarms the git directories that the host's git could come to use.
//!
//! A file is suspect if it changed during the run, or if something that changed now leads git to it:
//! the box can prepare a file in one run, and link it up in the next.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use super::{Outcome, Sweep, locks};
use crate::policy::protect::git_config::{self, Entry};
use crate::policy::protect::layout::{LARGEST_CONFIG, named_path, tidy};
use crate::workspace::files::walk::{LONGEST_PATH, Walk, walk};
use crate::workspace::files::{Kind, Status};
use crate::workspace::git::index::{HeldIndex, Index};
use crate::workspace::git::{Hash, keys};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Suspect {
    WhatChanged,
    Everything,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Target {
    DotGit(PathBuf),
    GitDir {
        path: PathBuf,
        work_tree: Option<PathBuf>,
    },
    /// Holds git directories: `worktrees`, `modules`, or a directory on the way down from it.
    Holder(PathBuf),
}

struct Audit<'s, 'a> {
    sweep: &'s mut Sweep<'a>,
    dot_gits: BTreeSet<&'s Path>,
    index_at_start: Option<&'s HeldIndex>,
    pending: Vec<(Target, Suspect)>,
    seen: BTreeSet<(Target, Suspect)>,
    searched: BTreeSet<PathBuf>,
    locks: Vec<(PathBuf, Status)>,
    /// Nested repositories that changed, and whose older settings or hooks run commands.
    armed: BTreeSet<PathBuf>,
}

pub fn audit(sweep: &mut Sweep, found: &Walk, index_at_start: Option<&HeldIndex>) {
    let record = sweep.record;
    let mut audit = Audit {
        sweep,
        dot_gits: found.dot_gits.iter().map(PathBuf::as_path).collect(),
        index_at_start,
        pending: Vec::new(),
        seen: BTreeSet::new(),
        searched: BTreeSet::new(),
        locks: Vec::new(),
        armed: BTreeSet::new(),
    };
    for known in record.repositories.iter().filter(|known| !record.is_overlaid(&known.git_dir)) {
        audit.add_git_dir(&known.git_dir, known.work_tree.as_deref(), Suspect::WhatChanged);
    }
    for path in &found.dot_gits {
        audit.add(Target::DotGit(path.clone()), Suspect::WhatChanged);
    }
    for path in &found.bare_repositories {
        // Git falls back on the workspace itself once `.git` is damaged.
        let is_fallback = *path == *record.workspace && audit.changed(path);
        audit.add_git_dir(path, None, if is_fallback { Suspect::Everything } else { Suspect::WhatChanged });
    }
    while let Some((target, suspect)) = audit.pending.pop() {
        match target {
            Target::DotGit(path) => audit.dot_git(&path, suspect),
            Target::GitDir { path, work_tree } => audit.git_dir(&path, work_tree.as_deref(), suspect),
            Target::Holder(path) => audit.holder(&path, suspect),
        }
    }
    let Audit { sweep, locks, armed, .. } = audit;
    for git_dir in armed {
        sweep.report(
            &git_dir,
            Outcome::Noted,
            "is a nested repository whose older config or hooks run commands",
        );
    }
    locks::remove_stale(sweep, &locks);
}

impl Audit<'_, '_> {
    fn add(&mut self, target: Target, suspect: Suspect) {
        if self.seen.insert((target.clone(), suspect)) {
            self.pending.push((target, suspect));
        }
    }

    fn add_git_dir(&mut self, path: &Path, work_tree: Option<&Path>, suspect: Suspect) {
        let suspect = if self.sweep.record.known(path).is_some() { Suspect::WhatChanged } else { suspect };
        self.add(Target::GitDir { path: path.to_owned(), work_tree: work_tree.map(Path::to_owned) }, suspect);
    }

    fn changed(&self, path: &Path) -> bool {
        self.sweep.access.status(path).is_some_and(|status| status.changed_since(self.sweep.record.since))
    }

    /// What is at a path, and whether it may be the box's doing.
    fn look(&self, path: &Path, suspect: Suspect) -> Option<(Kind, bool)> {
        let (record, status) = (self.sweep.record, self.sweep.access.status(path)?);
        let in_doubt = suspect == Suspect::Everything || status.changed_since(record.since);
        Some((status.kind, in_doubt && !record.kept_safe(path, &status)))
    }

    /// Where a pointer leads. With a link on the way it might lead git elsewhere, so then nowhere.
    fn destination(&self, base: &Path, pointer: &Path, prefix: &[u8]) -> Option<PathBuf> {
        let text = self.sweep.access.read(pointer, LONGEST_PATH as u64).ok()?;
        let path = base.join(named_path(text.strip_prefix(prefix)?));
        self.sweep.access.status(&path).filter(Status::is_dir).map(|_| tidy(&path))
    }

    fn is_swept(&self, path: &Path) -> bool {
        let record = self.sweep.record;
        path.starts_with(&*record.workspace)
            || record.repositories.iter().any(|it| path.starts_with(&*it.common_dir))
    }

    fn dot_git(&mut self, path: &Path, suspect: Suspect) {
        let (Some((kind, in_doubt)), Some(tree)) = (self.look(path, suspect), path.parent()) else { return };
        if kind == Kind::Dir {
            return self.add_git_dir(path, Some(tree), suspect);
        }
        match self.destination(tree, path, b"gitdir: ").filter(|git_dir| self.is_swept(git_dir)) {
            Some(git_dir) if in_doubt => self.add_git_dir(&git_dir, Some(tree), Suspect::Everything),
            Some(git_dir) => self.add_git_dir(&git_dir, Some(tree), Suspect::WhatChanged),
            None if in_doubt && !self.is_users_worktree(path) => {
                self.sweep.seize(path, "would send git to a repository outside the workspace");
            }
            None => {}
        }
    }

    /// A worktree that was here from the start may be moved or repaired from outside.
    fn is_users_worktree(&self, dot_git: &Path) -> bool {
        let known =
            self.sweep.record.repositories.iter().find(|it| it.work_tree.as_deref() == dot_git.parent());
        known.is_some_and(|known| dot_git.canonicalize().is_ok_and(|real| real == *known.git_dir))
    }

    fn git_dir(&mut self, dir: &Path, work_tree: Option<&Path>, suspect: Suspect) {
        let common_dir = self.commondir(dir, suspect);
        self.config(&dir.join("config"), suspect);
        self.config(&dir.join("config.worktree"), suspect);
        self.hooks(dir, suspect);
        // Elsewhere, a project's own links would be taken for git's.
        let is_named_so = dir.iter().any(|name| name.as_encoded_bytes().ends_with(b".git"));
        if work_tree.is_some() || is_named_so || self.sweep.record.known(dir).is_some() {
            self.contents(dir);
        }
        if let Some(work_tree) = work_tree {
            self.gitlinks(dir, &common_dir, work_tree, suspect);
        }
        for holder in ["worktrees", "modules"] {
            self.add(Target::Holder(dir.join(holder)), suspect);
        }
    }

    fn holder(&mut self, dir: &Path, suspect: Suspect) {
        match self.look(dir, suspect) {
            Some((Kind::Link, true)) => self.sweep.seize(dir, "is a link among git's directories"),
            Some((Kind::Dir, _)) if dir.as_os_str().len() <= LONGEST_PATH => {
                let names = self.sweep.access.names(dir);
                let has = |wanted: &str| names.iter().any(|name| name == wanted);
                let is_git_dir = has("HEAD") && (has("commondir") || (has("objects") && has("refs")));
                if is_git_dir {
                    self.add_git_dir(dir, None, suspect);
                }
                if !is_git_dir || dir.ends_with("modules") || dir.ends_with("worktrees") {
                    names.iter().for_each(|name| self.add(Target::Holder(dir.join(name)), suspect));
                }
            }
            _ => {}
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
                self.sweep.seize(&pointer, "would send git to another repository's config and hooks")
            }
            _ => {}
        }
        dir.to_owned()
    }

    fn config(&mut self, path: &Path, suspect: Suspect) {
        let (Some((kind, in_doubt)), Some(dir)) = (self.look(path, suspect), path.parent()) else { return };
        if kind == Kind::Dir || self.sweep.record.present(path).is_some() {
            return;
        }
        if !in_doubt && !self.changed(dir) {
            return;
        }
        let text = self.sweep.access.read(path, LARGEST_CONFIG).unwrap_or_default();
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

    fn hooks(&mut self, git_dir: &Path, suspect: Suspect) {
        const WHY: &str = "is a git hook that appeared or changed during the run";
        let dir = git_dir.join("hooks");
        let Some(status) = self.sweep.access.status(&dir) else { return };
        if self.sweep.record.kept_safe(&dir, &status) {
            return;
        }
        // Old files may have come along with a renamed directory.
        let suspect =
            if status.changed_since(self.sweep.record.since) { Suspect::Everything } else { suspect };
        if status.kind == Kind::Link && suspect == Suspect::Everything {
            return self.sweep.seize(&dir, WHY);
        }
        for name in self.sweep.access.names(&dir) {
            let hook = dir.join(name);
            match self.look(&hook, suspect) {
                _ if hook.extension().is_some_and(|extension| extension == "sample") => {}
                Some((_, true)) => self.sweep.seize(&hook, WHY),
                Some(_) if self.changed(git_dir) => _ = self.armed.insert(git_dir.to_owned()),
                _ => {}
            }
        }
    }

    /// Git writes through a link such as `COMMIT_EDITMSG`, to any file of the user's.
    fn contents(&mut self, dir: &Path) {
        let (record, access) = (self.sweep.record, self.sweep.access);
        if !self.searched.insert(dir.to_owned()) {
            return;
        }
        let mut skipped =
            ["objects", "modules", "worktrees", "lfs", "annex", "hooks"].map(|it| dir.join(it)).to_vec();
        // A bare repository may hold its worktrees.
        let worktrees = record.present.iter().map(|it| &it.path).chain([&record.workspace]);
        skipped.extend(worktrees.filter(|path| ***path != *dir).map(|path| path.0.clone()));
        for (path, status) in walk(access, dir, record.since, &skipped).files {
            if record.kept_safe(&path, &status) {
                continue;
            }
            if status.kind != Kind::File {
                // Git's own file monitor listens here.
                if !path.ends_with("fsmonitor--daemon.ipc") {
                    self.sweep.seize(&path, "is a link or special file in a git directory");
                }
            } else if path.extension().is_some_and(|extension| extension == "lock") {
                self.locks.push((path, status));
            } else if path.ends_with("git-rebase-todo") && self.has_exec_line(&path) {
                self.sweep.report(
                    &path,
                    Outcome::Left,
                    "has commands that `git rebase --continue` would run",
                );
            }
        }
    }

    fn has_exec_line(&self, todo: &Path) -> bool {
        let is_exec = |line: &[u8]| {
            matches!(line.trim_ascii_start().first(), Some(b'x'))
                || line.trim_ascii_start().starts_with(b"exec")
        };
        self.sweep
            .access
            .read(todo, LARGEST_CONFIG)
            .map_or(true, |text| text.split(|it| *it == b'\n').any(is_exec))
    }

    /// `git status` runs git in each repository that the index lists.
    fn gitlinks(&mut self, git_dir: &Path, common_dir: &Path, work_tree: &Path, suspect: Suspect) {
        let (record, access, path) = (self.sweep.record, self.sweep.access, git_dir.join("index"));
        if !matches!(self.look(&path, suspect), Some((_, true))) {
            return;
        }
        let hash = Hash::of_repository(access, common_dir);
        let Some(index) = Index::read(access, &path, hash) else {
            let below = self.dot_gits.range(work_tree..).take_while(|it| it.starts_with(work_tree));
            let trees: Vec<_> = below.filter_map(|it| it.parent()).filter(|it| *it != work_tree).collect();
            return trees.into_iter().for_each(|tree| self.newly_linked(tree));
        };
        let held = self.index_at_start.filter(|_| *work_tree == *record.workspace);
        let before = LazyCell::new(|| held.and_then(|held| held.read(hash)).unwrap_or_default());
        for link in index.iter().filter(|entry| entry.is_gitlink()).map(|entry| entry.relative_path()) {
            if !link.components().all(|part| matches!(part, Component::Normal(name) if name != ".git")) {
                return self
                    .sweep
                    .seize(&path, "lists a repository outside its work tree (`git reset` makes a new one)");
            }
            let tree = work_tree.join(link);
            let may_be_renamed = self.changed(&tree) && self.changed(&tree.join(".git"));
            if may_be_renamed || !before.get(link).is_some_and(|entry| entry.is_gitlink()) {
                self.newly_linked(&tree);
            }
        }
    }

    fn newly_linked(&mut self, tree: &Path) {
        let record = self.sweep.record;
        let is_known = record.repositories.iter().any(|known| known.work_tree.as_deref() == Some(tree));
        if is_known || self.sweep.access.status(&tree.join(".git")).is_none() {
            return;
        }
        self.add(Target::DotGit(tree.join(".git")), Suspect::Everything);
        for command in &record.relative_commands {
            if let Some(path) = self.sweep.standing_at(&tree.join(&**command)) {
                self.sweep
                    .seize(&path, "is what git's settings run, in a repository that the index now lists");
            }
        }
    }
}

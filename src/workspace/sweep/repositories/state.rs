//! What the check of git directories has seen, and has still to look at.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::paths::tidy;
use crate::policy::protect::layout::named_path;
use crate::workspace::files::walk::LONGEST_PATH;
use crate::workspace::files::{FileKind, FileStatus};
use crate::workspace::git::read::OpenIndex;
use crate::workspace::sweep::Sweep;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Suspect {
    WhatChanged,
    /// In a repository that `git status` reaches from the workspace, so also what its index lists.
    WhatChangedOrIsListed,
    Everything,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum GitPlace {
    DotGit(PathBuf),
    GitDir {
        path: PathBuf,
        work_tree: Option<PathBuf>,
    },
    /// Holds git directories: `worktrees`, `modules`, or a directory on the way down from it.
    Holder(PathBuf),
}

pub(super) struct RepositoryCheck<'s, 'a> {
    pub sweep: &'s mut Sweep<'a>,
    pub dot_gits: BTreeSet<&'s Path>,
    pub index_at_start: Option<&'s OpenIndex>,
    pub pending: Vec<(GitPlace, Suspect)>,
    pub seen: BTreeSet<(GitPlace, Suspect)>,
    /// Git directories whose contents were examined, and whether all of them were suspect.
    pub searched: BTreeSet<(PathBuf, bool)>,
    /// Nested repositories that changed, and whose older settings or hooks run commands.
    pub armed: BTreeSet<PathBuf>,
}

impl RepositoryCheck<'_, '_> {
    pub fn add(&mut self, target: GitPlace, suspect: Suspect) {
        if self.seen.insert((target.clone(), suspect)) {
            self.pending.push((target, suspect));
        }
    }

    pub fn add_git_dir(&mut self, path: &Path, work_tree: Option<&Path>, suspect: Suspect) {
        let is_known = self.sweep.record.known(path).is_some();
        let suspect = if is_known { Suspect::WhatChangedOrIsListed } else { suspect };
        self.add(
            GitPlace::GitDir { path: path.to_owned(), work_tree: work_tree.map(Path::to_owned) },
            suspect,
        );
    }

    pub fn changed(&self, path: &Path) -> bool {
        self.sweep.opener.status(path).is_some_and(|status| status.changed_since(self.sweep.record.since))
    }

    /// What is at a path, and whether it may be the box's doing.
    pub fn look(&self, path: &Path, suspect: Suspect) -> Option<(FileKind, bool)> {
        let (record, status) = (self.sweep.record, self.sweep.opener.status(path)?);
        let in_doubt = suspect == Suspect::Everything || status.changed_since(record.since);
        Some((status.kind, in_doubt && !record.kept_safe(path, &status)))
    }

    /// Where a pointer leads. With a link on the way it might lead git elsewhere, so then nowhere.
    pub fn destination(&self, base: &Path, pointer: &Path, prefix: &[u8]) -> Option<PathBuf> {
        let text = self.sweep.opener.read(pointer, LONGEST_PATH as u64).ok()?;
        let path = base.join(named_path(text.strip_prefix(prefix)?));
        self.sweep.opener.status(&path).filter(FileStatus::is_dir).map(|_| tidy(&path))
    }

    pub fn is_swept(&self, path: &Path) -> bool {
        let record = self.sweep.record;
        path.starts_with(&*record.workspace)
            || record.repositories.iter().any(|it| path.starts_with(&*it.common_dir))
    }
}

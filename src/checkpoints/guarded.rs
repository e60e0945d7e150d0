//! The paths that a program on the host acts on.
//!
//! A checkpoint in the middle of a run holds whatever the box had put there, before any sweep. `undo`
//! writes with the user's authority, so it must not bring that back.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::reach::Reach;
use super::timeline::Timeline;

pub struct Guarded<'a> {
    reach: &'a Reach,
    /// In lower case, as some file systems compare them.
    protected: Vec<Vec<OsString>>,
    /// Directories of other names than `.git` that git took, or would take, for its own.
    bare_repositories: BTreeSet<PathBuf>,
}

impl<'a> Guarded<'a> {
    pub fn of(timeline: &'a Timeline, is_present: impl Fn(&Path) -> bool) -> Self {
        let changed: BTreeSet<_> = timeline.changes().filter_map(|change| change.subject.path()).collect();
        let ever_has =
            |dir: &Path, name: &str| changed.contains(&*dir.join(name)) || is_present(&dir.join(name));
        let dirs: BTreeSet<_> = changed.iter().flat_map(|path| path.ancestors().skip(1)).collect();
        let is_bare = |dir: &&Path| {
            ever_has(dir, "HEAD")
                && (ever_has(dir, "commondir") || ever_has(dir, "objects") && ever_has(dir, "refs"))
        };
        Self {
            reach: &timeline.header.reach,
            protected: timeline.header.protected.iter().map(|path| lowered(path)).collect(),
            bare_repositories: dirs.into_iter().filter(is_bare).map(Path::to_owned).collect(),
        }
    }

    /// The outermost git directory that the path is, or lies in. Half of one is of no use.
    pub fn git_dir_around<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        let is_git_dir = |dir: &&Path| {
            dir.file_name().is_some_and(|name| name.eq_ignore_ascii_case(".git"))
                || self.bare_repositories.contains(*dir)
        };
        path.ancestors().filter(is_git_dir).last()
    }

    /// A protected name counts in any directory, since tools look in the one that they start in. So
    /// does a link on the way to it.
    pub fn has(&self, path: &Path, is_link: bool) -> bool {
        let names = lowered(self.reach.within_data(path));
        let starts_at = |protected: &[OsString], start: usize| {
            names[start..].starts_with(protected) || (is_link && protected.starts_with(&names[start..]))
        };
        self.git_dir_around(path).is_some()
            || self
                .protected
                .iter()
                .any(|protected| (0..names.len()).any(|start| starts_at(protected, start)))
    }
}

fn lowered(path: &Path) -> Vec<OsString> {
    path.iter().map(|name| name.to_ascii_lowercase()).collect()
}

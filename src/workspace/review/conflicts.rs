//! Compares a pending change with what the host has now.

use std::path::Path;

use super::store::{PendingChange, Review};
use crate::git::index::Index;
use crate::workspace::files::transfer::same_content;
use crate::workspace::files::{FileStatus, Opener};
use crate::workspace::git::read;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Readiness {
    Ready,
    Done,
    Conflict,
}

impl Review {
    pub(super) fn readiness(&self, opener: &Opener, change: &PendingChange) -> Readiness {
        let now = opener.status(&change.path);
        let is_done = match (now, change.after) {
            (None, after) => after.is_none(),
            // What stands there now is the second half of a change of type.
            (Some(now), None) => now.is_dir() != change.is_dir() && self.changes_type(&change.path),
            (Some(now), Some(after)) if after.is_dir() => {
                now.is_dir() && (change.before.is_none() || now.mode == after.mode)
            }
            (Some(now), Some(after)) => {
                now.mode == after.mode & 0o777 && self.holds_the_same(opener, &change.path, change)
            }
        };
        let is_untouched = match (now, change.before) {
            (Some(now), Some(before)) => is_unchanged(&now, &before, change.after.is_none()),
            (None, None) => true,
            // The first half of a change of type is still to come.
            (Some(now), None) => now.is_dir() != change.is_dir() && self.changes_type(&change.path),
            (None, Some(_)) => false,
        };
        match (is_done, is_untouched && !change.raced) {
            (true, _) => Readiness::Done,
            (_, true) => Readiness::Ready,
            _ => self.git_file_readiness(opener, change),
        }
    }

    /// Whether the host's file at a path holds what a change would write.
    pub(super) fn holds_the_same(&self, opener: &Opener, path: &Path, change: &PendingChange) -> bool {
        let theirs = || opener.place(&self.content(change.layer, &change.path));
        opener.place(path).is_ok_and(|ours| theirs().is_ok_and(|theirs| same_content(&ours, &theirs)))
    }

    /// Whether the list has both a removal and an addition at this path.
    pub(super) fn changes_type(&self, path: &Path) -> bool {
        let first = self.changes.partition_point(|other| *other.path < *path);
        self.changes.get(first + 1).is_some_and(|second| *second.path == *path)
    }

    pub(super) fn is_git_object(&self, change: &PendingChange) -> bool {
        self.git_state_of(&change.path).is_some_and(|dir| {
            change.path.strip_prefix(dir).is_ok_and(|inside| {
                inside.starts_with("objects")
                    || (inside.starts_with("modules") && inside.iter().any(|it| it == "objects"))
            })
        })
    }

    /// Merely looking at a repository, or fetching, rewrites some of its files.
    fn git_file_readiness(&self, opener: &Opener, change: &PendingChange) -> Readiness {
        let Some(git_dir) = self.git_state_of(&change.path) else { return Readiness::Conflict };
        let is_scratch =
            ["FETCH_HEAD", "ORIG_HEAD", "COMMIT_EDITMSG"].iter().any(|name| change.path.ends_with(name));
        if is_scratch || self.is_git_object(change) {
            return Readiness::Done;
        }
        let index_at = |path: &Path| read::index(opener, path, read::hash(opener, git_dir));
        let Some(ours) = self.is_own_index(&change.path).then(|| index_at(&change.path)).flatten() else {
            return Readiness::Conflict;
        };
        let matches = |other: Option<Index>| other.is_some_and(|other| other.stages_same_as(&ours));
        if matches(self.index_at_start(opener)) {
            Readiness::Ready
        } else if matches(index_at(&self.content(change.layer, &change.path))) {
            Readiness::Done
        } else {
            Readiness::Conflict
        }
    }
}

fn is_unchanged(now: &FileStatus, before: &FileStatus, is_removal: bool) -> bool {
    if before.is_dir() {
        // Removing a directory fails by itself if the host has put something in it.
        return now.is_dir() && (is_removal || now.mode & !0o700 == before.mode & !0o700);
    }
    // Replacing one name of a file, or opening it up for reading, moves only its change time.
    let has_own_time = before.links == 1 && before.mode & 0o400 != 0;
    now.is_same_file(before)
        && (now.mode, now.size, now.modified) == (before.mode, before.size, before.modified)
        && (now.changed == before.changed || !has_own_time)
}

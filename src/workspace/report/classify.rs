//! Tells additions, modifications and deletions apart, from a walk and what little is known of before.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::baseline::Baseline;
use super::change::{ChangeKind, FileChange};
use crate::workspace::files::walk::{ChangedDir, Walk, walk};
use crate::workspace::files::{FileStatus, Opener, Time};

struct Before<'a> {
    baseline: &'a Baseline,
    since: Time,
    /// For each directory asked about: its known names, and whether those are all.
    names: HashMap<&'a OsStr, (HashSet<&'a OsStr>, bool)>,
}

impl<'a> Before<'a> {
    /// Whether the name was in its directory, if that is known.
    fn knows(&mut self, path: &'a Path) -> Option<bool> {
        let (dir, name) = path.parent().zip(path.file_name())?;
        let (names, are_all) = self.names.entry(dir.as_os_str()).or_insert_with(|| {
            (self.baseline.names_in(dir).into_iter().collect(), self.baseline.listing(dir).is_some())
        });
        let is_known = names.contains(name);
        (is_known || *are_all).then_some(is_known)
    }

    fn was_born_before(&self, status: &FileStatus) -> bool {
        status.born.is_none_or(|born| !born.is_since(self.since))
    }

    fn existed(&mut self, path: &'a Path, status: &FileStatus) -> bool {
        self.knows(path).unwrap_or_else(|| self.was_born_before(status))
    }
}

pub fn classify(
    opener: &Opener,
    root: &Path,
    found: &Walk,
    baseline: &Baseline,
    since: Time,
) -> Vec<FileChange> {
    let mut before = Before { baseline, since, names: HashMap::new() };
    let mut changes = Vec::new();
    let mut dirs: Vec<_> = found.dirs.iter().collect();
    dirs.sort_unstable_by_key(|dir| dir.path.as_os_str());
    let changed = found.files.iter().map(|(path, _)| path).chain(found.dirs.iter().map(|dir| &dir.path));
    let explained: HashSet<_> = changed.filter_map(|path| Some(path.parent()?.as_os_str())).collect();

    // Everything below a new directory is new, however old the files that were moved there.
    let mut new_dirs = HashSet::new();
    let mut moved = Vec::new();
    for dir in dirs {
        let in_new_dir = dir.path.parent().is_some_and(|parent| new_dirs.contains(parent.as_os_str()));
        let is_old = before.was_born_before(&dir.status);
        let is_displaced = is_old
            && dir.path != root
            && !explained.contains(dir.path.as_os_str())
            && !dir.status.modified.is_since(since)
            && baseline.index().is_some();
        let existed =
            dir.path == root || (!in_new_dir && before.knows(&dir.path).unwrap_or(is_old && !is_displaced));
        if !existed {
            new_dirs.insert(dir.path.as_os_str());
            if is_old {
                moved.push(dir.path.as_path());
            } else if dir.names.is_empty() {
                changes.push(FileChange::new(&dir.path, ChangeKind::Added, Some(dir.status)));
            }
        } else if !note_deletions(dir, baseline, &mut changes)
            && dir.status.modified.is_since(since)
            && baseline.listing(&dir.path).is_none()
            && !explained.contains(dir.path.as_os_str())
        {
            // Only its time shows that something was removed from it.
            changes.push(FileChange::new(&dir.path, ChangeKind::Modified, Some(dir.status)));
        }
    }
    for (path, status) in &found.files {
        let in_new_dir = path.parent().is_some_and(|parent| new_dirs.contains(parent.as_os_str()));
        let kind = if !in_new_dir && before.existed(path, status) {
            ChangeKind::Modified
        } else {
            ChangeKind::Added
        };
        changes.push(FileChange::new(path, kind, Some(*status)));
    }
    let moved_set: HashSet<_> = moved.iter().copied().collect();
    for dir in moved.iter().filter(|dir| !dir.ancestors().skip(1).any(|outer| moved_set.contains(outer))) {
        let carried = walk(opener, dir, Time::MIN, &[]).files;
        let carried = carried.iter().filter(|(_, status)| !status.changed_since(since));
        changes.extend(carried.map(|(path, status)| FileChange::new(path, ChangeKind::Added, Some(*status))));
    }
    changes
}

/// Returns whether there were any.
fn note_deletions(dir: &ChangedDir, baseline: &Baseline, changes: &mut Vec<FileChange>) -> bool {
    let is_gone =
        |name: &&OsStr| dir.names.binary_search_by(|present| present.as_os_str().cmp(name)).is_err();
    let gone = baseline.names_in(&dir.path).into_iter().filter(is_gone);
    let mut gone: Vec<PathBuf> = gone.map(|name| dir.path.join(name)).collect();
    let any = !gone.is_empty();
    while let Some(path) = gone.pop() {
        let inside = baseline.names_in(&path);
        if inside.is_empty() {
            changes.push(FileChange::new(&path, ChangeKind::Deleted, None));
        }
        gone.extend(inside.into_iter().map(|name| path.join(name)));
    }
    any
}

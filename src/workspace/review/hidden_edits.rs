//! The host's edits in a held directory that the box never saw: its own version hid them, or it had the
//! old file open, which keeps an overlay from looking again.
//!
//! At the end only times are left to tell that, and they mislead once the box has written the file
//! after the edit. So each such edit is noted while the run lasts.

use std::collections::BTreeSet;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, OFlags};

use super::store::{store, upper};
use crate::fd::open_exact;
use crate::stored::{self, StoredPath};
use crate::within::is_within;
use crate::workspace::files::{FileStatus, Opener, Time};
use crate::workspace::report::notable;
use crate::workspace::sweep::record::StartRecord;

/// In one held directory at each look, and of the awaited changes.
const MAX_ENTRIES: usize = 4096;

#[derive(Default)]
pub struct HiddenEdits {
    hidden: BTreeSet<StoredPath>,
    /// What the host has changed, until the box is seen to have the same.
    awaited: BTreeSet<PathBuf>,
}

fn file(run_dir: &Path) -> PathBuf {
    store(run_dir).join("hidden-edits.json")
}

/// For a path in a held directory, where the box's own version would be.
pub fn own_place(record: &StartRecord, run_dir: &Path, path: &Path) -> Option<PathBuf> {
    let layer = record.held.iter().position(|dir| is_within(path, dir) && path != &**dir)?;
    Some(upper(run_dir, layer).join(path.strip_prefix(&*record.held[layer]).ok()?))
}

/// The time from which the box's own version of a file has hidden the host's.
pub(super) fn hidden_since(own: &FileStatus, start: Time) -> Time {
    own.born.unwrap_or(start).max(start)
}

impl HiddenEdits {
    pub(super) fn load(run_dir: &Path) -> Self {
        Self { hidden: stored::load(&file(run_dir)).unwrap_or_default(), ..Self::default() }
    }

    pub(super) fn has(&self, path: &Path) -> bool {
        self.hidden.contains(&(&path).into())
    }

    /// Notes the files that the host may have replaced in one of its directories.
    pub fn note_directory(&mut self, opener: &Opener, dir: &Path, since: Time) {
        if !opener.status(dir).is_some_and(|status| status.changed_since(since)) {
            return;
        }
        let paths = opener.names(dir).into_iter().take(MAX_ENTRIES).map(|name| dir.join(name));
        let changed = paths.filter(|path| opener.status(path).is_some_and(|it| it.changed_since(since)));
        let room = MAX_ENTRIES - self.awaited.len();
        self.awaited.extend(changed.take(room));
    }

    /// Call it once the overlays are refreshed. `root` is the box's.
    pub fn find_stale(
        &mut self,
        record: &StartRecord,
        opener: &Opener,
        run_dir: &Path,
        root: BorrowedFd<'_>,
    ) {
        if self.awaited.is_empty() {
            return;
        }
        let before = self.hidden.clone();
        self.awaited.retain(|path| {
            let shown = open_exact(root, path, OFlags::PATH).ok().and_then(|file| FileStatus::of(file).ok());
            let has_own = own_place(record, run_dir, path).is_none_or(|own| own.symlink_metadata().is_ok());
            let host = opener.status(path).filter(|host| !host.is_dir() && !has_own);
            let Some((host, shown)) = host.zip(shown) else { return false };
            if (host.size, host.changed) == (shown.size, shown.changed) {
                self.hidden.remove(&(&path).into());
                return false;
            }
            self.hidden.insert((&path).into());
            true
        });
        if self.hidden != before {
            self.save(run_dir);
        }
    }

    /// Call it before the overlays are refreshed.
    pub fn find_covered(&mut self, record: &StartRecord, opener: &Opener, run_dir: &Path) {
        let known = self.hidden.len();
        for (layer, held) in record.held.iter().enumerate() {
            let upper = upper(run_dir, layer);
            let entries = walkdir::WalkDir::new(&upper).min_depth(1).into_iter();
            let entries = entries.filter_entry(|entry| !notable::is_generated(entry.file_name()));
            for entry in entries.flatten().take(MAX_ENTRIES).filter(|entry| !entry.file_type().is_dir()) {
                let Ok(path) = entry.path().strip_prefix(&upper).map(|below| held.join(below)) else {
                    continue;
                };
                let sides = FileStatus::at(CWD, entry.path()).ok().zip(opener.status(&path));
                if sides.is_some_and(|(own, host)| host.changed_since(hidden_since(&own, record.since))) {
                    self.hidden.insert((&path).into());
                }
            }
        }
        if self.hidden.len() > known {
            self.save(run_dir);
        }
    }

    fn save(&self, run_dir: &Path) {
        // On a full disk the box can't write its file either.
        let _ = stored::save(&file(run_dir), &self.hidden);
    }
}

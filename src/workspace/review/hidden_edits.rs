//! The host's edits in a held directory that the box never saw, since its own version hid them.
//!
//! At the end only times are left to tell that, and they mislead once the box has replaced its file
//! again, as `sed -i` does. So each such edit is noted while the run lasts.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use rustix::fs::CWD;

use super::store::{store, upper};
use crate::stored::{self, StoredPath};
use crate::workspace::files::{FileStatus, Opener, Time};
use crate::workspace::report::notable;
use crate::workspace::sweep::record::StartRecord;

/// In one held directory, at each look.
const MAX_ENTRIES: usize = 4096;

#[derive(Default)]
pub struct HiddenEdits(BTreeSet<StoredPath>);

fn file(run_dir: &Path) -> PathBuf {
    store(run_dir).join("hidden-edits.json")
}

/// The time from which the box's own version of a file has hidden the host's.
pub(super) fn hidden_since(own: &FileStatus, start: Time) -> Time {
    own.born.unwrap_or(start).max(start)
}

impl HiddenEdits {
    pub(super) fn load(run_dir: &Path) -> Self {
        Self(stored::load(&file(run_dir)).unwrap_or_default())
    }

    pub(super) fn has(&self, path: &Path) -> bool {
        self.0.contains(&(&path).into())
    }

    pub fn look(&mut self, record: &StartRecord, opener: &Opener, run_dir: &Path) {
        let known = self.0.len();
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
                    self.0.insert((&path).into());
                }
            }
        }
        if self.0.len() > known {
            // On a full disk the box can't replace its file either.
            let _ = stored::save(&file(run_dir), &self.0);
        }
    }
}

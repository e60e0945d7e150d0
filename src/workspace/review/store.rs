//! A run's pending changes, and the files that keep them.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::stored::{self, StoredPath};
use crate::text::printable_path;
use crate::workspace::files::transfer::remove_tree;
use crate::workspace::files::{Anchor, FileStatus, Opener};
use crate::workspace::report::ChangeKind;
use crate::workspace::sweep::Quarantined;
use crate::workspace::sweep::record::StartRecord;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct ReviewRecord {
    /// Layer N lies over `overlaid[N]`.
    pub start: StartRecord,
    /// Applied only by name.
    pub protected: Vec<StoredPath>,
    /// Whether the run had no `--review`, so that all its pending changes are to protected paths.
    #[serde(default)]
    pub is_held_only: bool,
    /// Files in quarantine that the box went on to replace or remove in a held directory.
    #[serde(default)]
    pub superseded: Vec<StoredPath>,
}

impl ReviewRecord {
    pub fn held_only(mut start: StartRecord) -> Self {
        start.overlaid.clone_from(&start.held);
        Self { protected: start.named_only.clone(), start, is_held_only: true, superseded: Vec::new() }
    }
}

/// One step of applying. A file that became a directory, or the reverse, takes two.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct PendingChange {
    pub layer: usize,
    /// On the host.
    pub path: StoredPath,
    pub before: Option<FileStatus>,
    pub after: Option<FileStatus>,
    /// Whether the host changed this path while the box ran.
    pub raced: bool,
}

impl PendingChange {
    pub fn kind(&self) -> ChangeKind {
        match (self.before, self.after) {
            (None, _) => ChangeKind::Added,
            (_, None) => ChangeKind::Deleted,
            _ => ChangeKind::Modified,
        }
    }

    pub fn is_dir(&self) -> bool {
        self.after.or(self.before).is_some_and(|status| status.is_dir())
    }
}

pub struct Review {
    pub run_id: String,
    pub(super) run_dir: PathBuf,
    pub(super) setting: ReviewRecord,
    /// `None` if the workspace is gone.
    pub(super) anchor: Option<Anchor>,
    /// The layers that follow the overlays.
    pub(super) quarantined: Vec<Quarantined>,
    /// Sorted by path.
    pub(super) changes: Vec<PendingChange>,
    /// What waits in the box's copies of git's directories, as lines.
    pub(super) in_git: Vec<String>,
    pub(super) _lock: Option<File>,
}

pub(super) fn setting_file(run_dir: &Path) -> PathBuf {
    run_dir.join("review.json")
}

pub(super) fn changes_file(run_dir: &Path) -> PathBuf {
    store(run_dir).join("changes.json")
}

pub fn store(run_dir: &Path) -> PathBuf {
    run_dir.join("review")
}

pub fn upper(run_dir: &Path, layer: usize) -> PathBuf {
    store(run_dir).join(format!("{layer}/upper"))
}

/// Whether any of a run's overlays has something in it.
pub fn is_pending(run_dir: &Path) -> bool {
    let layers = std::fs::read_dir(store(run_dir)).into_iter().flatten().flatten();
    let uppers = layers.map(|layer| layer.path().join("upper")).filter(|upper| upper.exists());
    // One that can't be read has at least had its mode changed.
    uppers.map(std::fs::read_dir).any(|entries| entries.map_or(true, |mut it| it.next().is_some()))
}

pub(super) fn remove_store(run_dir: &Path) -> Result<()> {
    let (store, trash) = (store(run_dir), run_dir.join("settled"));
    // Most runs have no held directory.
    if std::fs::remove_dir(&store).is_ok() {
        return Ok(());
    }
    // Half an overlay would read as other changes, so it goes in one step.
    let rename = || if store.exists() { std::fs::rename(&store, &trash) } else { Ok(()) };
    let removed = remove_tree(&trash).and_then(|()| rename()).and_then(|()| remove_tree(&trash));
    removed.with_context(|| format!("cannot remove {}", printable_path(&store)))
}

impl Review {
    pub fn workspace(&self) -> &Path {
        &self.setting.start.workspace
    }

    pub fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.in_git.is_empty()
    }

    pub(super) fn opener(&self) -> Opener {
        self.anchor.as_ref().map_or_else(Opener::default, Opener::anchored)
    }

    pub(super) fn show(&self, path: &Path) -> String {
        self.setting.start.show(path)
    }

    pub(super) fn quarantined_entry(&self, change: &PendingChange) -> Option<&Quarantined> {
        self.quarantined.get(change.layer.checked_sub(self.setting.start.overlaid.len())?)
    }

    /// Where the box's version of a path is.
    pub(super) fn content(&self, layer: usize, path: &Path) -> PathBuf {
        let overlaid = &self.setting.start.overlaid;
        let (lower, kept) = match layer.checked_sub(overlaid.len()).and_then(|it| self.quarantined.get(it)) {
            Some(entry) => (Some(entry.path.as_path()), entry.kept.clone()),
            None => (overlaid.get(layer).map(|lower| &**lower), upper(&self.run_dir, layer)),
        };
        let relative = lower.and_then(|lower| path.strip_prefix(lower).ok()).unwrap_or(Path::new(""));
        kept.iter().chain(relative).collect()
    }

    /// Fixes the list, if it was only just read from the overlays.
    pub(super) fn ensure_saved(&self) -> Result<()> {
        if changes_file(&self.run_dir).exists() { Ok(()) } else { self.save() }
    }

    /// The changes in quarantine need no list: a file leaves it when it is applied.
    pub(super) fn save(&self) -> Result<()> {
        let overlaid: Vec<_> =
            self.changes.iter().filter(|it| self.quarantined_entry(it).is_none()).collect();
        if overlaid.is_empty() {
            return remove_store(&self.run_dir);
        }
        stored::save(&changes_file(&self.run_dir), &overlaid)
    }
}

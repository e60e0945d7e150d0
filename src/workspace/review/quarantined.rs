//! Reads a run's quarantine as more pending changes.

use std::collections::HashSet;
use std::path::PathBuf;

use super::store::{PendingChange, Review};
use crate::workspace::files::transfer::same_content;
use crate::workspace::files::walk::LONGEST_PATH;
use crate::workspace::files::{FileKind, FileStatus, Opener};

impl Review {
    /// Each file, link and directory in quarantine, parents first: its layer, its path and its status.
    fn quarantined_files(&self, opener: &Opener) -> Vec<(usize, PathBuf, FileStatus)> {
        let mut files = Vec::new();
        for (layer, entry) in (self.setting.start.overlaid.len()..).zip(&self.quarantined) {
            let mut pending = vec![entry.path.clone()];
            while let Some(path) = pending.pop() {
                let kept = self.content(layer, &path);
                let Some(status) = opener.status(&kept).filter(|it| it.kind != FileKind::Special) else {
                    continue;
                };
                if status.is_dir() && path.as_os_str().len() <= LONGEST_PATH {
                    pending.extend(opener.names(&kept).into_iter().map(|name| path.join(name)));
                }
                files.push((layer, path, status));
            }
        }
        files
    }

    /// A directory that appears is held after a moment. What was written before that went to
    /// quarantine, and what the box did to it afterwards is in the overlay.
    pub(super) fn note_superseded(&mut self) {
        let (opener, overlaid) = (self.opener(), &self.setting.start.overlaid);
        let mut superseded = Vec::new();
        for (layer, path, status) in self.quarantined_files(&opener) {
            let Some(overlay) = overlaid.iter().position(|dir| path.starts_with(&**dir)) else { continue };
            let later = opener.status(&self.content(overlay, &path));
            if !status.is_dir() && later.is_some_and(|it| it.born.unwrap_or(it.changed) >= status.modified) {
                superseded.push((&self.content(layer, &path)).into());
            }
        }
        self.setting.superseded.append(&mut superseded);
    }

    /// A path can be pending only once, so an overlay's version or a later one hides the others.
    pub(super) fn add_quarantined(&mut self) {
        if self.quarantined.is_empty() {
            return;
        }
        let opener = self.opener();
        let mut taken: HashSet<_> = self.changes.iter().map(|change| change.path.0.clone()).collect();
        for (layer, path, after) in self.quarantined_files(&opener) {
            let kept = self.content(layer, &path);
            let is_on_host = opener.status(&path).is_some_and(|now| match after.is_dir() {
                true => now.is_dir(),
                false => opener
                    .place(&path)
                    .is_ok_and(|ours| opener.place(&kept).is_ok_and(|theirs| same_content(&ours, &theirs))),
            });
            if is_on_host
                || self.setting.superseded.iter().any(|it| **it == kept)
                || !taken.insert(path.clone())
            {
                continue;
            }
            let mut change =
                PendingChange { layer, path: (&path).into(), before: None, after: Some(after), raced: false };
            change.before = self.quarantined_entry(&change).and_then(|entry| entry.substitute);
            self.changes.push(change);
        }
        self.changes.sort_by(|a, b| a.path.cmp(&b.path));
    }

    /// Takes out of quarantine the files that are now on the host, and the directories that this empties.
    pub(super) fn release(&self, applied: &[&PendingChange], is_all: bool) {
        let opener = self.opener();
        let moved =
            applied.iter().filter(|change| self.quarantined_entry(change).is_some() && !change.is_dir());
        let superseded = self.setting.superseded.iter().filter(|_| is_all).map(|kept| kept.0.clone());
        for kept in moved.map(|change| self.content(change.layer, &change.path)).chain(superseded) {
            let _ = opener.writable_place(&kept).and_then(|place| place.unlink());
        }
        for (layer, path, status) in self.quarantined_files(&opener).into_iter().rev() {
            if status.is_dir() && opener.status(&path).is_some_and(|now| now.is_dir()) {
                let _ =
                    opener.writable_place(&self.content(layer, &path)).and_then(|place| place.remove_dir());
            }
        }
    }
}

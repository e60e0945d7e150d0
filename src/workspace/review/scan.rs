//! Reads an overlay's upper directory as a list of changes to the host's files.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::hidden_edits::{HiddenEdits, hidden_since};
use super::store::{PendingChange, Review, upper};
use crate::git::index::Index;
use crate::text::printable_path;
use crate::workspace::files::transfer::same_content;
use crate::workspace::files::walk::LONGEST_PATH;
use crate::workspace::files::{FileKind, FileStatus, Opener, Place, Time, names};
use crate::workspace::git::read;
use crate::workspace::report::{Baseline, notable};

struct Scan<'a> {
    review: &'a Review,
    baseline: &'a Baseline,
    index_at_start: Option<Index>,
    hidden_edits: HiddenEdits,
    opener: Opener,
    since: Time,
    layer: usize,
    pending: Vec<Directory>,
    changes: Vec<PendingChange>,
}

/// A directory to read.
struct Directory {
    /// On the host.
    path: PathBuf,
    /// Whether the box replaced it whole, and so hid the host's entries.
    is_opaque: bool,
    /// Whether the host put it here during the run, so that the box may never have seen its old files.
    is_moved_in: bool,
}

pub fn changes(review: &Review, baseline: &Baseline) -> Result<Vec<PendingChange>> {
    let opener = review.opener();
    let mut scan = Scan {
        review,
        baseline,
        index_at_start: review.index_at_start(&opener),
        hidden_edits: HiddenEdits::load(&review.run_dir),
        opener,
        since: review.setting.start.since,
        layer: 0,
        pending: Vec::new(),
        changes: Vec::new(),
    };
    for (layer, lower) in review.setting.start.overlaid.iter().enumerate() {
        scan.layer = layer;
        scan.start_layer(lower);
        while let Some(dir) = scan.pending.pop() {
            scan.directory(dir).with_context(|| {
                let kept = printable_path(&upper(&review.run_dir, layer));
                format!("cannot read the changes of run {}, which are in {kept}", review.run_id)
            })?;
        }
    }
    let mut changes = std::mem::take(&mut scan.changes);
    changes.retain(|change| !scan.is_noise(change));
    drop_idle_git_dirs(review, &mut changes);
    if review.setting.is_held_only {
        drop_empty_dirs(&mut changes);
    }
    changes.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(changes)
}

/// Tools make empty directories among their settings as they start, which are nothing to apply.
fn drop_empty_dirs(changes: &mut Vec<PendingChange>) {
    let others = changes.iter().filter(|change| !(change.is_dir() && change.before.is_none()));
    let needed: HashSet<_> = others.flat_map(|change| change.path.ancestors()).map(Path::to_owned).collect();
    changes.retain(|change| needed.contains(&*change.path));
}

/// Whether a directory of the overlay began as the host's.
fn was_copied_up(place: &Place) -> bool {
    let no_value: &mut [u8] = &mut [];
    place
        .child("")
        .is_ok_and(|inside| rustix::fs::fgetxattr(&inside.dir, "user.overlay.origin", no_value).is_ok())
}

/// Git makes empty directories in passing, which are no reason for a review.
fn drop_idle_git_dirs(review: &Review, changes: &mut Vec<PendingChange>) {
    let in_git_dir = |change: &PendingChange| review.git_state_of(&change.path).is_some();
    if changes.iter().filter(|change| in_git_dir(change)).all(PendingChange::is_dir) {
        changes
            .retain(|change| !in_git_dir(change) || change.after.is_none() || change.path.ends_with(".git"));
    }
}

impl Scan<'_> {
    fn start_layer(&mut self, lower: &Path) {
        let Some(after) = self.opener.status(&self.review.content(self.layer, lower)) else { return };
        // A held directory may have gone to quarantine, or been removed by the host.
        if !self.opener.status(lower).is_some_and(|now| now.is_dir()) {
            let path = (&lower).into();
            self.changes.push(PendingChange {
                layer: self.layer,
                path,
                before: None,
                after: Some(after),
                raced: false,
            });
        }
        self.pending.push(Directory { path: lower.to_owned(), is_opaque: false, is_moved_in: false });
    }

    fn directory(
        &mut self,
        Directory { path: dir, is_opaque: in_opaque, is_moved_in }: Directory,
    ) -> Result<()> {
        let (dir, is_held) = (dir.as_path(), self.review.setting.is_held_only);
        ensure!(dir.as_os_str().len() <= LONGEST_PATH, "a directory is nested too deeply");
        let mut theirs = Place {
            dir: self.opener.open_dir(&self.review.content(self.layer, dir))?,
            name: OsString::new(),
        };
        let mut ours = self.opener.open_dir(dir).ok().map(|dir| Place { dir, name: OsString::new() });
        let mut mark = [0];
        let is_opaque = in_opaque
            || (rustix::fs::fgetxattr(&theirs.dir, "user.overlay.opaque", &mut mark).is_ok()
                && mark == *b"y");
        let present = names(&theirs.dir)?;
        if is_opaque {
            let kept: HashSet<_> = present.iter().collect();
            for name in self.opener.names(dir).iter().filter(|name| !kept.contains(name)) {
                self.remove(dir.join(name), is_moved_in);
            }
        }
        let vanished = self.names_the_host_may_have_removed(dir);
        for name in present {
            let path = dir.join(&name);
            ours.iter_mut().for_each(|ours| ours.name.clone_from(&name));
            theirs.name = name;
            let is_mount_point = self.review.setting.start.mount_points.iter().any(|it| **it == path);
            if is_held && (is_mount_point || notable::is_regenerated(&path)) {
                continue;
            }
            // A deletion is a device in the upper directory. FIFOs and sockets aren't carried over.
            let Some(after) = theirs.status().filter(|status| status.kind != FileKind::Special) else {
                self.remove(path, is_moved_in);
                continue;
            };
            let mut before = ours.as_ref().and_then(Place::status);
            let mut raced = match before {
                // A held directory shows the host's edits, so the box built on those made before its own.
                Some(before) if is_held => {
                    self.raced(&before, hidden_since(&after, self.since)) || self.hidden_edits.has(&path)
                }
                Some(before) => self.raced(&before, self.since) || (is_moved_in && !before.is_dir()),
                None if is_held => false,
                None if after.is_dir() => !is_opaque && was_copied_up(&theirs),
                None => vanished.contains(&theirs.name),
            };
            if before.is_some_and(|before| before.is_dir() != after.is_dir()) {
                self.remove(path.clone(), is_moved_in);
                (before, raced) = (None, false);
            }
            if after.is_dir() {
                let is_moved_in =
                    is_moved_in || before.is_some_and(|it| self.is_moved_in(&path, &it) == Some(true));
                self.pending.push(Directory { path: path.clone(), is_opaque, is_moved_in });
            }
            let is_same = before.zip(ours.as_ref()).is_some_and(|(before, ours)| {
                before.mode == after.mode && (after.is_dir() || same_content(ours, &theirs))
            });
            if !is_same {
                self.changes.push(PendingChange {
                    layer: self.layer,
                    path: (&path).into(),
                    before,
                    after: Some(after),
                    raced,
                });
            }
        }
        Ok(())
    }

    /// Without these, an edit of a file that the host deleted meanwhile would read as an addition.
    fn names_the_host_may_have_removed(&self, dir: &Path) -> HashSet<OsString> {
        let nearest = dir.ancestors().find_map(|dir| self.opener.status(dir));
        if !nearest.is_some_and(|status| status.modified.is_since(self.since)) {
            return HashSet::new();
        }
        let tracked =
            || Some(self.index_at_start.as_ref()?.names_in(dir.strip_prefix(self.review.workspace()).ok()?));
        let names = self.baseline.listing(dir).map(Iterator::collect).or_else(tracked);
        names.into_iter().flatten().map(ToOwned::to_owned).collect()
    }

    /// A directory whose entries changed still has the mode that the box saw.
    fn raced(&self, host: &FileStatus, since: Time) -> bool {
        host.changed_since(since) && !(host.is_dir() && host.changed == host.modified)
    }

    /// Whether the host renamed a directory to this path during the run, if that can be told. A rename
    /// shows on the directory and on its parent, but not on the files in it.
    fn is_moved_in(&self, path: &Path, status: &FileStatus) -> Option<bool> {
        let parent = path.parent().and_then(|parent| self.opener.status(parent));
        if !status.changed_since(self.since) || !parent.is_some_and(|it| it.modified.is_since(self.since)) {
            return Some(false);
        }
        match self.baseline.had_directory(path, status) {
            Some(was_here) => Some(!was_here),
            // Changing its entries afterwards would have set both times.
            None if status.changed != status.modified => Some(true),
            None => None,
        }
    }

    /// Notes the removal of all that the host has at and below a path.
    fn remove(&mut self, path: PathBuf, is_moved_in: bool) {
        let mut doomed = vec![(path, is_moved_in)];
        while let Some((path, is_moved_in)) = doomed.pop() {
            let Some(before) = self.opener.status(&path) else { continue };
            if before.is_dir() {
                let is_moved_in = is_moved_in || self.is_moved_in(&path, &before) != Some(false);
                doomed
                    .extend(self.opener.names(&path).into_iter().map(|name| (path.join(name), is_moved_in)));
            }
            let raced = !before.is_dir() && (is_moved_in || self.raced(&before, self.since));
            self.changes.push(PendingChange {
                layer: self.layer,
                path: (&path).into(),
                before: Some(before),
                after: None,
                raced,
            });
        }
    }

    /// What git leaves behind without changing anything: a dead lock, or a refreshed index.
    fn is_noise(&self, change: &PendingChange) -> bool {
        let Some(git_dir) = self.review.git_state_of(&change.path).filter(|_| change.after.is_some()) else {
            return false;
        };
        if !change.path.ends_with("index") {
            return !change.is_dir() && change.path.extension().is_some_and(|extension| extension == "lock");
        }
        let hash = read::hash(&self.opener, git_dir);
        let Some(theirs) = read::index(&self.opener, &self.review.content(change.layer, &change.path), hash)
        else {
            return false;
        };
        let at_start = self.index_at_start.as_ref().filter(|_| self.review.is_own_index(&change.path));
        at_start.is_some_and(|ours| ours.stages_same_as(&theirs))
            || read::index(&self.opener, &change.path, hash).is_some_and(|ours| ours.stages_same_as(&theirs))
    }
}

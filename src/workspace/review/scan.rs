//! Reads an overlay's upper directory as a list of changes to the host's files.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::{Change, Review, store, upper};
use crate::text::printable_path;
use crate::workspace::files::transfer::same_content;
use crate::workspace::files::walk::LONGEST_PATH;
use crate::workspace::files::{Access, Kind, Place, Status, Time, names};
use crate::workspace::git::Hash;
use crate::workspace::git::index::Index;
use crate::workspace::report::Baseline;

struct Scan<'a> {
    review: &'a Review,
    baseline: &'a Baseline,
    index_at_start: Option<Index>,
    access: Access,
    since: Time,
    layer: usize,
    /// Directories to read, by their path on the host, and whether the host's entries are hidden.
    pending: Vec<(PathBuf, bool)>,
    changes: Vec<Change>,
}

pub fn changes(review: &Review, baseline: &Baseline) -> Result<Vec<Change>> {
    let access = Access::default();
    let mut scan = Scan {
        review,
        baseline,
        index_at_start: review.index_at_start(&access),
        access,
        since: review.setting.start.since,
        layer: 0,
        pending: Vec::new(),
        changes: Vec::new(),
    };
    for (layer, lower) in review.setting.start.overlaid.iter().enumerate() {
        scan.layer = layer;
        scan.pending.push((lower.0.clone(), false));
        while let Some((dir, is_opaque)) = scan.pending.pop() {
            scan.directory(&dir, is_opaque).with_context(|| {
                let kept = printable_path(&upper(&review.run_dir, layer));
                format!("cannot read the changes of run {}, which are in {kept}", review.run_id)
            })?;
        }
    }
    let mut changes = std::mem::take(&mut scan.changes);
    changes.retain(|change| !scan.is_noise(change));
    drop_idle_git_dirs(review, &mut changes);
    changes.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(changes)
}

impl Review {
    pub(super) fn index_at_start(&self, access: &Access) -> Option<Index> {
        let hash = Hash::of_repository(access, &self.setting.start.repository()?.common_dir);
        Index::read(access, &store(&self.run_dir).join("index"), hash)
    }
}

/// Git makes empty directories in passing, which are no reason for a review.
fn drop_idle_git_dirs(review: &Review, changes: &mut Vec<Change>) {
    let in_git_dir = |change: &Change| review.git_state_of(&change.path).is_some();
    if changes.iter().filter(|change| in_git_dir(change)).all(Change::is_dir) {
        changes
            .retain(|change| !in_git_dir(change) || change.after.is_none() || change.path.ends_with(".git"));
    }
}

impl Scan<'_> {
    fn directory(&mut self, dir: &Path, in_opaque: bool) -> Result<()> {
        ensure!(dir.as_os_str().len() <= LONGEST_PATH, "a directory is nested too deeply");
        let mut theirs = Place {
            dir: self.access.open_dir(&self.review.content(self.layer, dir))?,
            name: OsString::new(),
        };
        let mut ours = self.access.open_dir(dir).ok().map(|dir| Place { dir, name: OsString::new() });
        let mut mark = [0];
        let is_opaque = in_opaque
            || (rustix::fs::fgetxattr(&theirs.dir, "user.overlay.opaque", &mut mark).is_ok()
                && mark == *b"y");
        let present = names(&theirs.dir)?;
        if is_opaque {
            let kept: HashSet<_> = present.iter().collect();
            for name in self.access.names(dir).iter().filter(|name| !kept.contains(name)) {
                self.remove(dir.join(name));
            }
        }
        let vanished = self.names_the_host_may_have_removed(dir);
        for name in present {
            let path = dir.join(&name);
            ours.iter_mut().for_each(|ours| ours.name.clone_from(&name));
            theirs.name = name;
            // A deletion is a device in the upper directory. FIFOs and sockets aren't carried over.
            let Some(after) = theirs.status().filter(|status| status.kind != Kind::Special) else {
                self.remove(path);
                continue;
            };
            let mut before = ours.as_ref().and_then(Place::status);
            let mut raced = match before {
                Some(before) => self.raced(&before),
                None => !after.is_dir() && vanished.contains(&theirs.name),
            };
            if before.is_some_and(|before| before.is_dir() != after.is_dir()) {
                self.remove(path.clone());
                (before, raced) = (None, false);
            }
            if after.is_dir() {
                self.pending.push((path.clone(), is_opaque));
            }
            let is_same = before.zip(ours.as_ref()).is_some_and(|(before, ours)| {
                before.mode == after.mode && (after.is_dir() || same_content(ours, &theirs))
            });
            if !is_same {
                self.changes.push(Change {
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
        let nearest = dir.ancestors().find_map(|dir| self.access.status(dir));
        if !nearest.is_some_and(|status| status.modified.is_since(self.since)) {
            return HashSet::new();
        }
        let tracked =
            || Some(self.index_at_start.as_ref()?.names_in(dir.strip_prefix(self.review.workspace()).ok()?));
        let names = self.baseline.listing(dir).map(Iterator::collect).or_else(tracked);
        names.into_iter().flatten().map(ToOwned::to_owned).collect()
    }

    /// A directory whose entries changed still has the mode that the box saw.
    fn raced(&self, host: &Status) -> bool {
        host.changed_since(self.since) && !(host.is_dir() && host.changed == host.modified)
    }

    /// Notes the removal of all that the host has at and below a path.
    fn remove(&mut self, path: PathBuf) {
        let mut doomed = vec![path];
        while let Some(path) = doomed.pop() {
            let Some(before) = self.access.status(&path) else { continue };
            if before.is_dir() {
                doomed.extend(self.access.names(&path).into_iter().map(|name| path.join(name)));
            }
            let raced = !before.is_dir() && self.raced(&before);
            self.changes.push(Change {
                layer: self.layer,
                path: (&path).into(),
                before: Some(before),
                after: None,
                raced,
            });
        }
    }

    /// What git leaves behind without changing anything: a dead lock, or a refreshed index.
    fn is_noise(&self, change: &Change) -> bool {
        let Some(git_dir) = self.review.git_state_of(&change.path).filter(|_| change.after.is_some()) else {
            return false;
        };
        if !change.path.ends_with("index") {
            return !change.is_dir() && change.path.extension().is_some_and(|extension| extension == "lock");
        }
        let hash = Hash::of_repository(&self.access, git_dir);
        let Some(theirs) = Index::read(&self.access, &self.review.content(change.layer, &change.path), hash)
        else {
            return false;
        };
        let at_start = self.index_at_start.as_ref().filter(|_| self.review.is_own_index(&change.path));
        at_start.is_some_and(|ours| ours.stages_same_as(&theirs))
            || Index::read(&self.access, &change.path, hash).is_some_and(|ours| ours.stages_same_as(&theirs))
    }
}

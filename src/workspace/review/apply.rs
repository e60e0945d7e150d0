//! Carries changes over to the host, in an order that is safe to stop at any point.
//!
//! New files come first, then replacements, and removals only once all that is on disk. So a file that
//! the box moved is on the host under one name or both. Each step recognises its own result, so an
//! interrupted `apply` can be repeated.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::conflicts::Readiness;
use super::select::Item;
use super::store::{PendingChange, Review};
use crate::text::printable_path;
use crate::workspace::files::{Opener, Time};
use crate::workspace::show::list;
use crate::workspace::sweep::record::StartRecord;
use crate::workspace::sweep::{self, Sweep};

/// Above this, one sync of the file system is quicker than one for each file.
const MAX_FILES_TO_SYNC_SINGLY: usize = 200;

#[derive(Debug, Default)]
pub struct Applied {
    /// How many of the items are now on the host.
    pub count: usize,
    /// Why each of the others is still pending.
    pub refusals: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    /// New directories, and git's objects, which must precede the refs that name them.
    Foundations,
    /// Each after its pack.
    PackIndexes,
    Additions,
    /// Where a file becomes a directory or the reverse, the old one has to go first.
    MakingWay,
    Replacements,
    Removals,
}

/// One `apply` under way. Changes are named by their positions in the review's list.
struct Progress<'a> {
    review: &'a Review,
    opener: Opener,
    sync_singly: bool,
    settled: BTreeSet<usize>,
    /// The files that won't be written, by size. Each may be an old file under a new name.
    unwritten: HashMap<u64, Vec<usize>>,
    has_refused_write: bool,
    refusals: Vec<String>,
}

impl Review {
    pub fn apply(&mut self, items: &[&Item]) -> Result<Applied> {
        let workspace = printable_path(self.workspace());
        ensure!(
            self.anchor.is_some(),
            "{workspace} is gone: put it back, or repeat this inside it if it was renamed"
        );
        let no_room = "nothing was applied; make room in the state directory, and repeat";
        self.ensure_saved().context(no_room)?;
        self.remove_drafts();
        let mark = File::create(self.applying_mark()).context(no_room)?;
        let since = Time::mark(&mark)?;

        let mut applied = Applied::default();
        let mut chosen = self.changes_for(items);
        let mut progress = Progress {
            review: self,
            opener: self.opener(),
            sync_singly: chosen.len() <= MAX_FILES_TO_SYNC_SINGLY,
            settled: BTreeSet::new(),
            unwritten: HashMap::new(),
            has_refused_write: false,
            refusals: Vec::new(),
        };
        let conflicting = progress.hold_back_git_conflicts(items, &mut chosen);
        if let Err(error) = progress.carry_out(&chosen) {
            progress
                .refusals
                .push(format!("stopped: {error:#}. Nothing is lost: mend that, and repeat `apply`"));
        }
        // The copy that is about to go must not be the only one on disk.
        progress.sync()?;
        let Progress { opener, mut settled, refusals, .. } = progress;
        applied.refusals = refusals;
        for item in conflicting {
            applied.refusals.push(match self.save_tips(&opener, item) {
                Ok(names) if names.is_empty() => continue,
                Ok(names) => format!("{}: the box's commits are in {}, to merge", item.name, list(names)),
                Err(error) => format!("{}: cannot save the box's commits: {error}", item.name),
            });
        }
        if items.iter().any(|item| item.is_git_copy()) {
            match crate::git::pending::apply(&self.run_dir, &opener.locate(self.workspace())) {
                Ok(warnings) => (applied.warnings, self.in_git) = (warnings, Vec::new()),
                Err(error) => applied
                    .refusals
                    .push(format!("{error:#}. Nothing is lost: mend that, and repeat `apply`")),
            }
        }
        applied.warnings.extend(self.sweep_repositories(&opener, since));
        // Modes come last, since one can lock the owner out, and after the opener has restored those it widened.
        drop(opener);
        self.set_directory_modes(&mut settled, &mut applied);
        applied.count = items
            .iter()
            .filter(|item| !item.is_git_copy() || self.in_git.is_empty())
            .filter(|item| item.changes.iter().all(|it| settled.contains(it)))
            .count();

        let done: Vec<_> = settled.iter().map(|position| &self.changes[*position]).collect();
        self.release(&done, done.len() == self.changes.len());
        let mut positions = 0..;
        self.changes.retain(|_| positions.next().is_some_and(|position| !settled.contains(&position)));
        let _ = std::fs::remove_file(self.applying_mark());
        if let Err(error) = self.save() {
            applied.refusals.push(format!("{error:#}: make room, and repeat `apply`"));
        }
        Ok(applied)
    }

    /// New repositories get the sweep that a run without --review would have had.
    fn sweep_repositories(&self, opener: &Opener, since: Time) -> Vec<String> {
        let start = &self.setting.start;
        if self.setting.is_held_only {
            return Vec::new();
        }
        let mut record = StartRecord::empty(&start.workspace, start.workspace_status);
        record.since = since;
        record.repositories.clone_from(&start.repositories);
        record.served.clone_from(&start.served);
        record.relative_commands.clone_from(&start.relative_commands);
        let mut sweep = Sweep::new(&record, opener, &self.run_dir);
        sweep.run(&self.run_dir, None);
        sweep::describe(&sweep.findings, &self.run_dir)
    }

    fn phase(&self, change: &PendingChange) -> Phase {
        let is_in_the_way = || change.path.ancestors().any(|path| self.changes_type(path));
        match (change.before, change.after) {
            (_, None) if is_in_the_way() => Phase::MakingWay,
            (_, None) => Phase::Removals,
            (None, _) if is_in_the_way() => Phase::Replacements,
            (None, _)
                if self.is_git_object(change) && change.path.extension().is_some_and(|it| it == "idx") =>
            {
                Phase::PackIndexes
            }
            (None, Some(after)) if after.is_dir() || self.is_git_object(change) => Phase::Foundations,
            (None, _) => Phase::Additions,
            (Some(_), _) => Phase::Replacements,
        }
    }

    fn set_directory_modes(&self, settled: &mut BTreeSet<usize>, applied: &mut Applied) {
        for (position, change) in self.changes.iter().enumerate().rev() {
            let Some(after) = change.after.filter(|it| it.is_dir() && settled.contains(&position)) else {
                continue;
            };
            let opener = self.opener();
            if opener.status(&change.path).is_none_or(|now| now.mode == after.mode) {
                continue;
            }
            if let Err(error) = opener.place(&change.path).and_then(|place| place.set_dir_mode(after.mode)) {
                applied.refusals.push(format!("{}: {error}", self.show(&change.path)));
                settled.remove(&position);
            }
        }
    }
}

impl Progress<'_> {
    /// Half of a commit is worse than none, so of these git directories only the objects are applied.
    fn hold_back_git_conflicts<'i>(
        &mut self,
        items: &[&'i Item],
        chosen: &mut BTreeSet<usize>,
    ) -> Vec<&'i Item> {
        let (review, mut conflicting) = (self.review, Vec::new());
        for item in items.iter().filter(|item| item.is_git_state) {
            let mut changes = item.changes.iter().map(|position| &review.changes[*position]);
            if let Some(change) = changes.find(|it| review.readiness(&self.opener, it) == Readiness::Conflict)
            {
                let changed = review.show(&change.path);
                self.refusals.push(format!(
                    "{}: conflict, {changed} changed on the host since the run began",
                    item.name
                ));
                chosen.retain(|position| {
                    item.changes.binary_search(position).is_err()
                        || review.is_git_object(&review.changes[*position])
                });
                conflicting.push(*item);
            }
        }
        conflicting
    }

    /// Stops at an error that the next steps would meet too, or that they depend on.
    fn carry_out(&mut self, chosen: &BTreeSet<usize>) -> Result<()> {
        let review = self.review;
        for (position, change) in review.changes.iter().enumerate().filter(|(_, it)| it.after.is_some()) {
            if !chosen.contains(&position) {
                if review.is_protected(change) {
                    self.note_unwritten(position);
                }
            } else if review.readiness(&self.opener, change) == Readiness::Conflict {
                self.has_refused_write = true;
                self.note_unwritten(position);
            }
        }
        let mut steps: Vec<_> = chosen.iter().map(|it| (review.phase(&review.changes[*it]), *it)).collect();
        // A directory is made before its files, and removed after them.
        steps.sort_by_key(|&(phase, position)| match phase {
            Phase::MakingWay | Phase::Removals => (phase, usize::MAX - position),
            _ => (phase, position),
        });
        for steps in steps.chunk_by(|a, b| a.0 == b.0) {
            self.sync()?;
            steps.iter().try_for_each(|(_, position)| self.step(*position))?;
        }
        Ok(())
    }

    fn sync(&self) -> Result<()> {
        let Some(last) = self.settled.last().filter(|_| !self.sync_singly) else { return Ok(()) };
        let overlaid = self.review.setting.start.overlaid.iter().map(|dir| &**dir);
        let layers = overlaid.chain(self.review.changes[*last].path.parent());
        for dir in layers.filter_map(|dir| self.opener.open_dir(dir).ok()) {
            rustix::fs::syncfs(dir).context("cannot write the changes to disk")?;
        }
        Ok(())
    }

    fn note_unwritten(&mut self, position: usize) {
        if let Some(after) = self.review.changes[position].after.filter(|after| !after.is_dir()) {
            self.unwritten.entry(after.size).or_default().push(position);
        }
    }

    fn step(&mut self, position: usize) -> Result<()> {
        let (review, change) = (self.review, &self.review.changes[position]);
        // The box's `gc` may have packed these, but the host's own will remove them safely.
        let is_spared = review.is_git_object(change) && (change.before.is_some() || is_cache(&change.path));
        let refusal = match review.readiness(&self.opener, change) {
            Readiness::Done => None,
            _ if is_spared => None,
            Readiness::Conflict => Some(self.conflict(change)),
            Readiness::Ready => match self.reason_to_keep(change) {
                Some(reason) => Some(reason),
                None => match review.install(&self.opener, change, self.sync_singly) {
                    Ok(()) => None,
                    Err(error)
                        if error.kind() == ErrorKind::DirectoryNotEmpty
                            && self.has_pending_below(position) =>
                    {
                        return Ok(());
                    }
                    Err(error) => {
                        Some(self.explain(change, error).with_context(|| review.show(&change.path))?)
                    }
                },
            },
        };
        let Some(refusal) = refusal else {
            self.settled.insert(position);
            return Ok(());
        };
        if change.after.is_some() {
            self.has_refused_write = true;
            self.note_unwritten(position);
        }
        self.refusals.push(format!("{}: {refusal}", review.show(&change.path)));
        Ok(())
    }

    /// A file that the box renamed must not lose its old name while the new one is refused. It may
    /// have been edited too, so a refusal keeps every file that would be removed.
    fn reason_to_keep(&self, change: &PendingChange) -> Option<String> {
        let (review, before) = (self.review, change.before.filter(|it| !it.is_dir() && it.size > 0)?);
        if review.git_state_of(&change.path).is_some() {
            return None;
        }
        let mut candidates =
            self.unwritten.get(&before.size).into_iter().flatten().map(|it| &review.changes[*it]);
        if let Some(moved) = candidates.find(|it| review.holds_the_same(&self.opener, &change.path, it)) {
            return Some(format!(
                "kept, since the box moved it to {}, which is not applied",
                review.show(&moved.path)
            ));
        }
        if change.after.is_none() && self.has_refused_write && !review.changes_type(&change.path) {
            return Some(
                "kept, in case the box moved it to a file that is in conflict; name it to remove it".into(),
            );
        }
        None
    }

    fn conflict(&self, change: &PendingChange) -> String {
        let kept = printable_path(&self.review.content(change.layer, &change.path));
        match change.after {
            None => "conflict, the box deleted it, and it changed on the host since the run began".into(),
            Some(after) if after.is_dir() && self.opener.status(&change.path).is_none() => {
                format!(
                    "conflict, the host has renamed or removed it; make it again, or take the box's files from {kept}"
                )
            }
            Some(_) => {
                format!("conflict, it changed on the host since the run began; the box's version is {kept}")
            }
        }
    }

    /// The reason to skip this change, or the error that ends `apply`.
    fn explain(&self, change: &PendingChange, error: io::Error) -> io::Result<String> {
        let is_dir = |dir: &Path| self.opener.status(dir).is_some_and(|status| status.is_dir());
        match error.kind() {
            ErrorKind::DirectoryNotEmpty => Ok("conflict, the host has put new files in it".into()),
            _ if self.review.git_state_of(&change.path).is_some() => Err(error),
            ErrorKind::AlreadyExists => Ok(self.conflict(change)),
            _ if !change.path.parent().is_some_and(is_dir) => {
                Ok("conflict, its directory is gone from the host, or is a link".into())
            }
            ErrorKind::PermissionDenied | ErrorKind::ResourceBusy | ErrorKind::InvalidFilename => {
                Ok(error.to_string())
            }
            _ => Err(error),
        }
    }

    fn has_pending_below(&self, position: usize) -> bool {
        let changes = &self.review.changes;
        let dir = &changes[position].path;
        let mut below = (position + 1..changes.len()).take_while(|it| changes[*it].path.starts_with(&**dir));
        below.any(|it| changes[it].path != *dir && !self.settled.contains(&it))
    }
}

/// Whether a file among git's objects only describes others, which may not have arrived yet.
fn is_cache(path: &Path) -> bool {
    let mut names = path.iter().rev().take(2).map(|name| name.as_encoded_bytes());
    names.any(|name| name.starts_with(b"commit-graph") || name.starts_with(b"multi-pack-index"))
}

//! Carries changes over to the host. Each step is atomic and recognises its own result, so that an
//! interrupted `apply` can simply be repeated.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;

use anyhow::{Result, ensure};
use rustix::fs::Mode;

use super::{Change, Item, Review, store};
use crate::text::printable_path;
use crate::workspace::files::transfer::{copy_entry, same_content};
use crate::workspace::files::{Access, Status};
use crate::workspace::git::Hash;
use crate::workspace::git::index::{HeldIndex, Index};
use crate::workspace::sweep::record::PendingSweep;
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

#[derive(PartialEq, Eq)]
enum State {
    Ready,
    Done,
    Conflict,
}

impl Review {
    pub fn apply(&mut self, state_dir: &Path, items: &[&Item]) -> Result<Applied> {
        let mut record = self.setting.start.clone();
        let workspace = printable_path(&record.workspace);
        ensure!(record.workspace.is_dir(), "{workspace} is gone: put it back, or discard the changes");
        self.save()?;
        let access = Access::default();
        // The new files get the sweep that a run without --review would have had.
        record.workspace_status = Status::of(access.open_dir(&record.workspace)?)?;
        record.overlaid.clear();
        record.present.clear();
        record.absent.clear();
        record.untrusted.clear();
        let index = record.repository().and_then(|repository| HeldIndex::open(&repository.git_dir));
        let due = PendingSweep::begin(state_dir, &self.run_id, &mut record)?;
        self.remove_drafts(&access);
        File::create(store(&self.run_dir).join("applying"))?;

        let mut sweep = Sweep::new(&record, &access, &self.run_dir);
        let mut applied = Applied::default();
        let mut chosen = self.changes_for(items);
        self.hold_back_git_conflicts(&access, items, &mut chosen, &mut applied);
        let settled = self.carry_out(&access, &mut sweep, &chosen, &mut applied);
        let is_applied =
            |item: &&&Item| !item.is_protected && item.changes.iter().all(|it| settled.contains(it));
        applied.count = items.iter().filter(is_applied).count();
        if settled.len() > MAX_FILES_TO_SYNC_SINGLY {
            for lower in &self.setting.start.overlaid {
                rustix::fs::syncfs(access.open_dir(lower)?)?;
            }
        }
        sweep.run(state_dir, index.as_ref());
        applied.warnings = sweep::describe(&sweep.findings, &self.run_dir);
        drop(access);
        // Last, since a mode can lock the owner out. `access` has given back the modes it widened.
        let settled = self.set_directory_modes(settled, &mut applied);
        due.done()?;

        let mut positions = 0..;
        self.changes.retain(|_| positions.next().is_some_and(|position| !settled.contains(&position)));
        self.save()?;
        Ok(applied)
    }

    /// Half of a commit is worse than none.
    fn hold_back_git_conflicts(
        &self,
        access: &Access,
        items: &[&Item],
        chosen: &mut BTreeSet<usize>,
        applied: &mut Applied,
    ) {
        for item in items.iter().filter(|item| item.is_git_state) {
            let mut changes = item.changes.iter().map(|position| &self.changes[*position]);
            if let Some(change) = changes.find(|change| self.state(access, change) == State::Conflict) {
                let changed = self.setting.start.show(&change.path);
                applied.refusals.push(format!(
                    "{}: conflict, {changed} changed on the host since the run began",
                    item.name
                ));
                chosen.retain(|position| item.changes.binary_search(position).is_err());
            }
        }
    }

    /// Returns the changes that need nothing more, but for the modes of directories.
    fn carry_out(
        &self,
        access: &Access,
        sweep: &mut Sweep,
        chosen: &BTreeSet<usize>,
        applied: &mut Applied,
    ) -> BTreeSet<usize> {
        let (removals, additions): (Vec<usize>, Vec<usize>) =
            chosen.iter().partition(|it| self.changes[**it].after.is_none());
        // New objects come before the removal of old packs, and before the refs that name them.
        let (objects, additions): (Vec<_>, Vec<_>) =
            additions.into_iter().partition(|it| self.is_new_object(&self.changes[*it]));
        let (mut settled, mut withheld) = (BTreeSet::new(), None::<&Path>);
        let sync = chosen.len() <= MAX_FILES_TO_SYNC_SINGLY;
        for position in objects.into_iter().chain(removals.into_iter().rev()).chain(additions) {
            let change = &self.changes[position];
            let (name, content) =
                (self.setting.start.show(&change.path), self.content(change.layer, &change.path));
            if self.is_protected(change) {
                if change.after.is_some() && !withheld.is_some_and(|dir| change.path.starts_with(dir)) {
                    sweep.withhold(&change.path, &content);
                    withheld = Some(&change.path);
                }
                settled.insert(position);
                continue;
            }
            let result = match self.state(access, change) {
                State::Done => Ok(()),
                State::Ready => self.step(access, change, sync),
                State::Conflict => Err(ErrorKind::AlreadyExists.into()),
            };
            let refusal = match result.map_err(|error| (error.kind(), error)) {
                Ok(()) => {
                    settled.insert(position);
                    continue;
                }
                Err((ErrorKind::DirectoryNotEmpty, _)) if self.has_pending_below(position, &settled) => {
                    continue;
                }
                Err((ErrorKind::DirectoryNotEmpty, _)) => "conflict, the host has put new files in it".into(),
                Err((ErrorKind::AlreadyExists, _)) if change.after.is_none() => {
                    "conflict, the box deleted it, and it changed on the host since the run began".into()
                }
                Err((ErrorKind::AlreadyExists, _)) => {
                    format!(
                        "conflict, it changed on the host since the run began; the box's version is {}",
                        printable_path(&content)
                    )
                }
                Err(_)
                    if !change
                        .path
                        .parent()
                        .and_then(|dir| access.status(dir))
                        .is_some_and(|it| it.is_dir()) =>
                {
                    "conflict, its directory is gone from the host, or is a link".into()
                }
                Err((_, error)) => error.to_string(),
            };
            applied.refusals.push(format!("{name}: {refusal}"));
        }
        settled
    }

    fn has_pending_below(&self, position: usize, settled: &BTreeSet<usize>) -> bool {
        let dir = &self.changes[position].path;
        let mut below =
            (position + 1..self.changes.len()).take_while(|it| self.changes[*it].path.starts_with(&**dir));
        below.any(|it| self.changes[it].path != *dir && !settled.contains(&it))
    }

    fn is_new_object(&self, change: &Change) -> bool {
        let known = &self.setting.start.repositories;
        change.before.is_none()
            && known.iter().any(|it| change.path.starts_with(it.common_dir.join("objects")))
    }

    fn state(&self, access: &Access, change: &Change) -> State {
        let now = access.status(&change.path);
        let is_done = match (now, change.after) {
            (None, after) => after.is_none(),
            // What stands there now is the second half of a change of type.
            (Some(now), None) => now.is_dir() != change.is_dir() && self.is_replaced(change),
            (Some(now), Some(after)) if after.is_dir() => {
                now.is_dir() && (change.before.is_none() || now.mode == after.mode)
            }
            (Some(now), Some(after)) => {
                let places = access
                    .place(&change.path)
                    .and_then(|ours| Ok((ours, access.place(&self.content(change.layer, &change.path))?)));
                now.mode == after.mode & 0o777
                    && places.is_ok_and(|(ours, theirs)| same_content(&ours, &theirs))
            }
        };
        let is_untouched = match (now, change.before) {
            (Some(now), Some(before)) => is_unchanged(&now, &before, change.after.is_none()),
            (None, None) => true,
            // The first half of a change of type is still to come.
            (Some(now), None) => now.is_dir() != change.is_dir() && self.is_replaced(change),
            (None, Some(_)) => false,
        };
        match (is_done, is_untouched && !change.raced) {
            (true, _) => State::Done,
            (_, true) => State::Ready,
            _ => self.settle_git_conflict(access, change),
        }
    }

    /// Whether the list has both a removal and an addition at this path.
    fn is_replaced(&self, change: &Change) -> bool {
        let first = self.changes.partition_point(|other| other.path < change.path);
        self.changes.get(first + 1).is_some_and(|second| second.path == change.path)
    }

    /// Merely looking at a repository, or fetching, rewrites some of its files.
    fn settle_git_conflict(&self, access: &Access, change: &Change) -> State {
        let Some(git_dir) = self.git_state_of(&change.path) else { return State::Conflict };
        let is_scratch =
            ["FETCH_HEAD", "ORIG_HEAD", "COMMIT_EDITMSG"].iter().any(|name| change.path.ends_with(name));
        if is_scratch || self.is_new_object(change) {
            return State::Done;
        }
        let read = |path: &Path| Index::read(access, path, Hash::of_repository(access, git_dir));
        let Some(ours) = self.is_own_index(&change.path).then(|| read(&change.path)).flatten() else {
            return State::Conflict;
        };
        let matches = |other: Option<Index>| other.is_some_and(|other| other.stages_same_as(&ours));
        if matches(self.index_at_start(access)) {
            State::Ready
        } else if matches(read(&self.content(change.layer, &change.path))) {
            State::Done
        } else {
            State::Conflict
        }
    }

    fn step(&self, access: &Access, change: &Change, sync: bool) -> io::Result<()> {
        let target = access.writable_place(&change.path)?;
        let Some(after) = change.after else {
            return if change.is_dir() { target.remove_dir() } else { target.unlink() };
        };
        if change.before.is_none() && target.status().is_some() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        if after.is_dir() {
            let mode = Mode::from_raw_mode(after.mode | 0o700);
            return if change.before.is_some() {
                Ok(())
            } else {
                Ok(rustix::fs::mkdirat(&target.dir, &target.name, mode)?)
            };
        }
        let (source, draft) =
            (access.place(&self.content(change.layer, &change.path))?, target.sibling(self.draft_name())?);
        let seen = target.status();
        let installed = copy_entry(&source, &draft, after.kind, after.mode).and_then(|file| {
            file.filter(|_| sync).map_or(Ok(()), |file| file.sync_all())?;
            // A large file takes long enough to copy for the user to save over the target.
            if target.status() != seen {
                return Err(ErrorKind::AlreadyExists.into());
            }
            draft.rename_to(&target)?;
            if sync { Ok(rustix::fs::fsync(&target.dir)?) } else { Ok(()) }
        });
        if installed.is_err() {
            let _ = draft.unlink();
        }
        installed
    }

    fn set_directory_modes(&self, mut settled: BTreeSet<usize>, applied: &mut Applied) -> BTreeSet<usize> {
        for (position, change) in self.changes.iter().enumerate().rev() {
            let Some(after) = change.after.filter(|after| after.is_dir() && settled.contains(&position))
            else {
                continue;
            };
            let access = Access::default();
            if self.is_protected(change)
                || access.status(&change.path).is_none_or(|now| now.mode == after.mode)
            {
                continue;
            }
            if let Err(error) = access.place(&change.path).and_then(|place| place.set_dir_mode(after.mode)) {
                applied.refusals.push(format!("{}: {error}", self.setting.start.show(&change.path)));
                settled.remove(&position);
            }
        }
        settled
    }

    fn draft_name(&self) -> String {
        format!(".agentbox-{}", self.run_id)
    }

    /// Removes the half-written file that an interrupted `apply` may have left.
    pub(super) fn remove_drafts(&self, access: &Access) {
        if store(&self.run_dir).join("applying").exists() {
            let dirs: BTreeSet<_> = self.changes.iter().filter_map(|change| change.path.parent()).collect();
            let drafts = dirs.into_iter().map(|dir| dir.join(self.draft_name()));
            for draft in drafts.filter(|draft| access.status(draft).is_some()) {
                let _ = access.writable_place(&draft).and_then(|place| place.unlink());
            }
        }
    }
}

fn is_unchanged(now: &Status, before: &Status, is_removal: bool) -> bool {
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

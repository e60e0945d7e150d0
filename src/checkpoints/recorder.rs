//! Takes one run's checkpoints.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::format;
use super::git::{self, Tracker};
use super::node::{Change, Node, Subject, Unsaved, same};
use super::quiet::Quiet;
use super::scan::{FirstScan, Scan};
use super::scope::Scope;
use super::snapshot::Snapshot;
use super::store::{Budget, CACHE_FILE, Store};
use super::timeline::{Cause, FIRST_SNAPSHOT_FILE, Record, Timeline};
use crate::audit::StepCount;
use crate::text::{printable_path, some_of};
use crate::workspace::files::{FileStatus, Opener, Time};

/// How often a live run notes that it is one.
pub const HEARTBEAT: Duration = Duration::from_secs(1);
/// Beside the records. What changed after its time was not the run's doing.
const ALIVE_FILE: &str = "alive";

pub struct Recorder {
    pub timeline: Timeline,
    pub store: Store,
    latest: Snapshot,
    git: Tracker,
    alive: File,
    /// Only while commands are the steps.
    quiet: Option<Quiet>,
    first: FirstScan,
}

impl Recorder {
    fn new(timeline: Timeline, mut store: Store, latest: Snapshot) -> Result<Self> {
        let alive = super::store::open_lock(&timeline.dir.join(ALIVE_FILE))?;
        let (git, limit) = (Tracker::new(&timeline.header.repositories), timeline.header.limits.run);
        store.limit_to(limit);
        // The other half is for the steps.
        let first = FirstScan { budget: Budget::new(limit / 2), edited: Default::default() };
        Ok(Self { timeline, store, latest, git, alive, quiet: None, first })
    }

    /// Readies the first checkpoint.
    pub fn open(timeline: Timeline, store: Store) -> Result<Self> {
        // Without it, every file is read.
        let cached = format::load(&store.dir.join(CACHE_FILE)).unwrap_or_default();
        Ok(Self { quiet: Quiet::new(), ..Self::new(timeline, store, cached)? })
    }

    /// Returns a line for each limit that something is over.
    pub fn take_first(&mut self) -> Result<Vec<String>> {
        self.look(true, true)?;
        format::save(&self.timeline.dir.join(FIRST_SNAPSHOT_FILE), &self.latest)?;
        self.timeline.save_header()?;
        let over_a_limit = |node: &Node| node.unsaved().filter(|why| *why != Unsaved::Built);
        Ok(self.timeline.header.limits.explain_all(self.latest.select(over_a_limit)))
    }

    /// Returns whether it added a record.
    pub fn take(&mut self, cause: Cause) -> Result<bool> {
        // A watch misses writes through a mapping, so it is trusted only where there is a hurry.
        if !matches!(cause, Cause::Checkpoint(StepCount { turns: 0, .. })) {
            self.quiet = None;
        }
        let changes = self.look(false, !self.quiet.as_ref().is_some_and(Quiet::has_lasted))?;
        if changes.is_empty() && matches!(cause, Cause::Checkpoint(_)) {
            return Ok(false);
        }
        self.timeline.append(Record { cause, changes })?;
        Ok(true)
    }

    pub fn note_alive(&self) {
        let _ = self.alive.set_modified(SystemTime::now() + 2 * HEARTBEAT);
    }

    /// Moves `latest` on to the present.
    fn look(&mut self, is_first: bool, walks: bool) -> Result<Vec<Change>> {
        let (header, opener, now) = (&self.timeline.header, Opener::default(), Time::mark(&self.alive)?);
        self.note_alive();
        let state = self.git.look(&self.store, now, if is_first { None } else { Some(&self.latest.git) })?;
        let mut changes = Vec::new();
        if walks {
            let scope = Scope { opener: &opener, root: &header.workspace, ignores: Default::default() };
            let (store, previous, quiet) = (&self.store, &self.latest, self.quiet.as_ref());
            let first = if is_first { Some(&self.first) } else { None };
            let scanned = Scan { header, store, scope, git: &self.git, previous, first, quiet, now }.run();
            let scanned =
                scanned.with_context(|| format!("cannot read {}", printable_path(&header.workspace)))?;
            (self.latest.listings, changes) = (scanned.listings, scanned.changes);
            self.quiet.take_if(|quiet| quiet.has_gap());
        }
        let old = std::mem::replace(&mut self.latest.git, state);
        for subject in old.keys().chain(self.latest.git.keys()).collect::<BTreeSet<_>>() {
            let (before, after) = (old.get(subject), self.latest.git.get(subject));
            if same(before, after) {
                continue;
            }
            changes.push(Change { subject: subject.clone(), before: before.cloned(), after: after.cloned() });
        }
        changes.sort_by(|a, b| a.subject.cmp(&b.subject));
        Ok(changes)
    }

    /// After the last checkpoint. Copies from git what `undo` will need, since the user may prune it
    /// or delete the repository, and leaves the snapshot for the next run.
    pub fn close(&self) {
        let blobs = git::Blobs::open(&self.timeline.header.repositories);
        for content in self.timeline.changes().filter_map(|change| change.before.as_ref()?.content()) {
            if self.store.budget.allows(content.size) && !self.store.has(content) {
                // On failure `undo` asks git again.
                let _ = blobs.copy(content, &self.store);
            }
        }
        // The run's own directory is where no other run writes a draft.
        let snapshot = self.timeline.dir.join(FIRST_SNAPSHOT_FILE);
        if self.timeline.changes().next().is_some() {
            let _ = format::save(&snapshot, &self.latest);
        }
        // A rename over the old one would make ext4 write this out at once.
        let cache = self.store.dir.join(CACHE_FILE);
        let _ = match renameat_with(CWD, &snapshot, CWD, &cache, RenameFlags::EXCHANGE) {
            Ok(()) => fs::remove_file(&snapshot),
            Err(_) => fs::rename(&snapshot, &cache),
        };
    }

    /// Names the work that was there at the start and is gone, if any.
    pub fn lost_work(&self) -> Option<String> {
        let is_lost = |change: &&Change| match (&change.subject, &change.before, &change.after) {
            (_, None, _)
            | (_, Some(Node::Dir { .. } | Node::UnsavedDir(_) | Node::UnsavedFile { .. }), _) => false,
            (Subject::Path(_), _, None) => true,
            (Subject::Path(path), _, Some(after)) => crate::lock(&self.first.edited)
                .get(&path.0)
                .is_some_and(|staged| after.content().is_some_and(|content| content.name == *staged)),
            (Subject::Git(_, name), _, None) => name.starts_with("refs/heads"),
            (Subject::Git(..), ..) => false,
        };
        let changes = self.timeline.net_changes(0..self.timeline.records.len());
        // What was only renamed is still there.
        let added =
            || changes.iter().filter(|change| change.before.is_none()).filter_map(|it| it.after.as_ref());
        let contents: HashSet<_> = added().filter_map(Node::content).map(|content| &content.name).collect();
        let tips: HashSet<_> = added().filter_map(|node| node.target()?.id()).collect();
        let is_renamed = |change: &&Change| match (&change.before, &change.after) {
            (Some(Node::File { content, .. }), None) => content.size > 0 && contents.contains(&content.name),
            (Some(Node::Ref(target)), None) => target.id().is_some_and(|id| tips.contains(&id)),
            _ => false,
        };
        let lost = changes
            .iter()
            .filter(|change| (is_lost(change) && !is_renamed(change)) || git::drops_a_stash(change));
        let names: Vec<_> = lost.map(|change| self.timeline.header.show(&change.subject)).collect();
        if names.is_empty() { None } else { Some(some_of(&names)) }
    }

    /// Takes the last checkpoint of a run that was killed, leaving out what changed after its death.
    pub fn close_killed(timeline: Timeline, store: Store, count: StepCount) -> Result<(Timeline, Store)> {
        let mut latest: Snapshot = format::load(&timeline.dir.join(FIRST_SNAPSHOT_FILE))?;
        timeline.changes().for_each(|change| latest.apply(change));
        let mut recorder = Self::new(timeline, store, latest)?;
        let death = FileStatus::of(&recorder.alive)?.modified;
        // Looking moves the time on, which a failure must not leave behind.
        recorder.alive = tempfile::tempfile_in(&recorder.timeline.dir)?;
        let mut changes = recorder.look(false, true)?;
        let (header, opener) = (&recorder.timeline.header, Opener::default());
        let recovery = recorder.timeline.dir.parent().and_then(crate::workspace::time_of_recovery);
        let is_the_runs = |status: FileStatus| {
            status.is_dir()
                || !status.changed_since(death)
                || recovery
                    .as_ref()
                    .is_some_and(|span| status.changed_since(*span.start()) && status.changed <= *span.end())
        };
        changes.retain(|change| {
            let path = match &change.subject {
                Subject::Path(path) => header.workspace.join(&path.0),
                Subject::Git(number, name) => header.repositories[*number].file_of(name),
            };
            opener.status(&path).is_none_or(is_the_runs)
        });
        recorder.timeline.append(Record { cause: Cause::Exit(count), changes })?;
        recorder.close();
        Ok((recorder.timeline, recorder.store))
    }
}

//! Bounds each project's checkpoints, and removes the contents that no run needs.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::Result;

use super::content::Content;
use super::format;
use super::node::Node;
use super::pins::{self, PINS_DIR};
use super::snapshot::Snapshot;
use super::store::{CACHE_FILE, LOCK_FILE, OBJECTS_DIR, STORE_DIR, disk_size, open_lock};
use super::timeline::{FIRST_SNAPSHOT_FILE, Timeline};
use crate::paths::resolve;
use crate::runs::{self, RunRecord};
use crate::state::Dirs;
use crate::text::{size, some_of};
use crate::workspace::remove_tree;

/// A project may hold this many times what one run may copy. Beyond that, the oldest runs lose their
/// checkpoints, but never the newest.
const FULL_RUNS: u64 = 2;
const INTERVAL: Duration = Duration::from_secs(60 * 60);

/// For every project that has no live run.
pub fn collect_garbage(dirs: &Dirs) -> Result<()> {
    let mut projects = fs::read_dir(dirs.projects()).into_iter().flatten();
    let runs = runs::list(dirs)?;
    projects.try_for_each(|project| collect(dirs, &project?.path(), &runs).map(drop))
}

/// A run can't do this while it lasts, since it holds the store. Returns what the user must hear.
pub fn collect_if_due(dirs: &Dirs, workspace: &Path, has_grown: bool) -> Option<String> {
    let project = dirs.project(workspace);
    let last = fs::metadata(project.join(STORE_DIR).join(LOCK_FILE)).and_then(|lock| lock.modified());
    if !has_grown && !last.is_ok_and(|last| last.elapsed().is_ok_and(|age| age > INTERVAL)) {
        return None;
    }
    // A failure shows when the user runs `clean`.
    runs::list(dirs).and_then(|runs| collect(dirs, &project, &runs)).ok()?
}

/// Returns a line about the runs that lost their checkpoints, if any did.
fn collect(dirs: &Dirs, project: &Path, runs: &[RunRecord]) -> Result<Option<String>> {
    let store = resolve(&project.join(STORE_DIR));
    let Some(lock) = open_lock(&store.join(LOCK_FILE)).ok().filter(|lock| lock.try_lock().is_ok()) else {
        return Ok(None);
    };
    // A run that began and ended since the list was made would lose its contents.
    let known: HashSet<_> = runs.iter().map(|run| run.id.clone()).collect();
    let unknown = runs::ids(dirs)?.into_iter().filter(|id| !known.contains(id));
    let newer: Vec<_> = unknown.filter_map(|id| RunRecord::load(dirs, &id).ok()).collect();
    let is_ours = |run: &&RunRecord| Timeline::exists(&run.dir) && dirs.project(&run.workspace) == project;
    let mut needed = Needed { objects: &store.join(OBJECTS_DIR), names: HashSet::new(), bytes: 0 };
    let (mut limit, mut dropped) = (None, Vec::new());
    for run in runs.iter().chain(&newer).rev().filter(is_ours) {
        if limit.is_some_and(|limit| needed.bytes > limit) {
            Timeline::drop_for_room(&run.dir)?;
            dropped.push(run.id.clone());
            continue;
        }
        // What can't be read may be a later agentbox's, and may need anything.
        let Ok(timeline) = Timeline::load(&run.dir) else { return Ok(None) };
        timeline
            .changes()
            .flat_map(|change| change.sides())
            .filter_map(Node::content)
            .for_each(|it| needed.add(it));
        needed.add_snapshot(&timeline.dir.join(FIRST_SNAPSHOT_FILE));
        limit.get_or_insert(timeline.header.limits.run.saturating_mul(FULL_RUNS));
    }
    pins::expire(dirs, &store)?;
    let Some(limit) = limit else {
        // The lock goes last, since a run that starts meanwhile makes a new one.
        [OBJECTS_DIR, PINS_DIR, CACHE_FILE, LOCK_FILE]
            .iter()
            .try_for_each(|name| remove_tree(&store.join(name)))?;
        let _ = fs::remove_dir(&store);
        return Ok(None);
    };
    needed.add_snapshot(&store.join(CACHE_FILE));
    for object in fs::read_dir(needed.objects).into_iter().flatten() {
        let object = object?;
        if !needed.names.contains(&object.file_name()) {
            fs::remove_file(object.path())?;
        }
    }
    lock.set_modified(SystemTime::now())?;
    if dropped.is_empty() {
        return Ok(None);
    }
    Ok(Some(format!(
        "this project's checkpoints passed {}, twice checkpoints.max_run, so these older runs can no longer be \
         undone: {}",
        size(limit),
        some_of(&dropped)
    )))
}

struct Needed<'a> {
    objects: &'a Path,
    names: HashSet<OsString>,
    bytes: u64,
}

impl Needed<'_> {
    fn add(&mut self, content: &Content) {
        let name = content.file_name();
        if self.objects.join(&name).exists() && self.names.insert(name.into()) {
            self.bytes += disk_size(content.size);
        }
    }

    fn add_snapshot(&mut self, path: &Path) {
        let snapshot: Snapshot = format::load(path).unwrap_or_default();
        let nodes =
            snapshot.listings.values().flatten().map(|entry| &entry.node).chain(snapshot.git.values());
        nodes.filter_map(Node::content).for_each(|content| self.add(content));
    }
}

//! Puts guards back, and has held directories show the host's changes.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::events::Inotify;
use super::held::{self, MountPoints};
use super::redirection::Redirection;
use crate::policy::Policy;
use crate::policy::plan::{GuardKind, Plan};
use crate::run::Run;
use crate::status::OWN_FAILURE;
use crate::workspace::files::{Anchor, FileKind, FileStatus, Opener};
use crate::workspace::review::{HiddenEdits, own_place};
use crate::workspace::show::show;
use crate::workspace::sweep::record::StartRecord;
use crate::workspace::sweep::{Sweep, SweepFinding};

/// A protected path that appears may be git checking out a branch. Its writer gets this long to finish.
const GRACE: Duration = Duration::from_millis(100);
/// Editors and git replace a file faster than this. One that is gone for longer was deleted.
const LONGEST_REPLACEMENT: Duration = Duration::from_millis(500);
/// A guard can fail on a file that is being replaced again.
const MAX_FAILURES: u32 = 20;

pub struct Guards {
    run: Arc<Run>,
    anchor: Anchor,
    record: Option<Arc<StartRecord>>,
    /// Parents before their children.
    watched: Vec<GuardedPath>,
    /// The policy's own spelling of the paths that have links on the way.
    linked: Vec<(PathBuf, GuardKind)>,
    redirection: Redirection,
    hidden_edits: HiddenEdits,
    pub findings: Vec<SweepFinding>,
    pub mount_points: MountPoints,
}

struct GuardedPath {
    path: PathBuf,
    kind: GuardKind,
    /// For a path in a held directory, where the box's own version would be.
    in_upper: Option<PathBuf>,
    /// The file that the guard is known to be on.
    applied_to: Option<FileStatus>,
    was_absent: bool,
    appeared: Option<Instant>,
    vanished: Option<Instant>,
    was_deleted: bool,
    failures: u32,
}

impl Guards {
    /// Watches the plan's guards at and below `scope`.
    pub fn new(
        run: &Arc<Run>,
        (policy, plan): (&Policy, &Plan),
        scope: &Path,
        anchor: &Anchor,
        record: Option<Arc<StartRecord>>,
    ) -> Self {
        let is_reviewed = |path: &Path| record.as_ref().is_some_and(|record| record.is_overlaid(path));
        let absent: BTreeSet<_> = record.iter().flat_map(|it| &it.absent).map(|it| it.as_os_str()).collect();
        let guards = plan.guards.iter().filter(|guard| guard.path.starts_with(scope));
        let guards = guards.filter(|guard| !(guard.kind == GuardKind::Hold && is_reviewed(&guard.path)));
        let watched = guards.map(|guard| GuardedPath {
            path: guard.path.clone(),
            kind: guard.kind,
            in_upper: record.as_ref().and_then(|record| own_place(record, &run.dir, &guard.path)),
            applied_to: None,
            was_absent: absent.contains(guard.path.as_os_str()),
            appeared: None,
            vanished: None,
            was_deleted: false,
            failures: 0,
        });
        let watched: Vec<_> = watched.collect();
        let lists = [
            (&policy.filesystem.deny, GuardKind::Deny),
            (&plan.workspace.protected, GuardKind::Protect),
            (&plan.holds.listed, GuardKind::Hold),
        ];
        let named = lists.iter().flat_map(|(list, kind)| list.iter().map(|path| (path.value.clone(), *kind)));
        Self {
            run: run.clone(),
            anchor: anchor.clone(),
            redirection: record.as_deref().map(Redirection::new).unwrap_or_default(),
            hidden_edits: HiddenEdits::default(),
            record,
            watched,
            linked: named.collect(),
            findings: Vec::new(),
            mount_points: MountPoints::default(),
        }
    }

    fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        let guarded = self.watched.iter().flat_map(|it| [&it.path].into_iter().chain(&it.in_upper));
        guarded.chain(&self.redirection.path)
    }

    /// Watches each path's parent, its ancestors up to one that exists, and what is in held
    /// directories. Returns false if the kernel has no watch to spare.
    pub fn watch_directories(&mut self, events: &mut Inotify) -> bool {
        let (opener, mut dirs) = (Opener::anchored(&self.anchor), BTreeSet::new());
        for path in self.paths() {
            for dir in path.ancestors().skip(1) {
                if !dirs.insert(dir.to_owned()) || opener.locate(dir).exists() {
                    break;
                }
            }
        }
        for top in self.watched.iter().filter(|it| it.kind == GuardKind::Hold && it.applied_to.is_none()) {
            dirs.extend(held::directories(&opener, &top.path, &self.run.plan.holds.except));
        }
        let mut is_watched = true;
        for dir in dirs {
            let around = self.record.as_ref().filter(|it| it.held.iter().any(|top| dir.starts_with(&**top)));
            is_watched &= events.watch(&dir, &opener.locate(&dir), around.is_some());
            if let Some(record) = around {
                self.hidden_edits.note_directory(&opener, &dir, record.since);
            }
        }
        is_watched
    }

    /// Returns whether a change at this path calls for a check.
    pub fn note_change(&mut self, changed: &Path) -> bool {
        let mut is_relevant = self.redirection.path.iter().any(|path| path.starts_with(changed));
        for watched in &mut self.watched {
            if watched.path.starts_with(changed)
                || watched.in_upper.as_ref().is_some_and(|path| path.starts_with(changed))
                || (watched.kind == GuardKind::Hold && changed.starts_with(&watched.path))
            {
                (watched.applied_to, is_relevant) = (None, true);
            }
        }
        is_relevant
    }

    /// Returns false if something waits for another check soon.
    pub fn check(&mut self) -> bool {
        let opener = Opener::anchored(&self.anchor);
        if let Some(record) = &self.record {
            self.findings.extend(self.redirection.remove(&self.run, record, &opener));
            self.hidden_edits.find_covered(record, &opener, &self.run.dir);
        }
        let (mut is_settled, mut remounted) = (true, None::<PathBuf>);
        for watched in self.watched.iter_mut().filter(|it| self.redirection.path.as_ref() != Some(&it.path)) {
            // A new overlay covers the guards that were below it.
            if remounted.as_ref().is_some_and(|dir| watched.path.starts_with(dir)) {
                watched.applied_to = None;
            }
            // A harness reads its settings again when they change, and a tool may have written these.
            if self.run.policy.harness.is_some() && watched.is_made_by_box(&opener) {
                watched.kind = GuardKind::Hide;
            }
            let Some(now) = watched.look(&opener) else {
                is_settled &= watched.appeared.is_none();
                continue;
            };
            if watched.kind == GuardKind::Hold {
                if watched.applied_to.is_none() {
                    remounted = Some(watched.path.clone());
                }
                if self.record.as_ref().is_some_and(|it| it.held.iter().any(|dir| **dir == watched.path)) {
                    self.mount_points.provide_exceptions(&opener, &self.run.plan, &watched.path);
                }
            }
            let applied = apply(&self.run, &self.linked, &opener, watched, &now);
            is_settled &= watched.note_result(&self.run, now, applied);
        }
        if let Some(record) = &self.record {
            let root = self.run.jail.root(self.run.policy.top_tier());
            self.hidden_edits.find_stale(record, &opener, &self.run.dir, root);
        }
        is_settled
    }

    /// Takes git directories that were found in the workspace, and may be local clones.
    pub fn part_from_clones(&mut self, git_dirs: &mut Vec<PathBuf>, has_run: bool) {
        let Some(record) = self.record.as_ref().filter(|_| !git_dirs.is_empty()) else { return };
        let opener = Opener::anchored(&self.anchor);
        let mut sweep = Sweep::new(record, &opener, &self.run.dir);
        git_dirs.drain(..).for_each(|git_dir| sweep.part_from_clone(&git_dir, has_run));
        self.findings.append(&mut sweep.findings);
    }

    /// The guarded paths that were gone for a while.
    pub fn deleted(&self) -> Vec<PathBuf> {
        let is_gone =
            |it: &GuardedPath| it.vanished.is_some_and(|since| since.elapsed() > LONGEST_REPLACEMENT);
        self.watched.iter().filter(|it| it.was_deleted || is_gone(it)).map(|it| it.path.clone()).collect()
    }
}

/// A link that the host made, or replaced, may have changed what the policy's paths lead to.
fn apply(
    run: &Run,
    linked: &[(PathBuf, GuardKind)],
    opener: &Opener,
    guard: &GuardedPath,
    now: &FileStatus,
) -> io::Result<()> {
    if now.kind != FileKind::Link && guard.kind != GuardKind::Pin {
        return run.jail.guard(&guard.path, guard.kind);
    }
    if now.kind == FileKind::Link {
        run.jail.guard(&guard.path, GuardKind::Pin)?;
    }
    // The box knows the workspace by the name that it had at the start.
    let (workspace, location) = (&run.policy.workspace, opener.locate(&run.policy.workspace));
    for (path, kind) in linked.iter().filter(|(path, _)| path.starts_with(&guard.path)) {
        // A link at a protected path that was absent goes to quarantine, and leads the host nowhere.
        if *kind != GuardKind::Deny && guard.kind != GuardKind::Pin {
            continue;
        }
        let Ok(real) = opener.locate(path).canonicalize() else { continue };
        let real = real.strip_prefix(&location).map_or(real.clone(), |below| workspace.join(below));
        run.jail.guard(&real, *kind)?;
    }
    Ok(())
}

impl GuardedPath {
    /// Whether the box has made a protected path in a held directory.
    fn is_made_by_box(&self, opener: &Opener) -> bool {
        self.kind == GuardKind::Protect && self.own_version(opener).is_some()
    }

    /// The box's own file at this path of a held directory. A deletion is a device there.
    fn own_version(&self, opener: &Opener) -> Option<FileStatus> {
        opener.status(self.in_upper.as_ref()?).filter(|status| status.kind != FileKind::Special)
    }

    /// What is at the path, if the guard has to be applied to it now.
    fn look(&mut self, opener: &Opener) -> Option<FileStatus> {
        let Some(now) = self.own_version(opener).or_else(|| opener.status(&self.path)) else {
            (self.applied_to, self.appeared) = (None, None);
            self.vanished.get_or_insert_with(Instant::now);
            return None;
        };
        self.was_deleted |= self.vanished.take().is_some_and(|since| since.elapsed() > LONGEST_REPLACEMENT);
        // Applying it again makes a held directory forget what it knew of the host's files.
        if self.kind != GuardKind::Hold && self.applied_to.is_some_and(|before| before.is_same_file(&now)) {
            return None;
        }
        let waits = self.was_absent && matches!(self.kind, GuardKind::Hold | GuardKind::Protect);
        if waits && self.appeared.get_or_insert_with(Instant::now).elapsed() < GRACE {
            return None;
        }
        Some(now)
    }

    /// Returns whether the guard is in place.
    fn note_result(&mut self, run: &Run, now: FileStatus, applied: io::Result<()>) -> bool {
        match applied {
            Ok(()) => {
                (self.applied_to, self.appeared) = (Some(now), None);
                (self.was_absent, self.failures) = (false, 0);
            }
            Err(error) if error.kind() == ErrorKind::NotFound || self.failures < MAX_FAILURES => {
                self.failures += 1
            }
            Err(error) => {
                let path = show(&run.policy.workspace, &self.path);
                run.stop(
                    OWN_FAILURE,
                    format!("stopped: {path} was replaced, and can't be guarded again: {error}"),
                );
            }
        }
        self.failures == 0
    }
}

//! Puts guards back, and removes git's redirections as they appear.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::policy::plan::{Guard, GuardKind};
use crate::run::Run;
use crate::status::OWN_FAILURE;
use crate::workspace::files::{Access, Kind, Status};
use crate::workspace::show;
use crate::workspace::sweep::record::Record;
use crate::workspace::sweep::{Finding, Sweep};

/// A protected path that appears may be git checking out a branch. Its writer gets this long to finish.
const GRACE: Duration = Duration::from_millis(100);
/// Editors and git replace a file faster than this. One that is gone for longer was deleted.
const LONGEST_REPLACEMENT: Duration = Duration::from_millis(500);
/// A guard can fail on a file that is being replaced again.
const MAX_FAILURES: u32 = 20;
/// More than the user would cause by hand.
const MAX_FINDINGS: usize = 10;

pub struct Guards<'a> {
    run: &'a Run,
    record: Option<&'a Record>,
    /// Made at the first check.
    watched: Option<Vec<Watched<'a>>>,
    /// Paths at which git would at once take its settings from elsewhere.
    redirections: Vec<PathBuf>,
    redirections_removed: usize,
    /// Each replaced file of git's settings, as it was when last read.
    configs_read: BTreeMap<&'a Path, Status>,
    pub findings: Vec<Finding>,
}

struct Watched<'a> {
    guard: &'a Guard,
    /// The file that the guard is known to be on.
    applied_to: Option<Status>,
    was_absent: bool,
    appeared: Option<Instant>,
    vanished: Option<Instant>,
    was_deleted: bool,
    failures: u32,
}

impl<'a> Guards<'a> {
    pub fn new(run: &'a Run, record: Option<&'a Record>) -> Self {
        let mut redirections = Vec::new();
        if let Some(record) = record {
            let absent = record.absent.iter().filter(|path| path.ends_with("commondir"));
            redirections.extend(absent.map(|path| path.0.clone()));
            let dot_git = record.workspace.join(".git");
            if !record.is_overlaid(&dot_git)
                && record.present(&dot_git).is_none()
                && record.repository().is_none()
            {
                redirections.push(dot_git);
            }
        }
        Self {
            run,
            record,
            watched: None,
            redirections,
            redirections_removed: 0,
            configs_read: BTreeMap::new(),
            findings: Vec::new(),
        }
    }

    fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.run.plan.guards.iter().map(|guard| &guard.path).chain(&self.redirections)
    }

    /// Where a change can matter: each path's parent, and its ancestors up to one that exists.
    pub fn directories(&self) -> BTreeSet<PathBuf> {
        let mut dirs = BTreeSet::new();
        for path in self.paths() {
            for dir in path.ancestors().skip(1) {
                if !dirs.insert(dir.to_owned()) || dir.exists() {
                    break;
                }
            }
        }
        dirs
    }

    /// Returns whether a change at this path calls for a check.
    pub fn note_change(&mut self, changed: &Path) -> bool {
        let is_relevant = self.paths().any(|path| path.starts_with(changed));
        if is_relevant {
            let watched = self.watched.iter_mut().flatten();
            watched.filter(|it| it.guard.path.starts_with(changed)).for_each(|it| it.applied_to = None);
        }
        is_relevant
    }

    /// Returns false if something waits for another check soon.
    pub fn check(&mut self) -> bool {
        let access = Access::default();
        self.remove_redirections(&access);
        let (run, record) = (self.run, self.record);
        let watched = self.watched.get_or_insert_with(|| {
            let was_absent =
                |guard: &Guard| record.is_some_and(|it| it.absent.iter().any(|it| **it == *guard.path));
            let watch = |guard| Watched {
                guard,
                applied_to: None,
                was_absent: was_absent(guard),
                appeared: None,
                vanished: None,
                was_deleted: false,
                failures: 0,
            };
            run.plan.guards.iter().map(watch).collect()
        });
        let mut is_settled = true;
        for watched in watched.iter_mut().filter(|it| !self.redirections.contains(&it.guard.path)) {
            is_settled &= watched.check(run, &access);
        }
        self.disarm_configs(&access);
        is_settled
    }

    /// The guarded paths that were gone for a while.
    pub fn deleted(&self) -> Vec<PathBuf> {
        let is_gone = |it: &Watched| it.vanished.is_some_and(|since| since.elapsed() > LONGEST_REPLACEMENT);
        let deleted = self.watched.iter().flatten().filter(|it| it.was_deleted || is_gone(it));
        deleted.map(|it| it.guard.path.clone()).collect()
    }

    /// An editor that polls `git status` would not wait for the sweep.
    fn disarm_configs(&mut self, access: &Access) {
        let Some(record) = self.record else { return };
        for config in record.present.iter().filter(|present| present.commands.is_some()) {
            let Some(now) = access.status(&config.path).filter(|now| !config.is_intact(now)) else {
                continue;
            };
            if self.configs_read.insert(&config.path, now) == Some(now) {
                continue;
            }
            let mut sweep = Sweep::new(record, access, &self.run.dir);
            sweep.blank_out_commands(config);
            self.findings.append(&mut sweep.findings);
            if self.findings.len() > MAX_FINDINGS {
                let path = record.show(&config.path);
                self.run.stop(
                    OWN_FAILURE,
                    format!("stopped: settings that run commands keep appearing in {path}"),
                );
            }
        }
    }

    fn remove_redirections(&mut self, access: &Access) {
        let Some(record) = self.record else { return };
        for path in &self.redirections {
            // A `.git` directory is a new repository, which the sweep settles.
            if access.status(path).is_none_or(|status| status.is_dir() && path.ends_with(".git")) {
                continue;
            }
            let mut sweep = Sweep::new(record, access, &self.run.dir);
            sweep.seize(path, "would have sent the host's git to other config and hooks");
            self.findings.append(&mut sweep.findings);
            self.redirections_removed += 1;
            if self.redirections_removed > 1 {
                let reason = format!(
                    "stopped: {} appeared, the second redirection of git in this run",
                    record.show(path)
                );
                return self.run.stop(OWN_FAILURE, reason);
            }
        }
    }
}

/// A link that the host made, or replaced, may have changed what the policy's paths lead to.
fn apply(run: &Run, guard: &Guard, now: &Status) -> std::io::Result<()> {
    if now.kind != Kind::Link && guard.kind != GuardKind::Pin {
        return run.jail.guard(&guard.path, guard.kind);
    }
    if now.kind == Kind::Link {
        run.jail.guard(&guard.path, GuardKind::Pin)?;
    }
    // A link at a protected path that was absent goes to quarantine, and leads the host nowhere.
    let protected = run.plan.workspace.protected.iter().filter(|_| guard.kind == GuardKind::Pin);
    let denied = run.policy.filesystem.deny.iter().map(|path| (&path.value, GuardKind::Deny));
    let named = denied.chain(protected.map(|path| (&path.value, GuardKind::Protect)));
    named
        .filter(|(path, _)| path.starts_with(&guard.path))
        .try_for_each(|(path, kind)| path.canonicalize().map_or(Ok(()), |real| run.jail.guard(&real, kind)))
}

impl Watched<'_> {
    fn check(&mut self, run: &Run, access: &Access) -> bool {
        let Guard { path, kind, .. } = self.guard;
        let Some(now) = access.status(path) else {
            (self.applied_to, self.appeared) = (None, None);
            self.vanished.get_or_insert_with(Instant::now);
            return true;
        };
        self.was_deleted |= self.vanished.take().is_some_and(|since| since.elapsed() > LONGEST_REPLACEMENT);
        if self.applied_to.is_some_and(|before| before.is_same_file(&now)) {
            return true;
        }
        if self.was_absent
            && *kind == GuardKind::Protect
            && self.appeared.get_or_insert_with(Instant::now).elapsed() < GRACE
        {
            return false;
        }
        match apply(run, self.guard, &now) {
            Ok(()) => (self.applied_to, self.was_absent, self.failures) = (Some(now), false, 0),
            Err(error) if error.kind() == ErrorKind::NotFound || self.failures < MAX_FAILURES => {
                self.failures += 1
            }
            Err(error) => {
                let path = show(&run.policy.workspace, path);
                run.stop(
                    OWN_FAILURE,
                    format!("stopped: {path} was replaced, and can't be guarded again: {error}"),
                );
            }
        }
        self.failures == 0
    }
}

//! The workspace's part in a run, from the plan to the exit report.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};

use super::files::walk::Walk;
use super::files::{Anchor, Opener};
use super::report::{self, Baseline, ChangeKind, FileChange, Summary};
use super::review::{self, Review};
use super::show::{file_event, list};
use super::sweep::pending::PendingSweep;
use super::sweep::record::StartRecord;
use super::sweep::{self, Disposition, Sweep, SweepFinding};
use super::watch::{Guards, MountPoints, Seen, Watcher};
use crate::audit::{self, Decision, Event};
use crate::fd::open_exact;
use crate::paths::open_without_links;
use crate::policy::Policy;
use crate::policy::plan::{GuardKind, MountKind, Plan};
use crate::run::{Run, Service};
use crate::state::create_private_dir;
use crate::text::printable_path;
use crate::within::is_within;

pub struct Setup {
    /// The directories that `--review` puts under overlays.
    overlaid: Vec<PathBuf>,
    /// Once prepared. There is none under `--plan`, where the box can change nothing.
    record: Option<StartRecord>,
    mount_points: MountPoints,
}

/// Turns the workspace's mount into an overlay for `--review`.
pub fn plan(policy: &Policy, plan: &mut Plan) -> Result<Setup> {
    let overlaid = if policy.mode.review { review::plan(policy, plan)? } else { Vec::new() };
    Ok(Setup { overlaid, record: None, mount_points: MountPoints::default() })
}

impl Setup {
    /// Makes the overlays' directories.
    pub fn prepare(&mut self, policy: &Policy, plan: &Plan, run_dir: &Path) -> Result<()> {
        if policy.mode.review {
            self.record = Some(review::prepare(policy, plan, &self.overlaid, run_dir)?);
        } else if !policy.mode.plan {
            create_private_dir(&review::store(run_dir))?;
            self.mount_points.provide_all(policy, plan);
        }
        Ok(())
    }

    /// Notes what the sweep needs, unless [`Self::prepare`] has done so for a review.
    pub fn take_record(&mut self, policy: &Policy, plan: &Plan) -> Result<()> {
        if self.record.is_none() && !policy.mode.plan {
            self.record = Some(StartRecord::take(policy, plan, &[])?);
        }
        Ok(())
    }

    /// The guarded paths that were absent just now, where the box sees the host's directory as it is.
    /// One that appears is guarded by the watcher.
    pub fn absent_in_box<'a>(&'a self, plan: &'a Plan) -> HashSet<&'a OsStr> {
        let Some(record) = &self.record else { return HashSet::new() };
        let overlays: Vec<_> = record.held.iter().filter(|dir| record.present(dir).is_some()).collect();
        let is_hosts = |path: &Path| {
            plan.mount_over(path).is_some_and(|mount| matches!(mount.kind, MountKind::Host(_)))
                && !overlays.iter().any(|dir| is_within(path, dir))
        };
        let denied =
            plan.guards.iter().filter(|guard| guard.kind == GuardKind::Deny).map(|guard| &*guard.path);
        let denied = denied.filter(|path| matches!(open_without_links(path), Some(None)));
        let absent = record.absent.iter().map(|path| &**path).chain(denied);
        absent.filter(|path| is_hosts(path)).map(Path::as_os_str).collect()
    }
}

pub struct Watch {
    run: Arc<Run>,
    anchor: Anchor,
    sweep: Option<(Arc<StartRecord>, PendingSweep)>,
    watcher: Watcher,
}

/// Called when init exists and CMD hasn't started. Keeps `plan.guards` in force as the host changes files.
pub fn open(run: &Arc<Run>, Setup { record, mount_points, .. }: Setup) -> Result<Watch> {
    let anchor = Anchor::open(&run.policy.workspace).context("the workspace has vanished")?;
    let sweep = record.map(|record| begin_sweep(run, record)).transpose()?;
    let record = sweep.as_ref().map(|(record, _)| record.clone());
    let mut baseline = Baseline::default();
    if let Some(record) = &record {
        let repository = run.plan.workspace.repository.as_ref();
        baseline = Baseline::start(&anchor, &record.workspace, repository, record.since);
        mention_read_only(run, record);
    }
    let mut guards = Guards::new(run, (&run.policy, &run.plan), Path::new("/"), &anchor, record);
    guards.mount_points = mount_points;
    Ok(Watch { run: run.clone(), anchor, sweep, watcher: Watcher::new(guards, baseline)? })
}

/// The same for the guards of a widened plan below a directory that a live box is about to get.
pub fn watch_granted(run: &Arc<Run>, policy: &Policy, plan: &Plan, root: &Path) -> Result<Watch> {
    let describe = || format!("cannot open {}", printable_path(root));
    let dir = if root.is_dir() { root } else { root.parent().unwrap_or(root) };
    let anchor = Anchor::open(dir).with_context(describe)?;
    let record = StartRecord::take_for_grant(policy, plan, root)?;
    let needs_sweep = root.is_dir() && !(record.present.is_empty() && record.absent.is_empty());
    let sweep = needs_sweep.then(|| begin_sweep(run, record)).transpose()?;
    let guards =
        Guards::new(run, (policy, plan), root, &anchor, sweep.as_ref().map(|(record, _)| record.clone()));
    let mut watcher = Watcher::new(guards, Baseline::default())?;
    watcher.start()?;
    Ok(Watch { run: run.clone(), anchor, sweep, watcher })
}

fn begin_sweep(run: &Run, mut record: StartRecord) -> Result<(Arc<StartRecord>, PendingSweep)> {
    record.init_pid = Some(run.jail.init_pid());
    let due = PendingSweep::begin(&run.policy.dirs.state, &run.id, &mut record)?;
    Ok((Arc::new(record), due))
}

/// Init makes a held directory read-only where it can't put an overlay on it.
fn mention_read_only(run: &Run, record: &StartRecord) {
    let root = run.jail.root(run.policy.top_tier());
    let is_read_only = |dir: &Path| {
        let status = open_exact(root, dir, rustix::fs::OFlags::PATH).and_then(rustix::fs::fstatvfs);
        status.is_ok_and(|status| status.f_flag.contains(rustix::fs::StatVfsMountFlags::RDONLY))
    };
    let is_dir = |dir: &Path| record.present(dir).is_some_and(|present| present.status.is_dir());
    let refused = record.held.iter().filter(|dir| is_dir(dir) && is_read_only(dir));
    let names: Vec<_> = refused.map(|dir| record.show(dir)).collect();
    if !names.is_empty() {
        run.notice(format!(
            "{}: read-only in this run. Holding writes for `apply` needs overlayfs, no mount inside the \
             directory, and XDG_STATE_HOME on a local file system with user xattrs",
            list(names)
        ));
    }
}

impl Service for Watch {
    fn sockets(&self) -> Vec<BorrowedFd<'_>> {
        Vec::new()
    }

    fn start(&mut self) -> Result<()> {
        self.watcher.start()
    }
}

/// What the user hears at exit.
#[derive(Debug, Default)]
pub struct ExitReport {
    /// Shown even with `--quiet`.
    pub warnings: Vec<String>,
    pub summary: Vec<String>,
}

impl Watch {
    /// Called when the box is dead: sweeps, and logs the changes. Once it has moved a file, whatever
    /// goes wrong is one more warning, so that the user still hears of the move.
    pub fn finish(self) -> Result<ExitReport> {
        let Self { run, anchor, sweep, watcher } = self;
        let Seen { baseline, mut findings, deleted, mount_points } = watcher.finish()?;
        drop(mount_points);
        let Some((record, due)) = sweep else { return Ok(ExitReport::default()) };
        let mut record = Arc::unwrap_or_clone(record);
        record.note_deleted(&deleted);
        let opener = Opener::anchored(&anchor);
        record.forget_replaced(&opener);
        let mut sweep = Sweep::new(&record, &opener, &run.dir);
        let found = sweep.run(&run.policy.dirs.state, baseline.open_index.as_ref());
        findings.append(&mut sweep.findings);
        let mut warnings = Vec::from_iter(renamed(&record, &anchor));
        warnings.extend(sweep::describe(&findings, &run.dir));

        let mut summary = Summary::default();
        if record.is_walked() {
            summary = summarize(&opener, &record, &found, &findings, &baseline);
        }
        if !record.is_grant {
            match Review::seal(&run.id, &run.dir, (&record, &anchor), &baseline) {
                Ok(review) if run.policy.mode.review => {
                    summary = review.summarize();
                    warnings.extend(review.advice());
                }
                Ok(review) => {
                    summary.events.extend(review.held_events());
                    warnings.extend(review.advice());
                }
                Err(error) => warnings.push(format!("{error:#}")),
            }
            summary.lines.extend(report::private_writes(&run, record.since));
        }
        warnings.extend(due.done().err().map(|error| format!("{error:#}")));
        let events = findings.iter().map(|finding| finding_event(&record.workspace, finding));
        // If the log fails, the run says so itself.
        let _ = events.chain(summary.events).all(|event| run.record(Event::File(event)));
        Ok(ExitReport { warnings, summary: summary.lines })
    }
}

fn renamed(record: &StartRecord, anchor: &Anchor) -> Option<String> {
    let location = anchor.locate(&record.workspace);
    if location == *record.workspace || !location.exists() {
        return None;
    }
    let (old, new) = (printable_path(&record.workspace), printable_path(&location));
    Some(format!("{old} became {new} during the run, and the box went on working in it"))
}

fn summarize(
    opener: &Opener,
    record: &StartRecord,
    found: &Walk,
    findings: &[SweepFinding],
    baseline: &Baseline,
) -> Summary {
    let StartRecord { workspace, since, .. } = record;
    let mut changes = report::classify(opener, workspace, found, baseline, *since);
    // The walk came before the sweep took these away.
    let taken = findings.iter().filter(|it| it.disposition == Disposition::Quarantined);
    let taken: HashSet<_> = taken.map(|it| &it.path).collect();
    changes.retain(|change| !taken.contains(&change.path) || opener.status(&change.path).is_some());
    // Mount points come and go in these.
    let own: Vec<_> = record.held.iter().chain(&record.hold_except).map(|dir| &dir.0).collect();
    changes.retain(|change| change.status.is_some_and(|it| !it.is_dir()) || !own.contains(&&change.path));
    for dot_git in found.dot_gits.iter().filter(|path| path.parent() != Some(workspace)) {
        let config = opener.status(&dot_git.join("config")).filter(|status| status.changed_since(*since));
        if let Some(status) = config.and(opener.status(dot_git)) {
            let is_new = status.born.is_some_and(|born| born.is_since(*since));
            let kind = if is_new { ChangeKind::Added } else { ChangeKind::Modified };
            changes.push(FileChange::new(dot_git, kind, Some(status)));
        }
    }
    report::summarize(opener, workspace, changes, |path| baseline.staged_content(opener, path))
}

fn finding_event(workspace: &Path, finding: &SweepFinding) -> audit::File {
    let (change, decision) = match finding.disposition {
        Disposition::Quarantined => ("quarantined", Some(Decision::Deny)),
        Disposition::Left | Disposition::Noted => ("flagged", None),
    };
    audit::File { decision, ..file_event(workspace, &finding.path, change, Some(finding.message.clone())) }
}

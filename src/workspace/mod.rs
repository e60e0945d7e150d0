//! Protected files, the exit report and review mode.

mod files;
mod git;
mod report;
pub mod review;
mod sweep;
mod watch;

use std::collections::{BTreeSet, HashSet};
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, PidfdFlags};

pub use self::files::transfer::remove_tree;

use self::files::Access;
use self::files::walk::Walk;
use self::report::{Baseline, Change, ChangeKind, Summary};
use self::review::Review;
use self::sweep::record::{PendingSweep, Record};
use self::sweep::{Finding, Outcome, Quarantine, Sweep};
use self::watch::{Seen, Watcher};
use crate::audit::{self, Decision, Event};
use crate::policy::Policy;
use crate::policy::plan::Plan;
use crate::run::{Run, Service};
use crate::state::Dirs;
use crate::text::printable_path;

/// Finishes the sweeps that killed runs left undone in this workspace, and says what it did.
pub fn recover(dirs: &Dirs, workspace: &Path) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    for due in PendingSweep::abandoned(&dirs.state, workspace) {
        let (record, run_dir) = (due.record()?, dirs.runs().join(&due.run_id));
        if record.workspace_remains() {
            record.init_pid.inspect(|pid| wait_for_exit(*pid));
            let access = Access::default();
            let mut sweep = Sweep::new(&record, &access, &run_dir);
            sweep.run(&dirs.state, None);
            let id = &due.run_id;
            lines.push(match record.init_pid {
                Some(_) => format!("run {id} was killed before its sweep of the workspace: finished it now"),
                None => format!("`agentbox apply {id}` was interrupted: finished its sweep of the workspace"),
            });
            lines.extend(sweep::describe(&sweep.findings, &run_dir));
            if record.init_pid.is_some() && review::is_review(&run_dir) {
                let sealed = Review::seal(id, &run_dir, &Baseline::default());
                lines
                    .extend(sealed.map_or_else(|error| vec![format!("{error:#}")], |review| review.advice()));
            }
        }
        due.done()?;
    }
    Ok(lines)
}

/// [`recover`] for a command that loads no policy: for each workspace around the current directory.
pub fn recover_here(dirs: &Dirs) -> Result<Vec<String>> {
    let Ok(here) = std::env::current_dir() else { return Ok(Vec::new()) };
    let owed: BTreeSet<_> =
        PendingSweep::workspaces(&dirs.state, |_| true).filter(|it| here.starts_with(it)).collect();
    Ok(owed.iter().map(|workspace| recover(dirs, workspace)).collect::<Result<Vec<_>>>()?.concat())
}

/// A box outlives its killed supervisor by a moment. The pid may be another process's by now.
fn wait_for_exit(pid: u32) {
    let pid = i32::try_from(pid).ok().and_then(Pid::from_raw);
    if let Some(process) = pid.and_then(|pid| rustix::process::pidfd_open(pid, PidfdFlags::empty()).ok()) {
        let timeout = Timespec { tv_sec: 2, tv_nsec: 0 };
        let _ = rustix::event::poll(&mut [PollFd::new(&process, PollFlags::IN)], Some(&timeout));
    }
}

/// Whether a run's directory holds something that only the user may remove.
pub fn holds_pending_work(run_dir: &Path) -> bool {
    let is_this_run = |id: &str| run_dir.ends_with(id);
    review::is_pending(run_dir)
        || !Quarantine::of_run(run_dir).is_empty()
        || run_dir
            .ancestors()
            .nth(2)
            .is_some_and(|state| PendingSweep::workspaces(state, is_this_run).next().is_some())
}

/// Deletes what a run has in quarantine, and returns whether there was anything.
pub fn empty_quarantine(run_dir: &Path) -> Result<bool> {
    let quarantine = Quarantine::of_run(run_dir);
    let had_files = !quarantine.is_empty();
    remove_tree(quarantine.dir())
        .with_context(|| format!("cannot remove {}", printable_path(quarantine.dir())))?;
    Ok(had_files)
}

pub struct Setup {
    /// The directories that `--review` puts under overlays.
    overlaid: Vec<PathBuf>,
    /// Once prepared. There is none under `--plan`, where the box can change nothing.
    record: Option<Record>,
}

/// Turns the workspace's mount into an overlay for `--review`.
pub fn plan(policy: &Policy, plan: &mut Plan) -> Result<Setup> {
    let overlaid = if policy.mode.review { review::plan(policy, plan)? } else { Vec::new() };
    Ok(Setup { overlaid, record: None })
}

impl Setup {
    /// Makes the overlays' directories, and notes what the sweep needs.
    pub fn prepare(&mut self, policy: &Policy, plan: &Plan, run_dir: &Path) -> Result<()> {
        if policy.mode.review {
            self.record = Some(review::prepare(policy, plan, &self.overlaid, run_dir)?);
        } else if !policy.mode.plan {
            self.record = Some(Record::take(policy, plan, &[])?);
        }
        Ok(())
    }
}

pub struct Watch {
    run: Arc<Run>,
    sweep: Option<(Arc<Record>, PendingSweep)>,
    watcher: Watcher,
}

/// Called when init exists and CMD hasn't started. Keeps `plan.guards` in force as the host changes files.
pub fn open(run: &Arc<Run>, Setup { record, .. }: Setup) -> Result<Watch> {
    let (mut sweep, mut baseline) = (None, Baseline::default());
    if let Some(mut record) = record {
        record.init_pid = Some(run.jail.init_pid());
        let due = PendingSweep::begin(&run.policy.dirs.state, &run.id, &mut record)?;
        baseline = Baseline::glance(&record.workspace, run.plan.workspace.repository.as_ref(), record.since);
        sweep = Some((Arc::new(record), due));
    }
    let watcher = Watcher::new(run, sweep.as_ref().map(|(record, _)| record.clone()), baseline)?;
    Ok(Watch { run: run.clone(), sweep, watcher })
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
pub struct Report {
    /// Shown even with `--quiet`.
    pub warnings: Vec<String>,
    pub summary: Vec<String>,
}

impl Watch {
    /// Called when the box is dead: sweeps, and logs the changes.
    pub fn finish(self) -> Result<Report> {
        let Self { run, sweep, watcher } = self;
        let Seen { baseline, mut findings, deleted, config_refused } = watcher.finish()?;
        let Some((record, due)) = sweep else { return Ok(Report::default()) };
        let mut record = Arc::unwrap_or_clone(record);
        record.count_as_absent(&deleted);
        let access = Access::default();
        let mut sweep = Sweep::new(&record, &access, &run.dir);
        let found = sweep.run(&run.policy.dirs.state, baseline.held_index.as_ref());
        findings.append(&mut sweep.findings);
        let mut warnings = sweep::describe(&findings, &run.dir);
        let mut advice = Vec::new();
        let summary = if run.policy.mode.review {
            let review = Review::seal(&run.id, &run.dir, &baseline);
            advice = review.as_ref().map_or_else(|error| vec![format!("{error:#}")], Review::advice);
            review.map(|review| review.summarize()).unwrap_or_default()
        } else {
            warnings.extend(config_refused.then(|| report::protected::CONFIG_REFUSED.to_owned()));
            warnings.extend(report::protected::left_behind(&access, &record, &baseline));
            summarize(&access, &record, &found, &findings, &baseline)
        };
        due.done()?;
        let events = findings.iter().map(|finding| finding_event(&record.workspace, finding));
        // If the log fails, the run says so itself.
        let _ = events.chain(summary.events).all(|event| run.record(Event::File(event)));
        warnings.append(&mut advice);
        Ok(Report { warnings, summary: summary.lines })
    }
}

fn summarize(
    access: &Access,
    record: &Record,
    found: &Walk,
    findings: &[Finding],
    baseline: &Baseline,
) -> Summary {
    let Record { workspace, since, .. } = record;
    let mut changes = report::changes::classify(access, workspace, found, baseline, *since);
    // The walk came before the sweep took these away.
    let taken: HashSet<_> =
        findings.iter().filter(|it| it.outcome == Outcome::Quarantined).map(|it| &it.path).collect();
    changes.retain(|change| !taken.contains(&change.path) || access.status(&change.path).is_some());
    for dot_git in found.dot_gits.iter().filter(|path| path.parent() != Some(workspace)) {
        let config = access.status(&dot_git.join("config")).filter(|status| status.changed_since(*since));
        if let Some(status) = config.and(access.status(dot_git)) {
            let is_new = status.born.is_some_and(|born| born.is_since(*since));
            changes.push(Change::new(
                dot_git,
                if is_new { ChangeKind::Added } else { ChangeKind::Modified },
                Some(status),
            ));
        }
    }
    report::summarize(access, workspace, changes, |path| baseline.staged_content(access, path))
}

fn finding_event(workspace: &Path, finding: &Finding) -> audit::File {
    let (change, decision) = match finding.outcome {
        Outcome::Quarantined => ("quarantined", Some(Decision::Deny)),
        Outcome::Removed => ("deleted", None),
        Outcome::Left | Outcome::Noted => ("flagged", None),
    };
    audit::File { decision, ..file_event(workspace, &finding.path, change, Some(finding.message.clone())) }
}

fn file_event(workspace: &Path, path: &Path, change: &str, reason: Option<String>) -> audit::File {
    let path = from_workspace(workspace, path).to_string_lossy().into_owned();
    audit::File { path, change: change.to_owned(), decision: None, reason }
}

fn from_workspace<'p>(workspace: &Path, path: &'p Path) -> &'p Path {
    match path.strip_prefix(workspace) {
        Ok(relative) if relative.as_os_str().is_empty() => Path::new("."),
        relative => relative.unwrap_or(path),
    }
}

/// A path for a line of text: printable, from the workspace if it lies there, and cut if very long.
fn show(workspace: &Path, path: &Path) -> String {
    const EACH_END: usize = 100;
    let shown: Vec<char> = printable_path(from_workspace(workspace, path)).chars().collect();
    match shown.len().checked_sub(EACH_END).filter(|tail| *tail > EACH_END) {
        Some(tail) => shown[..EACH_END].iter().chain(&['…']).chain(&shown[tail..]).collect(),
        None => shown.into_iter().collect(),
    }
}

/// The first few of a list, and how many more it has.
fn list(items: impl IntoIterator<Item = String, IntoIter: ExactSizeIterator>) -> String {
    const MOST: usize = 8;
    let items = items.into_iter();
    let more = items.len().saturating_sub(MOST);
    let shown = items.take(MOST).collect::<Vec<_>>().join(", ");
    if more == 0 { shown } else { format!("{shown} and {more} more") }
}

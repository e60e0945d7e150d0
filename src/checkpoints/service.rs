//! The thread that takes a live run's checkpoints as its steps ask for them.

use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::node::{Change, Node, RawPath, Subject, Unsaved};
use super::reach::Reach;
use super::recorder::{HEARTBEAT, Recorder};
use super::scope::Limits;
use super::store::Store;
use super::timeline::{Cause, Header, Timeline};
use super::{collect, git};
use crate::audit::{self, Event, Occasion};
use crate::git::Deferred;
use crate::git::id::Hash;
use crate::policy::plan::GuardKind;
use crate::policy::profiles;
use crate::run::Run;
use crate::steps::Steps;

const LOGGED_CHANGES: usize = 100;
/// In all of a run's records. After them, only the last checkpoint is taken.
const MAX_CHANGES: usize = 2_000_000;
/// How long a harness on a terminal waits, so that what isn't saved is named before it draws.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Checkpoints {
    run: Arc<Run>,
    /// Returns `None` if the first checkpoint failed.
    thread: Option<JoinHandle<Option<Recorder>>>,
}

/// Starts the first checkpoint, and returns when CMD may start.
pub fn open(run: &Arc<Run>, deferred: Deferred) -> Result<Checkpoints> {
    let mut checkpoints = Checkpoints { run: run.clone(), thread: None };
    if !run.policy.checkpoints.are_taken() {
        return Ok(checkpoints);
    }
    run.steps.start_checkpoints();
    let (for_thread, builder) = (run.clone(), std::thread::Builder::new().name("checkpoints".into()));
    checkpoints.thread =
        Some(builder.spawn(move || serve(&for_thread, deferred)).context("cannot start a thread")?);
    // A harness changes nothing before a command or a connection, and those wait. Other programs may.
    let is_harness = profiles::is_a_harness(&run.policy.command);
    let waits = !is_harness || rustix::termios::isatty(rustix::stdio::stderr());
    if waits && !run.steps.wait(Steps::FIRST, PATIENCE) {
        run.notice(
            "still saving the workspace for `undo`; checkpoints.enabled = false turns that off".into(),
        );
    }
    if !is_harness {
        run.steps.wait(Steps::FIRST, Duration::MAX);
    }
    Ok(checkpoints)
}

impl Checkpoints {
    /// Called after the sweep. Takes the last checkpoint, and returns the summary's lines.
    pub fn finish(self) -> Vec<String> {
        let Self { run, thread } = self;
        run.steps.stop_checkpoints();
        let Some(mut recorder) = thread.and_then(|thread| thread.join().ok()?) else { return Vec::new() };
        if let Err(error) = take(&run, &mut recorder, Occasion::Exit, Cause::Exit(run.steps.count())) {
            run.notice(format!("the last checkpoint failed, and `undo` will take it: {error:#}"));
            return Vec::new();
        }
        recorder.close();
        let offer = |lost| format!("deleted or reset: {lost}. `agentbox undo {}` brings that back", run.id);
        let mut lines = Vec::from_iter(recorder.lost_work().map(offer));
        let has_grown = recorder.store.stored() > recorder.timeline.header.limits.run / 8;
        drop(recorder);
        lines.extend(collect::collect_if_due(&run.policy.dirs, &run.policy.workspace, has_grown));
        lines
    }
}

/// However the thread ends, no step waits for it any longer.
struct Release<'a>(&'a Steps);

impl Drop for Release<'_> {
    fn drop(&mut self) {
        self.0.stop_checkpoints();
    }
}

fn serve(run: &Run, mut deferred: Deferred) -> Option<Recorder> {
    let _release = Release(&run.steps);
    let complain = |error| run.notice(format!("this run has no checkpoints, and can't be undone: {error:#}"));
    let mut recorder = take_first(run).map_err(complain).ok()?;
    run.steps.end_checkpoint();
    while run.steps.takes_checkpoints() {
        recorder.note_alive();
        let Some((occasion, count)) = run.steps.next_checkpoint(HEARTBEAT) else { continue };
        // Checkpoints read the host's repository alone, so they hold nothing that its table refuses.
        deferred.catch_up();
        if let Err(error) = take(run, &mut recorder, occasion, Cause::Checkpoint(count)) {
            run.notice(format!(
                "checkpoints have stopped, so `undo` can't tell later steps apart: {error:#}"
            ));
            break;
        }
        run.steps.end_checkpoint();
    }
    Some(recorder)
}

fn take_first(run: &Run) -> Result<Recorder> {
    let start = Instant::now();
    let store = Store::open(&run.policy.dirs.project(&run.policy.workspace))?;
    let mut recorder = Recorder::open(Timeline::new(&run.dir, header(run))?, store)?;
    for line in recorder.take_first()? {
        run.notice(format!("checkpoints leave out {line}"));
    }
    log(run, &recorder, &[], Occasion::Start, start, 0);
    Ok(recorder)
}

fn take(run: &Run, recorder: &mut Recorder, occasion: Occasion, cause: Cause) -> Result<()> {
    let (start, stored) = (Instant::now(), recorder.store.stored());
    let recorded: usize = recorder.timeline.records.iter().map(|record| record.changes.len()).sum();
    ensure!(recorded < MAX_CHANGES || occasion == Occasion::Exit, "the run made over {MAX_CHANGES} changes");
    let is_recorded = recorder.take(cause)?;
    let Some((last, earlier)) = recorder.timeline.records.split_last().filter(|_| is_recorded) else {
        // The command's own event says as much.
        if occasion != Occasion::Command {
            log(run, recorder, &[], occasion, start, stored);
        }
        return Ok(());
    };
    let lacks_room = |change: &Change| change.after.as_ref().and_then(Node::unsaved) == Some(Unsaved::NoRoom);
    if last.changes.iter().any(lacks_room)
        && !earlier.iter().flat_map(|record| &record.changes).any(lacks_room)
    {
        let limit = recorder.timeline.header.limits.explain(Unsaved::NoRoom);
        run.notice(format!("checkpoints leave out new content from here on ({limit})"));
    }
    log(run, recorder, &last.changes, occasion, start, stored);
    Ok(())
}

fn log(run: &Run, recorder: &Recorder, changes: &[Change], at: Occasion, start: Instant, stored_before: u64) {
    let header = &recorder.timeline.header;
    let is_told = |change: &&Change| match &change.subject {
        Subject::Path(_) => change.sides().any(|node| !matches!(node, Node::Dir { .. })),
        Subject::Git(_, name) => git::is_of_interest(name),
    };
    let changes = changes.iter().filter(is_told);
    let event = |change: &Change| audit::File {
        path: header.path_of(&change.subject).to_string_lossy().into(),
        change: change.word().into(),
        decision: None,
        reason: None,
    };
    // If the log fails, the run says so itself.
    let _ = run.record(Event::Checkpoint(audit::Checkpoint {
        at,
        changed: changes.clone().count() as u64,
        changes: changes.take(LOGGED_CHANGES).map(event).collect(),
        stored: recorder.store.stored() - stored_before,
        milliseconds: start.elapsed().as_millis().try_into().unwrap_or(u64::MAX),
    }));
}

fn header(run: &Run) -> Header {
    let (workspace, settings) = (&run.policy.workspace, &run.policy.checkpoints);
    let inside = |path: &Path| Some(RawPath(path.strip_prefix(workspace).ok()?.to_owned()));
    let repositories = git::repositories(workspace, run.plan.workspace.repository.as_ref());
    let git_dirs = repositories.iter().flat_map(|repository| [&*repository.git_dir, &*repository.common_dir]);
    let guards = run.plan.guards.iter().filter(|guard| guard.kind != GuardKind::Pin);
    let closed = git_dirs.chain([&*run.policy.dirs.state]).chain(guards.map(|guard| &*guard.path));
    let reach = Reach::new(
        closed.filter_map(inside).collect(),
        run.plan.holds.except.iter().filter_map(|path| inside(path)).collect(),
    );
    let protected = run.plan.workspace.protected.iter().chain(&run.plan.holds.listed);
    Header {
        workspace: RawPath(workspace.clone()),
        hash: repositories.first().map_or(Hash::Sha256, |repository| repository.hash),
        limits: Limits {
            file: settings.max_file.value,
            ignored_file: settings.max_ignored_file.value,
            run: settings.max_run.value,
        },
        reach,
        protected: protected.filter_map(|path| inside(&path.value)).collect(),
        repositories,
    }
}

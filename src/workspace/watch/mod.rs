//! Keeps the guards in force while the host changes files under them.

mod changes;
mod guards;

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec};

use self::changes::Changes;
use self::guards::Guards;
use super::report::Baseline;
use super::sweep::Finding;
use super::sweep::record::Record;
use crate::run::Run;

/// Between checks when the kernel has no watch to spare.
const POLL: Duration = Duration::from_millis(50);
/// Between checks otherwise: another machine's changes to a shared file system raise no event.
const BACKSTOP: Duration = Duration::from_secs(2);
/// A run that lasts this long can afford to learn more names for its report.
const LEARN_AFTER: Duration = Duration::from_secs(1);

pub struct Watcher {
    stop: Arc<OwnedFd>,
    /// Until the thread takes it.
    work: Option<Box<dyn FnOnce() -> Seen + Send>>,
    thread: Option<JoinHandle<Seen>>,
}

/// What the watcher learnt during the run.
#[derive(Default)]
pub struct Seen {
    pub baseline: Baseline,
    pub findings: Vec<Finding>,
    /// Guarded paths that were gone for a while, so that the box could supply them.
    pub deleted: Vec<PathBuf>,
    /// Whether a git gave up on writing the repository's config.
    pub config_refused: bool,
}

impl Watcher {
    pub fn new(run: &Arc<Run>, record: Option<Arc<Record>>, baseline: Baseline) -> Result<Self> {
        let stop = Arc::new(rustix::event::eventfd(0, EventfdFlags::CLOEXEC)?);
        let mut changes = Changes::default();
        let repository = run.plan.workspace.repository.as_ref().filter(|_| record.is_some());
        let config_lock = repository.map(|repository| repository.common_dir.join("config.lock"));
        if let Some(repository) = repository {
            changes.watch(&repository.common_dir);
        }
        let (run, stopped) = (run.clone(), stop.clone());
        let work = move || {
            let guards = Guards::new(&run, record.as_deref());
            keep_watch(guards, changes, &stopped, config_lock.as_deref(), baseline)
        };
        Ok(Self { stop, work: Some(Box::new(work)), thread: None })
    }

    pub fn start(&mut self) -> Result<()> {
        let spawn = |work| std::thread::Builder::new().name("workspace".into()).spawn(work);
        let thread = self.work.take().map(spawn).transpose();
        self.thread = thread.context("cannot start a thread to watch the workspace")?;
        Ok(())
    }

    pub fn finish(self) -> Result<Seen> {
        rustix::io::write(&self.stop, &1_u64.to_ne_bytes())?;
        match self.thread {
            Some(thread) => thread.join().map_err(|_| anyhow!("the workspace's watcher failed")),
            None => Ok(self.work.map(|work| work()).unwrap_or_default()),
        }
    }
}

fn keep_watch(
    mut guards: Guards,
    mut changes: Changes,
    stop: &OwnedFd,
    config_lock: Option<&Path>,
    mut baseline: Baseline,
) -> Seen {
    let started = Instant::now();
    let (mut next_check, mut config_refused) = (started, false);
    loop {
        let learn_at = baseline.has_more().then_some(started + LEARN_AFTER);
        let is_over = wait(stop, &changes, learn_at.map_or(next_check, |at| at.min(next_check)));
        let mut is_due = Instant::now() >= next_check;
        changes.drain(|path, is_removal| {
            config_refused |= is_removal && Some(path) == config_lock;
            is_due |= guards.note_change(path);
        });
        if is_over {
            return Seen { baseline, deleted: guards.deleted(), findings: guards.findings, config_refused };
        }
        if is_due {
            // Watches first, so that nothing falls between a check and the next event.
            let is_watched = guards.directories().iter().filter(|dir| !changes.watch(dir)).count() == 0;
            let is_settled = guards.check();
            next_check = Instant::now() + if is_watched && is_settled { BACKSTOP } else { POLL };
        } else if learn_at.is_some_and(|at| Instant::now() >= at) {
            baseline.learn_more();
        }
    }
}

/// Waits for an event or the deadline, and returns whether the run is over.
fn wait(stop: &OwnedFd, changes: &Changes, deadline: Instant) -> bool {
    let sources = [Some(stop), changes.descriptor()].into_iter().flatten();
    let mut sources: Vec<_> = sources.map(|source| PollFd::new(source, PollFlags::IN)).collect();
    let timeout = Timespec::try_from(deadline.saturating_duration_since(Instant::now())).unwrap_or_default();
    rustix::event::poll(&mut sources, Some(&timeout)).is_ok() && !sources[0].revents().is_empty()
}

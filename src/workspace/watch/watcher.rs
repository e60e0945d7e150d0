//! The thread that checks the guards when something changes.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec};

use super::events::Inotify;
use super::guards::Guards;
use super::held::MountPoints;
use crate::workspace::report::Baseline;
use crate::workspace::sweep::SweepFinding;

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
    pub findings: Vec<SweepFinding>,
    /// Guarded paths that were gone for a while, so that the box could supply them.
    pub deleted: Vec<PathBuf>,
    pub mount_points: MountPoints,
}

impl Watcher {
    /// Called before the box's command starts.
    pub fn new(mut guards: Guards, mut baseline: Baseline) -> Result<Self> {
        guards.part_from_clones(&mut baseline.git_dirs, false);
        let stop = Arc::new(rustix::event::eventfd(0, EventfdFlags::CLOEXEC)?);
        let stopped = stop.clone();
        let work = move || keep_watch(guards, &stopped, baseline);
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

fn keep_watch(mut guards: Guards, stop: &OwnedFd, mut baseline: Baseline) -> Seen {
    let (started, mut events) = (Instant::now(), Inotify::default());
    let mut next_check = started;
    loop {
        let learn_at = baseline.has_more().then_some(started + LEARN_AFTER);
        if wait(stop, &events, learn_at.map_or(next_check, |at| at.min(next_check))) {
            let deleted = guards.deleted();
            return Seen { baseline, deleted, findings: guards.findings, mount_points: guards.mount_points };
        }
        let mut is_due = Instant::now() >= next_check;
        events.drain(|path| is_due |= guards.note_change(path));
        if is_due {
            // Watches first, so that nothing falls between a check and the next event.
            let is_watched = guards.watch_directories(&mut events);
            let is_settled = guards.check();
            next_check = Instant::now() + if is_watched && is_settled { BACKSTOP } else { POLL };
        } else if learn_at.is_some_and(|at| Instant::now() >= at) {
            baseline.learn_more();
            guards.part_from_clones(&mut baseline.git_dirs, true);
        }
    }
}

/// Waits for an event or the deadline, and returns whether the run is over.
fn wait(stop: &OwnedFd, events: &Inotify, deadline: Instant) -> bool {
    let sources = [Some(stop), events.descriptor()].into_iter().flatten();
    let mut sources: Vec<_> = sources.map(|source| PollFd::new(source, PollFlags::IN)).collect();
    let timeout = Timespec::try_from(deadline.saturating_duration_since(Instant::now())).unwrap_or_default();
    rustix::event::poll(&mut sources, Some(&timeout)).is_ok() && !sources[0].revents().is_empty()
}

//! `[limits]`: time, memory and processes for the whole box.

mod breach;
mod cgroup;
mod polling;

use std::io::{PipeReader, PipeWriter};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

pub use self::cgroup::Cgroup;

use self::breach::Breach;
use self::polling::Poller;
use crate::policy::{Limits, Policy};
use crate::run::Run;
use crate::runs::Registration;
use crate::status::{KILLED, OWN_FAILURE, TIMED_OUT};
use crate::text::size;

enum Method {
    Cgroup(Cgroup),
    Polling(Poller),
    TimeOnly,
}

/// Dropped once init is gone, and before the run's status is read: the kernel may have ended the box
/// at a limit before we heard of it.
pub struct Enforcer(Option<(PipeWriter, JoinHandle<()>)>);

/// A guest counts its own memory and processes, and the host bounds both by the size of the machine.
fn own_limits(policy: &Policy) -> Limits {
    if policy.mode.vm {
        Limits { time: policy.limits.time, ..Limits::default() }
    } else {
        policy.limits.clone()
    }
}

/// Called before init makes the box's cgroup namespace, so that runtimes in the box can read their
/// limits. `None` where they will be polled.
pub fn make_cgroup(
    policy: &Policy,
    registration: &Registration,
    init: u32,
    warnings: &mut Vec<String>,
) -> Option<Cgroup> {
    let limits = own_limits(policy);
    limits.memory.or(limits.processes)?;
    // Where there is no parent, `check` has said that the limits are approximate.
    match Cgroup::create(cgroup::find_parent().ok()?, registration, init) {
        Ok(cgroup) => Some(cgroup),
        Err(error) => {
            warnings.push(format!(
                "[limits] is approximate, enforced by polling, because no cgroup can be made: {error:#}"
            ));
            None
        }
    }
}

/// Called when the box is built and CMD hasn't started.
pub fn enforce(run: &Arc<Run>, cgroup: Option<Cgroup>) -> Result<Enforcer> {
    let limits = own_limits(&run.policy);
    limits.time.into_iter().for_each(crate::stall::end_within);
    let method = match (limits.memory.or(limits.processes), limits.time) {
        (None, None) => return Ok(Enforcer(None)),
        (None, Some(_)) => Method::TimeOnly,
        (Some(_), _) => match cgroup {
            Some(cgroup) => {
                cgroup.limit(&limits).context("cannot enforce [limits]")?;
                Method::Cgroup(cgroup)
            }
            None => Method::Polling(Poller::new(run).context("cannot enforce [limits]")?),
        },
    };
    let (finished, unfinished) = std::io::pipe()?;
    let run = Arc::clone(run);
    let thread = std::thread::Builder::new().name("limits".into()).stack_size(256 << 10);
    let thread = thread.spawn(move || match watch(&limits, &method, &finished) {
        Ok(None) => {}
        Ok(Some(breach)) => {
            stop(&run, breach);
            // A cgroup can be removed only once it is empty.
            let _ = std::io::copy(&mut &finished, &mut std::io::sink());
        }
        Err(error) => {
            run.stop(OWN_FAILURE, format!("stopped, because [limits] can't be enforced any more: {error:#}"))
        }
    });
    Ok(Enforcer(Some((unfinished, thread.context("cannot start a thread for [limits]")?))))
}

impl Drop for Enforcer {
    fn drop(&mut self) {
        if let Some((unfinished, thread)) = self.0.take() {
            drop(unfinished);
            let _ = thread.join();
        }
    }
}

/// Waits for a breach, or for `finished`'s other end to close.
fn watch(limits: &Limits, method: &Method, finished: &PipeReader) -> Result<Option<Breach>> {
    let started = Instant::now();
    let mut last_round = false;
    loop {
        let mut waits = vec![PollFd::new(finished, PollFlags::IN)];
        let measuring = Instant::now();
        let (breach, interval) = match method {
            Method::Cgroup(cgroup) => {
                waits.extend(cgroup.event_files().map(|file| PollFd::new(file, PollFlags::PRI)));
                (cgroup.breach(limits)?, None)
            }
            Method::Polling(poller) if !last_round => {
                (poller.breach(limits)?, Some(polling::pause(measuring.elapsed())))
            }
            _ => (None, None),
        };
        if breach.is_some() || last_round {
            return Ok(breach);
        }
        let left = limits.time.map(|time| time.saturating_sub(started.elapsed()));
        if left == Some(Duration::ZERO) {
            return Ok(limits.time.map(Breach::Time));
        }
        let timeout = left.into_iter().chain(interval).min().and_then(|time| Timespec::try_from(time).ok());
        match poll(&mut waits, timeout.as_ref()) {
            Ok(_) | Err(rustix::io::Errno::INTR) => last_round = !waits[0].revents().is_empty(),
            Err(error) => return Err(error.into()),
        }
    }
}

fn stop(run: &Run, breach: Breach) {
    let (status, what, key, limit) = match breach {
        Breach::Time(time) => (TIMED_OUT, "time", "time", humantime::format_duration(time).to_string()),
        Breach::Memory(bytes) => (KILLED, "memory", "memory", size(bytes)),
        Breach::Processes(count) => {
            (KILLED, "process", "processes", format!("{count} processes and threads"))
        }
    };
    run.stop(
        status,
        format!("stopped at the {what} limit of {limit}: raise limits.{key} if the work needs more"),
    );
}

/// For `check`: how these limits would be enforced on this machine.
pub fn describe(Policy { limits, mode, .. }: &Policy) -> Vec<String> {
    let how = || match cgroup::find_parent() {
        _ if mode.vm => "approximate, enforced by polling in the guest".to_owned(),
        Ok(_) => "enforced exactly, by cgroup v2".to_owned(),
        Err(error) => format!("approximate, enforced by polling, because {error:#}"),
    };
    let lines = [
        limits
            .time
            .map(|time| format!("limits.time ({}): enforced by a timer", humantime::format_duration(time))),
        limits.memory.map(|bytes| format!("limits.memory ({}): {}", size(bytes), how())),
        limits.processes.map(|count| format!("limits.processes ({count}): {}", how())),
    ];
    lines.into_iter().flatten().collect()
}

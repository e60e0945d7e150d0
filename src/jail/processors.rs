//! Lets init work beside the supervisor at start. An idle machine's scheduler often queues a new or
//! woken process behind the one that woke it, although another processor is free.

use std::io;

use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

/// The processors that the user's command may use.
pub struct Processors(Option<CpuSet>);

impl Processors {
    pub fn current() -> Self {
        Self(sched_getaffinity(None).ok().filter(|all| all.count() > 1))
    }

    /// Keeps a process off the caller's processor, until [`Self::release`].
    pub fn send_elsewhere(&self, process: Pid) {
        let Some(mut others) = self.0 else { return };
        others.unset(sched_getcpu());
        let _ = sched_setaffinity(Some(process), &others);
    }

    /// `None` is the caller. A process that is gone, or that could never be sent away, needs nothing.
    pub fn release(&self, process: Option<Pid>) -> io::Result<()> {
        match self.0.filter(|all| sched_getaffinity(process).is_ok_and(|now| now != *all)) {
            Some(all) => match sched_setaffinity(process, &all) {
                // Its new cgroup allows none of them, and has chosen others.
                Err(rustix::io::Errno::INVAL | rustix::io::Errno::SRCH) => Ok(()),
                result => Ok(result?),
            },
            None => Ok(()),
        }
    }
}

//! Lets init work beside the supervisor at start. An idle machine's scheduler often queues a new or
//! woken process behind the one that woke it, although another processor is free.

use std::io;

use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

/// The processors that the user's command may use.
pub struct Processors(Option<CpuSet>);

/// The same without the one that a process was on.
pub struct Elsewhere(pub Option<CpuSet>);

impl Processors {
    pub fn current() -> Self {
        Self(sched_getaffinity(None).ok().filter(|all| all.count() > 1))
    }

    pub fn from_list(numbers: &[usize]) -> Self {
        let mut all = CpuSet::new();
        numbers.iter().for_each(|&number| all.set(number));
        Self((!numbers.is_empty()).then_some(all))
    }

    pub fn list(&self) -> Vec<usize> {
        self.0.iter().flat_map(|all| (0..CpuSet::MAX_CPU).filter(|&number| all.is_set(number))).collect()
    }

    pub fn elsewhere(&self) -> Elsewhere {
        let mut others = self.0;
        others.iter_mut().for_each(|others| others.unset(sched_getcpu()));
        Elsewhere(others)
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

impl Elsewhere {
    /// Keeps a process there until [`Processors::release`]. `None` is the caller.
    pub fn send(&self, process: Option<Pid>) {
        if let Some(others) = &self.0 {
            let _ = sched_setaffinity(process, others);
        }
    }
}

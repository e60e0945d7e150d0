//! The launches that are decided, and that the trampoline has yet to finish.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use super::trampoline;
use crate::lock;
use crate::tier::Tier;

const MAX_TICKETS: usize = 512;

const TICKET_LIFETIME: Duration = Duration::from_secs(30);

pub struct Launch {
    /// On an executable mount.
    pub program: OwnedFd,
    /// What the process is to be called.
    pub name: OsString,
    /// Unless empty, these take the place of `argv[0]`.
    pub interpreters: Vec<OsString>,
    pub from: Tier,
    pub to: Tier,
}

pub enum Stage {
    Issued(Launch),
    /// The trampoline has its script, for the program of this name.
    Running(OsString),
}

/// The launches under way, by process id.
#[derive(Default)]
pub struct Tickets(Mutex<HashMap<u32, (Stage, Instant)>>);

impl Tickets {
    pub fn lock(&self) -> MutexGuard<'_, HashMap<u32, (Stage, Instant)>> {
        lock(&self.0)
    }

    pub fn issue(&self, process: u32, launch: Launch) {
        let mut tickets = self.lock();
        // A process that is killed on the way leaves its ticket behind.
        tickets.retain(|pid, (_, issued)| {
            issued.elapsed() < TICKET_LIFETIME || Path::new(&format!("/proc/{pid}")).exists()
        });
        let oldest = tickets.iter().min_by_key(|(_, (_, issued))| *issued).map(|(pid, _)| *pid);
        if let Some(oldest) = oldest.filter(|_| tickets.len() >= MAX_TICKETS) {
            tickets.remove(&oldest);
        }
        tickets.insert(process, (Stage::Issued(launch), Instant::now()));
    }

    /// Whether this exec is one of the two that a launch consists of, and so decided and logged.
    pub fn admit_exec(&self, process: u32, path: &Path) -> bool {
        let mut tickets = self.lock();
        match tickets.get(&process) {
            Some((Stage::Issued(_), _)) => path == trampoline::path(),
            Some((Stage::Running(name), _)) if path.ends_with(name) => tickets.remove(&process).is_some(),
            _ => false,
        }
    }
}

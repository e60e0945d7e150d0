//! What the services of a live run share.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::{Mutex, OnceLock};

use anyhow::Result;
use rustix::event::EventfdFlags;

use crate::audit::{Event, Full, Log};
use crate::jail::Jail;
use crate::lock;
use crate::policy::Policy;
use crate::policy::plan::{Plan, Variables};
use crate::routes::Routes;
use crate::runs::Registration;
use crate::status::{KILLED, OWN_FAILURE};
use crate::steps::Steps;
use crate::text::printable_path;

const MAX_HELD_NOTICES: usize = 100;

/// Prints one of our own lines.
pub type Say = fn(&str);

/// Where a run's events go.
pub enum Journal {
    Log(Log),
    /// For the part of a run that is in a guest.
    Host(Box<dyn Fn(Event) -> io::Result<()> + Send + Sync>),
}

pub struct Run {
    pub id: String,
    /// This run's directory under the state directory.
    pub dir: PathBuf,
    pub policy: Policy,
    pub plan: Plan,
    pub variables: Variables,
    pub jail: Jail,
    pub steps: Steps,
    /// Kept only under `--vm`.
    pub routes: Routes,
    widened: OnceLock<Box<Widened>>,
    journal: Journal,
    stopped: OnceLock<(u8, String)>,
    bell: OwnedFd,
    say: Say,
    /// `Some` while a program is drawing on the terminal.
    held_notices: Mutex<Option<Vec<String>>>,
}

/// The policy and plan after a grant. Each is kept to the end, so that whoever reads one needs no lock.
struct Widened {
    policy: Policy,
    plan: Plan,
    next: OnceLock<Box<Widened>>,
}

impl Run {
    /// A guest has no registration.
    pub fn new(
        registration: Option<&Registration>,
        policy: Policy,
        plan: Plan,
        variables: Variables,
        jail: Jail,
        journal: Journal,
        say: Say,
    ) -> io::Result<Self> {
        Ok(Self {
            id: registration.map(|it| it.id.clone()).unwrap_or_default(),
            dir: registration.map(|it| it.dir.clone()).unwrap_or_default(),
            policy,
            plan,
            variables,
            jail,
            steps: Steps::default(),
            widened: OnceLock::new(),
            routes: Routes::default(),
            journal,
            stopped: OnceLock::new(),
            bell: rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            say,
            held_notices: Mutex::default(),
        })
    }

    /// The policy and plan with the grants so far. The fields are those that the run started with.
    pub fn current(&self) -> (&Policy, &Plan) {
        self.last_widened().map_or((&self.policy, &self.plan), |last| (&last.policy, &last.plan))
    }

    /// For one thread at a time.
    pub fn widen(&self, policy: Policy, plan: Plan) {
        let end = self.last_widened().map_or(&self.widened, |last| &last.next);
        end.get_or_init(|| Box::new(Widened { policy, plan, next: OnceLock::new() }));
    }

    fn last_widened(&self) -> Option<&Widened> {
        std::iter::successors(self.widened.get(), |widened| widened.next.get()).last().map(Box::as_ref)
    }

    /// Logs an event. On failure the run stops, and the caller must not carry out the action.
    #[must_use]
    pub fn record(&self, event: Event) -> bool {
        self.stop_unless(match &self.journal {
            Journal::Log(log) => log.append(&event),
            Journal::Host(send) => send(event),
        })
    }

    /// The same, and marks the event as a guest's word.
    #[must_use]
    pub fn record_for_guest(&self, event: &Event) -> bool {
        matches!(&self.journal, Journal::Log(log) if self.stop_unless(log.append_for_guest(event)))
    }

    fn stop_unless(&self, logged: io::Result<()>) -> bool {
        let Err(error) = logged else { return true };
        if let Some(Full(reason)) = error.get_ref().and_then(|cause| cause.downcast_ref()) {
            self.stop(KILLED, reason.clone());
            return false;
        }
        let dir = printable_path(&self.dir);
        self.stop(
            OWN_FAILURE,
            format!("stopped, since the audit log in {dir} can't be written: {error}. Free some space there"),
        );
        false
    }

    /// Kills everything in the box. The first caller sets `run`'s exit status and last words.
    pub fn stop(&self, status: u8, reason: String) {
        let _ = self.stopped.set((status, reason));
        crate::stall::end_within(std::time::Duration::ZERO);
        self.jail.kill();
    }

    pub fn stop_reason(&self) -> Option<(u8, String)> {
        self.stopped.get().cloned()
    }

    /// Tells the user one printable line, after the run if a terminal is in use.
    pub fn notice(&self, line: String) {
        match &mut *lock(&self.held_notices) {
            Some(held) if held.len() < MAX_HELD_NOTICES => held.push(line),
            Some(_) => {}
            None => (self.say)(&line),
        }
    }

    pub fn hold_notices(&self, hold: bool) {
        let mut held = lock(&self.held_notices);
        std::mem::replace(&mut *held, hold.then(Vec::new)).iter().flatten().for_each(|line| (self.say)(line));
    }

    /// Rings the bell of the run's terminal, if it has one.
    pub fn ring_bell(&self) {
        let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
    }

    pub fn bell(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}

/// Its sockets exist before CMD does, and its thread doesn't.
pub trait Service {
    fn sockets(&self) -> Vec<BorrowedFd<'_>>;
    fn start(&mut self) -> Result<()>;
}

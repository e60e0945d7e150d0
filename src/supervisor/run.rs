//! What the services of a live run share.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use anyhow::{Context, Result, bail};
use rustix::event::EventfdFlags;
use rustix::fs::FileType;

use crate::audit::{Event, Log};
use crate::control::Approvals;
use crate::exec::{self, Promoter};
use crate::jail::protocol::{ChildEvent, Spawn};
use crate::jail::{Child, Jail, wire};
use crate::lock;
use crate::policy::Policy;
use crate::policy::plan::Plan;
use crate::text::printable_path;

const MAX_HELD_NOTICES: usize = 100;
const NO_LISTENER: &str = "another program holds the seccomp listener, so W^X holds but execs aren't logged and \
    nothing is promoted unasked. Start scripts by their interpreter, and programs with `agentbox promote`";

/// Prints one of our own lines.
pub type Say = fn(&str);

pub struct Run {
    pub id: String,
    /// This run's directory under the state directory.
    pub dir: PathBuf,
    pub policy: Policy,
    pub plan: Plan,
    pub jail: Jail,
    pub approvals: Approvals,
    pub promoter: Promoter,
    log: Log,
    stopped: OnceLock<(u8, String)>,
    bell: OwnedFd,
    say: Say,
    /// `Some` while a program is drawing on the terminal.
    held_notices: Mutex<Option<Vec<String>>>,
}

impl Run {
    pub(super) fn new(
        id: String,
        dir: PathBuf,
        policy: Policy,
        mut plan: Plan,
        jail: Jail,
        log: Log,
        say: Say,
    ) -> io::Result<Self> {
        for tier in policy.tiers() {
            plan.attach(tier, jail.root(tier).try_clone_to_owned()?);
        }
        let promoter = Promoter::new(&jail)?;
        let bell = rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let (approvals, stopped, held_notices) = Default::default();
        Ok(Self { id, dir, policy, plan, jail, approvals, promoter, log, stopped, bell, say, held_notices })
    }

    /// Logs an event. On failure the run stops, and the caller must not carry out the action.
    #[must_use]
    pub fn record(&self, event: Event) -> bool {
        let Err(error) = self.log.append(&event) else { return true };
        let dir = printable_path(&self.dir);
        self.stop(
            125,
            format!("stopped, since the audit log in {dir} can't be written: {error}. Free some space there"),
        );
        false
    }

    /// Kills everything in the box. The first caller sets `run`'s exit status and last words.
    pub fn stop(&self, status: u8, reason: String) {
        let _ = self.stopped.set((status, reason));
        self.jail.kill();
    }

    pub(super) fn stop_reason(&self) -> Option<(u8, String)> {
        self.stopped.get().cloned()
    }

    /// Tells the user one printable line, after the run if a terminal is in use.
    pub fn notice(&self, line: String) {
        match &mut *lock(&self.held_notices) {
            Some(held) => held.extend((held.len() < MAX_HELD_NOTICES).then_some(line)),
            None => (self.say)(&line),
        }
    }

    pub(super) fn hold_notices(&self, hold: bool) {
        let mut held = lock(&self.held_notices);
        std::mem::replace(&mut *held, hold.then(Vec::new)).iter().flatten().for_each(|line| (self.say)(line));
    }

    /// Rings the bell of the run's terminal, if it has one.
    pub fn ring_bell(&self) {
        let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
    }

    pub(super) fn bell(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }

    pub(super) fn spawn(&self, spawn: Spawn, streams: [BorrowedFd<'_>; 3]) -> Result<Child> {
        for stream in streams {
            let stat = rustix::fs::fstat(stream)?;
            match FileType::from_raw_mode(stat.st_mode) {
                FileType::Directory => bail!(
                    "a standard stream is a directory, which would be a way out of the box. Redirect a file instead"
                ),
                FileType::RegularFile => self.promoter.note_host_stream(&stat),
                _ => {}
            }
        }
        self.jail.spawn(spawn, streams).context("the box's init is gone")
    }

    /// Serves a child's listener, and lets it start its command. Returns the socket on which init
    /// reports on it.
    pub(super) fn release(self: &Arc<Self>, child: Child) -> Result<UnixStream> {
        // Now, while the child is still confining itself.
        let server = exec::serve(self).context("cannot start a thread")?;
        // Its exec waits for the listener, and fails if that is closed.
        let socket = child.release();
        match wire::receive(&socket).context("the box's init is gone")? {
            (ChildEvent::Confined, mut fds) => {
                match fds.pop() {
                    Some(listener) => server.send(listener).context("the listener's thread is gone")?,
                    None => self.notice(NO_LISTENER.into()),
                }
                Ok(socket)
            }
            (ChildEvent::Failed(cause), _) => bail!(cause),
            (event, _) => bail!("the process ended before it was confined: {event:?}"),
        }
    }
}

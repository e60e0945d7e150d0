//! The threads that answer a listener.
//!
//! Each thread receives and answers a call itself, so the common call costs no hand-over. One that
//! is about to block first makes sure that another is receiving.

use std::io;
use std::os::fd::OwnedFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, OnceLock};

use rustix::event::{PollFd, PollFlags, Timespec};

use super::state::ExecState;
use crate::status::OWN_FAILURE;
use crate::sys::seccomp::Listener;

const MAX_THREADS: usize = 256;
const MAX_IDLE_THREADS: usize = 2;

/// What each thread does: receives and answers calls until it isn't needed.
type Work = fn(&Arc<Pool>) -> io::Result<()>;

pub struct Pool {
    pub state: Arc<ExecState>,
    pub listener: Listener,
    work: Work,
    threads: AtomicUsize,
    idle: AtomicUsize,
    /// The process that this listener was made in, known from its first exec.
    pub first_process: OnceLock<u32>,
}

/// A thread that answers the listener which it is sent, until that one's last process is gone.
pub type Server = SyncSender<(Arc<ExecState>, OwnedFd)>;

pub fn start(work: Work) -> io::Result<Server> {
    let (sender, receiver) = sync_channel(1);
    thread().spawn(move || {
        let Ok((state, listener)) = receiver.recv() else { return };
        let (listener, threads, idle) = (Listener::new(listener), AtomicUsize::new(1), AtomicUsize::new(1));
        Arc::new(Pool { state, listener, work, threads, idle, first_process: OnceLock::new() }).run_thread();
    })?;
    Ok(sender)
}

fn thread() -> std::thread::Builder {
    std::thread::Builder::new().name("listener".into())
}

impl Pool {
    pub fn expect_to_block(self: &Arc<Self>) {
        if self.idle.load(Ordering::SeqCst) > 0 || self.threads.load(Ordering::SeqCst) >= MAX_THREADS {
            return;
        }
        let pool = Arc::clone(self);
        self.threads.fetch_add(1, Ordering::SeqCst);
        self.idle.fetch_add(1, Ordering::SeqCst);
        // Without another thread, other calls only wait longer.
        if thread().spawn(move || pool.run_thread()).is_err() {
            self.threads.fetch_sub(1, Ordering::SeqCst);
            self.idle.fetch_sub(1, Ordering::SeqCst);
        }
    }

    fn run_thread(self: &Arc<Self>) {
        // Root's capabilities would let these threads open files that the box can't.
        let work = || crate::jail::confine::drop_thread_capabilities().and_then(|()| (self.work)(self));
        // After a panic, the call would wait for ever.
        let outcome =
            catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(io::Error::other("it panicked")));
        if let Err(error) = outcome {
            self.state.run.stop(OWN_FAILURE, format!("the seccomp listener failed: {error}"));
        }
        self.threads.fetch_sub(1, Ordering::SeqCst);
    }

    /// Called by a thread that has received a call.
    pub fn leave_idle(&self) {
        self.idle.fetch_sub(1, Ordering::SeqCst);
    }

    /// Returns false if enough threads are receiving, so that this one should end.
    pub fn rejoin_idle(&self) -> bool {
        let rejoin = |idle: usize| (idle < MAX_IDLE_THREADS).then_some(idle + 1);
        self.idle.fetch_update(Ordering::SeqCst, Ordering::SeqCst, rejoin).is_ok()
    }

    pub fn has_no_processes(&self) -> bool {
        let mut polled = [PollFd::new(&self.listener, PollFlags::IN)];
        let _ = rustix::event::poll(&mut polled, Some(&Timespec::default()));
        polled[0].revents().contains(PollFlags::HUP)
    }
}

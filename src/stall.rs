//! Keeps a reader that has stalled from holding up the end of a run.
//!
//! A slow reader, such as a pager, is waited for, but not past the time limit or a request to end.

use std::io::Write;
use std::os::fd::AsFd;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::lock;

/// What any reader gets, however late it is.
const GRACE: Duration = Duration::from_secs(1);

static SIGNALS_ARE_BLOCKED: AtomicBool = AtomicBool::new(false);
static STDERR_IS_ABANDONED: AtomicBool = AtomicBool::new(false);
static DEADLINE: Mutex<Option<Instant>> = Mutex::new(None);

/// Until this is called, a signal ends a blocked write by ending the process.
pub fn note_blocked_signals() {
    SIGNALS_ARE_BLOCKED.store(true, Ordering::Relaxed);
}

/// No reader is waited for beyond this time from now. The earliest end counts.
pub fn end_within(time: Duration) {
    let mut deadline = lock(&DEADLINE);
    *deadline = deadline.iter().copied().chain(Instant::now().checked_add(time)).min();
}

/// Returns false if the wait was given up.
pub fn await_writable(fd: impl AsFd) -> bool {
    wait(|time| {
        poll(&mut [PollFd::new(&fd, PollFlags::OUT)], Timespec::try_from(time).ok().as_ref()) != Ok(0)
    })
}

/// The box shares stderr, so it can't be made non-blocking. A thread does the write, and may be left behind.
pub fn write_to_stderr(text: String) {
    let write = |text: &str| drop(std::io::stderr().write_all(text.as_bytes()));
    if !SIGNALS_ARE_BLOCKED.load(Ordering::Relaxed) {
        return write(&text);
    }
    if STDERR_IS_ABANDONED.load(Ordering::Relaxed) {
        return;
    }
    let ((writing, written), copy) = (mpsc::channel::<()>(), text.clone());
    let writer = std::thread::Builder::new().name("stderr".into()).spawn(move || {
        write(&copy);
        drop(writing);
    });
    match writer {
        Ok(_) if wait(|time| written.recv_timeout(time) != Err(RecvTimeoutError::Timeout)) => {}
        Err(_) if await_writable(rustix::stdio::stderr()) => write(&text),
        _ => STDERR_IS_ABANDONED.store(true, Ordering::Relaxed),
    }
}

fn wait(mut is_done_within: impl FnMut(Duration) -> bool) -> bool {
    while !is_done_within(GRACE) {
        let deadline = *lock(&DEADLINE);
        if deadline.is_some_and(|deadline| Instant::now() >= deadline) || is_ending_signal_pending() {
            return false;
        }
    }
    true
}

fn is_ending_signal_pending() -> bool {
    let signals = [SIGHUP, SIGINT, SIGQUIT, SIGTERM].into_iter().collect();
    SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC)
        .is_ok_and(|fd| poll(&mut [PollFd::new(&fd, PollFlags::IN)], Some(&Timespec::default())) == Ok(1))
}

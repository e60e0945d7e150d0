//! The threads that answer a listener.
//!
//! Each thread receives and answers a call itself, so the common call costs no hand-over. One that
//! is about to block first makes sure that another is receiving.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, OnceLock};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;

use super::caller::{Caller, Desk};
use super::{execve, files, launch};
use crate::supervisor::Run;
use crate::sys::arch;
use crate::sys::seccomp::{Listener, Notification, Reply};

const MAX_THREADS: usize = 256;
const MAX_IDLE_THREADS: usize = 2;

pub struct Pool {
    pub run: Arc<Run>,
    pub listener: Listener,
    threads: AtomicUsize,
    idle: AtomicUsize,
    /// The process that this listener was made in, known from its first exec.
    pub first_process: OnceLock<u32>,
}

/// Starts a thread, which answers the listener that it is sent until that one's last process is gone.
pub fn serve(run: &Arc<Run>) -> io::Result<SyncSender<OwnedFd>> {
    let (run, (sender, receiver)) = (Arc::clone(run), sync_channel(1));
    thread().spawn(move || {
        let Ok(listener) = receiver.recv().map(Listener::new) else { return };
        let (threads, idle) = (AtomicUsize::new(1), AtomicUsize::new(1));
        Arc::new(Pool { run, listener, threads, idle, first_process: OnceLock::new() }).attend();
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
        if thread().spawn(move || pool.attend()).is_err() {
            self.threads.fetch_sub(1, Ordering::SeqCst);
            self.idle.fetch_sub(1, Ordering::SeqCst);
        }
    }

    fn attend(self: &Arc<Self>) {
        // Root's capabilities would let these threads open files that the box can't.
        if let Err(error) = crate::jail::confine::drop_thread_capabilities().and_then(|()| self.work()) {
            self.run.stop(125, format!("the seccomp listener failed: {error}"));
        }
        self.threads.fetch_sub(1, Ordering::SeqCst);
    }

    fn work(self: &Arc<Self>) -> io::Result<()> {
        let desk = Desk::new();
        loop {
            let call = match self.listener.receive() {
                Ok(call) => call,
                Err(error) if !matches!(error.raw_os_error(), Some(libc::ENOENT | libc::EINTR)) => {
                    return Err(error);
                }
                Err(_) if self.has_no_processes() => return Ok(()),
                // The caller was interrupted or killed first.
                Err(_) => continue,
            };
            self.idle.fetch_sub(1, Ordering::SeqCst);
            if let Some(reply) = self.answer(&desk, call) {
                let _ = self.listener.reply(&call, reply);
            }
            let rejoin = |idle: usize| (idle < MAX_IDLE_THREADS).then_some(idle + 1);
            if self.idle.fetch_update(Ordering::SeqCst, Ordering::SeqCst, rejoin).is_err() {
                return Ok(());
            }
        }
    }

    /// `None` if the call has had its reply.
    fn answer(self: &Arc<Self>, desk: &Desk, call: Notification) -> Option<Reply> {
        let caller = Caller::new(self, desk, call);
        let [a, b, c, d, e, _] = call.args;
        let here = libc::AT_FDCWD as u64;
        let answer = match call.number {
            libc::SYS_execve => execve::answer(&caller, execve::Call::new(0, [here, a, b, c, 0])),
            libc::SYS_execveat => execve::answer(&caller, execve::Call::new(1, [a, b, c, d, e])),
            libc::SYS_mmap => Ok(Some(files::map(&caller, d, e))),
            libc::SYS_faccessat => Ok(Some(files::access(&caller, a, b, c, 0))),
            libc::SYS_faccessat2 => Ok(Some(files::access(&caller, a, b, c, d))),
            number if Some(number) == arch::SYS_ACCESS => Ok(Some(files::access(&caller, here, a, b, 0))),
            libc::SYS_memfd_create => files::memfd(&caller, b).map(|()| None),
            libc::SYS_setns => launch::allow_setns(&caller).map(Some),
            arch::ASK => launch::instruct(&caller, a, b).map(Some),
            _ => Err(Errno::NOSYS),
        };
        answer.unwrap_or_else(|errno| Some(Reply::Fail(errno)))
    }

    fn has_no_processes(&self) -> bool {
        let mut polled = [PollFd::new(&self.listener, PollFlags::IN)];
        let _ = rustix::event::poll(&mut polled, Some(&Timespec::default()));
        polled[0].revents().contains(PollFlags::HUP)
    }
}

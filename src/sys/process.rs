//! Forking, and the process state that a child inherits.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use nix::sched::CloneFlags;
use nix::sys::signal::{SigHandler, Signal};
use rustix::process::Pid;

use super::check;
use crate::status::OWN_FAILURE;

/// Proof that this process has one thread. It can't leave the thread that made it.
pub struct SingleThreaded(std::marker::PhantomData<*const ()>);

impl SingleThreaded {
    pub fn check() -> io::Result<Self> {
        // The directory has one link for each thread, beside its own two.
        let is_alone = || rustix::fs::stat("/proc/self/task").map(|tasks| tasks.st_nlink == 3);
        // A thread that was just joined can stay listed for a moment.
        let deadline = Instant::now() + Duration::from_secs(10);
        while !is_alone()? {
            if Instant::now() > deadline {
                return Err(io::Error::other("a thread was started before the fork"));
            }
            std::thread::sleep(Duration::from_micros(50));
        }
        Ok(Self(std::marker::PhantomData))
    }

    /// Runs `child` in a copy of this process with new namespaces. The copy exits with its result.
    pub fn fork(self, namespaces: CloneFlags, child: impl FnOnce() -> u8) -> io::Result<Pid> {
        let sharing = CloneFlags::CLONE_VM | CloneFlags::CLONE_FILES | CloneFlags::CLONE_THREAD;
        let flags = namespaces.difference(sharing).bits() | libc::SIGCHLD;
        // SAFETY: with no stack and no shared memory this is fork(2), and with one thread no lock
        // can be held in the copy.
        let pid = check(unsafe { libc::syscall(libc::SYS_clone, flags, 0usize, 0usize, 0usize, 0usize) })?;
        if let Some(pid) = i32::try_from(pid).ok().and_then(Pid::from_raw) {
            return Ok(pid);
        }
        let status = catch_unwind(AssertUnwindSafe(child)).unwrap_or(OWN_FAILURE);
        // SAFETY: ends the copy without unwinding into frames whose values the parent owns.
        unsafe { libc::_exit(status.into()) }
    }
}

/// Gives a signal its default action.
pub fn reset_signal(signal: Signal) -> io::Result<()> {
    // SAFETY: installs no handler, and the old one is never called.
    unsafe { nix::sys::signal::signal(signal, SigHandler::SigDfl) }?;
    Ok(())
}

/// Keeps glibc from mapping a heap for each thread, which costs start-up time and idle memory.
pub fn use_one_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: sets one number under the allocator's own lock, and touches no allocation.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

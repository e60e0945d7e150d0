//! Starts a program of the host's clear of the supervisor's own state.

use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::signal::SigSet;
use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal, setsid};

/// The child gets a session of its own, no blocked signal and only its three standard descriptors.
/// It gets `last_signal` if the thread that starts it ends first.
pub fn detach(command: &mut Command, last_signal: Option<Signal>) {
    let parent = getpid();
    let prepare = move || {
        setsid()?;
        set_parent_process_death_signal(last_signal)?;
        if getppid() != Some(parent) {
            return Err(rustix::io::Errno::SRCH.into());
        }
        // SAFETY: the arguments are integers, and with this flag no descriptor is closed before exec.
        unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) };
        Ok(SigSet::empty().thread_set_mask()?)
    };
    // SAFETY: the closure only makes system calls: it neither allocates nor takes a lock that another
    // thread could have held at the fork.
    unsafe { command.pre_exec(prepare) };
}

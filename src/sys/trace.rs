//! Resuming a traced process in the two ways that nix lacks.

use std::io;

use rustix::process::Pid;

use super::check;

/// Delivers any signal, a real-time one too. Zero is none.
pub fn resume(pid: Pid, signal: libc::c_int) -> io::Result<()> {
    let signal = signal.unsigned_abs() as usize;
    // SAFETY: PTRACE_CONT ignores its address and takes the signal by value.
    check(unsafe { libc::ptrace(libc::PTRACE_CONT, pid.as_raw_pid(), 0usize, signal) }).map(drop)
}

/// Leaves a process that job control stopped as it is, until `SIGCONT`.
pub fn stay_stopped(pid: Pid) -> io::Result<()> {
    // SAFETY: PTRACE_LISTEN ignores both of its last arguments.
    check(unsafe { libc::ptrace(libc::PTRACE_LISTEN, pid.as_raw_pid(), 0usize, 0usize) }).map(drop)
}

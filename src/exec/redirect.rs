//! Points an exec at the trampoline, by tracing its caller for a moment.
//!
//! A listener can't change a call's arguments. It can have the call restarted, and a tracer can
//! change them in between.

use std::io::IoSlice;

use nix::errno::Errno as NixErrno;
use nix::sys::ptrace;
use nix::sys::uio::{RemoteIoVec, process_vm_writev};
use nix::unistd::Pid;
use rustix::io::{Errno, Result};
use rustix::process::{Signal, WaitOptions};

use super::caller::Caller;
use super::trampoline;
use crate::sys::arch;
use crate::sys::seccomp::Reply;

/// The kernel's private "make this call again", which no signal handler turns into EINTR.
const ERESTARTNOINTR: i32 = 513;
/// `__WALL`: threads too.
const ANY_THREAD: WaitOptions = WaitOptions::from_bits_retain(libc::__WALL.cast_unsigned());

/// A traced caller. Dropping it lets the call fail.
pub struct Tracee<'a> {
    caller: &'a Caller<'a>,
    pid: Pid,
    /// Which argument to point at the trampoline, once that is decided.
    path_index: Option<usize>,
}

pub fn seize<'a>(caller: &'a Caller<'a>) -> Result<Tracee<'a>> {
    let pid = Pid::from_raw(caller.call.tid.cast_signed());
    caller.confirm()?;
    let seized = ptrace::seize(pid, ptrace::Options::empty());
    seized.map_err(|errno| if errno == NixErrno::ESRCH { Errno::SRCH } else { Errno::PERM })?;
    let tracee = Tracee { caller, pid, path_index: None };
    caller.confirm().map(|()| tracee)
}

impl Tracee<'_> {
    pub fn restart_with_trampoline(mut self, path_index: usize) {
        self.path_index = Some(path_index);
    }

    fn rewrite(&self, path_index: usize) -> nix::Result<()> {
        let mut registers = ptrace::getregs(self.pid)?;
        let path = trampoline::path();
        let path = [path.as_os_str().as_encoded_bytes(), b"\0"].concat();
        let address = arch::stack_limit(&registers).wrapping_sub(path.len() as u64) & !15;
        let remote = [RemoteIoVec { base: address as usize, len: path.len() }];
        if process_vm_writev(self.pid, &[IoSlice::new(&path)], &remote) != Ok(path.len()) {
            // A stack that must grow first. The slower way does that.
            for (offset, chunk) in (0..).step_by(8).zip(path.chunks(8)) {
                let mut word = [0; 8];
                word[..chunk.len()].copy_from_slice(chunk);
                ptrace::write(self.pid, (address + offset) as ptrace::AddressType, i64::from_ne_bytes(word))?;
            }
        }
        arch::set_argument(&mut registers, path_index, address);
        ptrace::setregs(self.pid, registers)
    }
}

impl Drop for Tracee<'_> {
    fn drop(&mut self) {
        // The caller can only be killed while it waits, so the stop comes just after the reply.
        let _ = ptrace::interrupt(self.pid);
        let errno =
            if self.path_index.is_some() { Errno::from_raw_os_error(ERESTARTNOINTR) } else { Errno::ACCESS };
        let _ = self.caller.pool.listener.reply(&self.caller.call, Reply::Fail(errno));

        let pid = rustix::process::Pid::from_raw(self.pid.as_raw());
        let wait = || rustix::io::retry_on_intr(|| rustix::process::waitpid(pid, ANY_THREAD)).ok().flatten();
        // A tracee that dies goes back to its parent only once we have seen that.
        while wait().is_some_and(|(_, status)| status.stopped()) {
            // A call that is restarted unchanged would come back here for ever.
            if self.path_index.is_some_and(|index| self.rewrite(index).is_err()) {
                let _ = pid.map(|pid| rustix::process::kill_process(pid, Signal::KILL));
            } else if ptrace::detach(self.pid, None).is_ok() {
                break;
            }
        }
    }
}

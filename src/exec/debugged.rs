//! Starts a sealed copy in a process that a debugger traces.
//!
//! A process has one tracer, so its registers are out of reach, and gdb takes the first program that
//! starts for its own. Instead the call's path is overwritten in the caller's memory, with a short one
//! that leads to a descriptor. Parent and child may share that memory, so it is put back afterwards.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{PoisonError, RwLockWriteGuard};
use std::time::{Duration, Instant};

use rustix::io::Errno;

use super::call::{Call, MAX_LIST_BYTES};
use super::caller::Caller;
use crate::box_paths::{DEBUGGED_DESCRIPTOR, DEBUGGED_NAMES, DEBUGGED_PROGRAM};
use crate::sys::seccomp::{Place, Reply};

/// How long an exec may take before it is taken to have failed.
const TIMEOUT: Duration = Duration::from_secs(2);
/// Below the stack pointer, this leaves room for the red zone.
const STACK_MARGIN: u64 = 256;

struct Patch {
    address: u64,
    old: Vec<u8>,
    new: Vec<u8>,
}

/// A call that is ready to go on. Dropping it restores the caller's memory.
pub struct Rewritten<'a> {
    caller: &'a Caller<'a>,
    memory: File,
    patches: Vec<Patch>,
    _other_calls_wait: RwLockWriteGuard<'a, ()>,
}

/// Points the call, whose path is `path`, at `program`.
pub fn rewrite<'a>(
    caller: &'a Caller<'a>,
    call: &Call,
    path: &Path,
    program: impl AsFd,
    name: &OsStr,
) -> io::Result<Rewritten<'a>> {
    let memory = File::options().read(true).write(true).open(caller.proc_path("mem"))?;
    caller.confirm()?;
    let number = RawFd::from(DEBUGGED_DESCRIPTOR);
    if caller.descriptor(number).is_ok() {
        return Err(Errno::MFILE.into());
    }
    // The kernel names a process after the path that it was started by.
    caller.state.store.alias(DEBUGGED_DESCRIPTOR.into(), name)?;
    let (old, named) = (path.as_os_str().as_bytes(), Path::new(DEBUGGED_NAMES).join(name));
    let mut spellings = [named.as_os_str().as_bytes(), DEBUGGED_PROGRAM.as_bytes()].into_iter();
    let new = spellings.find(|new| new.len() <= old.len()).ok_or(Errno::NAMETOOLONG)?;

    let _other_calls_wait = caller.state.patched_memory.write().unwrap_or_else(PoisonError::into_inner);
    let mut rewritten = Rewritten { caller, memory, patches: Vec::new(), _other_calls_wait };
    rewritten.move_sharers(call, old, new.len())?;
    rewritten.patch(call.path, [new, b"\0"].concat())?;
    caller.pool.listener.give(&caller.call, program, Place::Over(number), true)?;
    Ok(rewritten)
}

impl Rewritten<'_> {
    /// An argument is often the path's very string. It gets a copy on the unused part of the stack.
    fn move_sharers(&mut self, call: &Call, path: &[u8], changed: usize) -> io::Result<()> {
        let pointers = self.caller.memory().pointers(call.argv, MAX_LIST_BYTES / 8)?;
        let offset_of =
            |pointer: u64| pointer.checked_sub(call.path).filter(|offset| *offset <= changed as u64);
        if !pointers.iter().any(|pointer| offset_of(*pointer).is_some()) {
            return Ok(());
        }
        let copy = self.stack_pointer()?.wrapping_sub(STACK_MARGIN + path.len() as u64);
        self.memory.write_all_at(&[path, b"\0"].concat(), copy)?;
        for (slot, pointer) in (call.argv..).step_by(8).zip(pointers) {
            if let Some(offset) = offset_of(pointer) {
                self.patch(slot, copy.wrapping_add(offset).to_ne_bytes().into())?;
            }
        }
        Ok(())
    }

    fn stack_pointer(&self) -> io::Result<u64> {
        // The line says "running" until the caller has gone to sleep.
        let deadline = Instant::now() + TIMEOUT;
        while Instant::now() < deadline {
            let line = std::fs::read_to_string(self.caller.proc_path("syscall"))?;
            if let Some(hex) = line.split_whitespace().nth_back(1).and_then(|word| word.strip_prefix("0x")) {
                return u64::from_str_radix(hex, 16).map_err(io::Error::other);
            }
            std::thread::yield_now();
        }
        Err(Errno::TIMEDOUT.into())
    }

    fn patch(&mut self, address: u64, new: Vec<u8>) -> io::Result<()> {
        let mut old = vec![0; new.len()];
        self.memory.read_exact_at(&mut old, address)?;
        self.memory.write_all_at(&new, address)?;
        self.patches.push(Patch { address, old, new });
        Ok(())
    }

    /// Lets the call go on, and waits until the kernel has read it: the exec closes the descriptor.
    pub fn proceed(self) {
        let _ = self.caller.pool.listener.reply(&self.caller.call, Reply::Continue);
        let descriptor = self.caller.proc_path(&format!("fd/{DEBUGGED_DESCRIPTOR}"));
        let deadline = Instant::now() + TIMEOUT;
        while descriptor.is_symlink() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_micros(20));
        }
    }
}

impl Drop for Rewritten<'_> {
    fn drop(&mut self) {
        // The file means the memory from before the exec, which is gone unless a parent shares it.
        for Patch { address, old, new } in &self.patches {
            let mut now = vec![0; new.len()];
            if self.memory.read_exact_at(&mut now, *address).is_ok() && now == *new {
                let _ = self.memory.write_all_at(old, *address);
            }
        }
    }
}

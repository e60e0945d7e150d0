//! The calls beside exec that W^X touches: `mmap`, `access` and `memfd_create`.

use std::os::fd::RawFd;
use std::path::Path;

use rustix::fs::{Access, OFlags, SeekFrom};
use rustix::io::{Errno, Result};

use super::caller::{Caller, errno_of, path_of};
use super::program::{ELF_MAGIC, Program};
use super::seal::{self, Reason};
use crate::box_paths::HARNESS_HOME;
use crate::fd::{identity, open_exact};
use crate::lock;
use crate::policy::plan::Basis;
use crate::sys::seccomp::{Place, Reply};
use crate::text::printable_path;
use crate::tier::Tier;

/// Maps a file as code, or as the loader's first step towards that. A library that may be promoted
/// is swapped for its sealed copy first.
pub fn map(caller: &Caller<'_>, protection: u64, flags: u64, number: u64) -> Reply {
    let number = number as RawFd;
    let Ok(program) = caller.descriptor(number).and_then(Program::new) else { return Reply::Continue };
    let outcome = if program.on_executable_mount {
        check_executable(caller, &program)
    } else if flags as libc::c_int & libc::MAP_SHARED == 0 && is_readable_library(&program) {
        swap_for_sealed(caller, &program, number)
    } else if protection as libc::c_int & libc::PROT_EXEC != 0 && program.is_regular() {
        Err("it is on a noexec mount, where only a private mapping of a library can be promoted".into())
    } else {
        Ok(())
    };
    let Err(reason) = outcome else { return Reply::Continue };
    let path = path_of(&program.fd).unwrap_or_default();
    // A JIT compiler tries a nameless file, and goes on with anonymous memory when that fails.
    if program.stat.st_nlink > 0 || is_readable_library(&program) {
        caller.tell(&format!("cannot load {}: {reason}", printable_path(&path)));
        lock(&caller.state.refusals).note(caller.call.tid, &path);
    }
    seal::record_refusal(caller.state, caller.tier().unwrap_or(Tier::Tools), &path, &reason);
    Reply::Fail(Errno::PERM)
}

fn check_executable(caller: &Caller<'_>, program: &Program) -> std::result::Result<(), Reason> {
    let state = caller.state;
    let is_stream = lock(&state.host_streams).contains(&identity(&program.stat));
    if is_stream && !is_also_installed(caller, program) {
        return Err("a standard stream is never executable".into());
    }
    let is_from_tools = || !path_of(&program.fd).is_ok_and(|path| path.starts_with(HARNESS_HOME));
    if program.stat.st_dev == state.store.device && caller.tier() == Ok(Tier::Harness) && is_from_tools() {
        return Err("the harness tier loads no code that its tools can write".into());
    }
    seal::check_installed(caller.state, program)
}

/// An installed library can be a standard stream too, as in `run -- sha256sum < /usr/lib/libc.so.6`.
fn is_also_installed(caller: &Caller<'_>, program: &Program) -> bool {
    program.in_view(caller.run, Tier::Tools).is_some_and(|(_, found)| found.on_executable_mount)
}

fn is_readable_library(program: &Program) -> bool {
    let mut magic = [0; 4];
    program.is_regular() && rustix::io::pread(&program.fd, &mut magic, 0).is_ok() && magic == ELF_MAGIC
}

fn swap_for_sealed(caller: &Caller<'_>, program: &Program, number: RawFd) -> std::result::Result<(), Reason> {
    let Ok(tier) = caller.tier() else { return Ok(()) };
    caller.pool.expect_to_block();
    let file = seal::promotable(caller.state, tier, program)?;
    let sealed = seal::promote(caller.state, tier, program, &file)?;
    let swap = || -> std::io::Result<u64> {
        rustix::fs::seek(&sealed.file, SeekFrom::Start(rustix::fs::tell(&program.fd)?))?;
        let flags = caller.proc_field(&format!("fdinfo/{number}"), "flags:").ok();
        let flags = flags.and_then(|octal| libc::c_int::from_str_radix(&octal, 8).ok());
        let cloexec = flags.is_none_or(|flags| flags & libc::O_CLOEXEC != 0);
        caller.pool.listener.give(&caller.call, &sealed.file, Place::Over(number), cloexec)
    };
    swap().map(drop).map_err(|error| format!("its sealed copy can't be handed over: {error}"))
}

/// Says yes where an exec would work, though the mount is `noexec`. Otherwise git would skip
/// hooks, and a shell would pass over a virtual environment's programs.
pub fn access(caller: &Caller<'_>, directory: u64, path: u64, mode: u64, flags: u64) -> Reply {
    let would_run = || -> Result<bool> {
        let (run, tier) = (caller.run, caller.tier()?);
        let path = caller.memory().string(path)?;
        let program =
            Program::new(caller.open(tier, directory as RawFd, Path::new(&path), flags as libc::c_int)?)?;
        if program.on_executable_mount {
            return Ok(false);
        }
        if !program.has_execute_permission() {
            // Yes for a denied program too, so that the shell goes on to the exec, which says why not.
            let path = path_of(&program.fd)?;
            return Ok(run
                .plan
                .guards
                .iter()
                .any(|guard| guard.basis == Basis::ExecDeny && guard.path == path));
        }
        program.permits(Access::from_bits(mode as u32).ok_or(Errno::INVAL)? - Access::EXEC_OK)?;
        // What the harness starts runs as a tool.
        let tier = tier.max(Tier::Tools);
        let Err(reason) = check_runs(caller, tier, &program) else { return Ok(true) };
        // A program that asks first, as make does, never comes to the exec that would say why not.
        let path = path_of(&program.fd)?;
        if lock(&caller.state.refusals).note(caller.call.tid, &path) {
            caller.tell(&format!("cannot run {}: {reason}", printable_path(&path)));
            seal::record_refusal(caller.state, tier, &path, &reason);
        }
        Ok(false)
    };
    if would_run() == Ok(true) { Reply::Succeed } else { Reply::Continue }
}

fn check_runs(caller: &Caller<'_>, tier: Tier, program: &Program) -> std::result::Result<(), Reason> {
    if !program.head().is_ok_and(|head| head.starts_with(ELF_MAGIC)) {
        return seal::check_scripts(&caller.run.policy);
    }
    if caller.run.policy.exec.built.value {
        caller.pool.expect_to_block();
    }
    seal::promotable(caller.state, tier, program).map(drop)
}

/// A real memfd would escape `noexec` and Landlock, so the caller gets a nameless file in /dev/shm.
pub fn memfd(caller: &Caller<'_>, flags: u64) -> Result<()> {
    let flags = flags as libc::c_uint;
    if flags & !(libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING | libc::MFD_NOEXEC_SEAL | libc::MFD_EXEC) != 0 {
        return Err(Errno::INVAL);
    }
    let directory = open_exact(caller.run.jail.root(caller.tier()?), Path::new("/dev/shm"), OFlags::PATH)?;
    let how = OFlags::RDWR | OFlags::TMPFILE | OFlags::EXCL | OFlags::CLOEXEC;
    let file = rustix::fs::openat(directory, ".", how, rustix::fs::Mode::RUSR | rustix::fs::Mode::WUSR)?;
    let given =
        caller.pool.listener.give(&caller.call, file, Place::AsResult, flags & libc::MFD_CLOEXEC != 0);
    given.map(drop).map_err(|error| errno_of(&error))
}

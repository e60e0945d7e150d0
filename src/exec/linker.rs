//! Follows a granted linker to its end, and records what it made.
//!
//! The linker is traced only so that its parent learns of its exit after we have. By then nothing
//! has had time to move the output, or to run it.

use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use nix::sys::ptrace;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::OFlags;
use rustix::io::retry_on_intr;
use rustix::process::{Pid, PidfdFlags, WaitId, WaitIdOptions, WaitOptions};

use super::built::Output;
use super::call::MAX_LIST_BYTES;
use super::caller::{Caller, path_of};
use super::outputs;
use super::pool::Pool;
use super::program::{ELF_MAGIC, Program};
use super::store::Version;
use crate::fd::open_in_root;
use crate::policy::List;
use crate::policy::tables::toolchains::ProgramPattern;
use crate::run::Run;
use crate::sys::seccomp::{Notification, Reply};
use crate::sys::trace;
use crate::tier::Tier;

/// Each takes a thread. Above this, a linker runs but nothing vouches for its output.
const MAX_FOLLOWED: usize = 512;
const HELD_CHECK: Timespec = Timespec { tv_sec: 0, tv_nsec: 200_000_000 };

/// One run of a linker or a rewriter.
pub struct Link {
    tier: Tier,
    /// Absolute paths in the box.
    files: Vec<PathBuf>,
    is_rewrite: bool,
    /// The parent, if it is a compiler's driver.
    driver: Option<OwnedFd>,
}

/// Whether an exec of this path is worth a closer look. It costs no system call.
pub fn may_be_one(run: &Run, path: &Path) -> bool {
    let toolchains = &run.policy.toolchains;
    let mut patterns = toolchains.linkers.iter().chain(&toolchains.rewriters);
    run.policy.exec.built.value && patterns.any(|pattern| pattern.value.has_name_of(path))
}

impl Link {
    /// For the trampoline's exec of a sealed copy, such as the linker of a version of Go that `go` fetched.
    pub fn of_download(caller: &Caller<'_>, path: &Path, argv: u64) -> Option<Self> {
        let tier = may_be_one(caller.run, path).then(|| caller.tier())?.ok()?;
        let program = caller.open(tier, libc::AT_FDCWD, path, 0).and_then(Program::new).ok()?;
        let (real, downloads) = (path_of(&program.fd).ok()?, &caller.run.policy.toolchains.downloads);
        downloads.iter().find(|directory| real.starts_with(&directory.value))?;
        Self::of(caller, tier, &program, argv)
    }

    /// `program` is granted. Its real path decides, since the box can give it any other name.
    pub fn of(caller: &Caller<'_>, tier: Tier, program: &Program, argv: u64) -> Option<Self> {
        let (run, real) = (caller.run, path_of(&program.fd).ok()?);
        let toolchains = &run.policy.toolchains;
        let mut arguments = caller.memory().strings(argv, MAX_LIST_BYTES).ok()?.0;
        arguments.drain(..arguments.len().min(1));
        let is_among = |patterns: &List<ProgramPattern>| {
            patterns.iter().any(|pattern| pattern.value.matches(&real, &arguments))
        };
        let is_rewrite = !is_among(&toolchains.linkers);
        if (is_rewrite && !is_among(&toolchains.rewriters)) || caller.process_id() != Ok(caller.call.tid) {
            return None;
        }
        let directory = caller.directory().ok()?;
        let arguments = outputs::expand(arguments, |name| {
            let (file, mut text) =
                (open(run, tier, &directory.join(name))?.open_for_reading().ok()?, Vec::new());
            file.take(MAX_LIST_BYTES as u64).read_to_end(&mut text).ok().map(|_| text)
        });
        let files =
            if is_rewrite { outputs::of_rewriter(&arguments) } else { outputs::of_linker(&arguments) };
        let files = files.iter().map(|file| directory.join(file)).collect();
        Some(Self { tier, files, is_rewrite, driver: driver_of(caller) })
    }

    /// Lets the exec go on, from a thread of its own. Returns false if the call still needs its reply.
    pub fn follow(self, caller: &Caller<'_>) -> bool {
        let (pool, call) = (Arc::clone(caller.pool), caller.call);
        let followed = &caller.state.followed_linkers;
        let work = move || {
            self.trace(&pool, &call);
            pool.state.followed_linkers.fetch_sub(1, Ordering::SeqCst);
        };
        let has_started = followed.fetch_add(1, Ordering::SeqCst) < MAX_FOLLOWED
            && std::thread::Builder::new().name("linker".into()).spawn(work).is_ok();
        if !has_started {
            followed.fetch_sub(1, Ordering::SeqCst);
        }
        has_started
    }

    fn trace(&self, pool: &Pool, call: &Notification) {
        let (run, built) = (&*pool.state.run, &pool.state.built);
        let before: Vec<Option<Program>> = self.files.iter().map(|path| open(run, self.tier, path)).collect();
        // A rewriter only passes on what its inputs had.
        let mut inputs = before.iter().flatten().filter(|file| open_code(file).is_some()).peekable();
        let counts = !self.is_rewrite
            || (inputs.peek().is_some()
                && inputs.all(|input| built.has(run, &input.stat, || open_code(input))));
        let before: Vec<_> =
            before.into_iter().map(|file| file.map(|file| Version::of(&file.stat))).collect();

        let id = call.tid.cast_signed();
        let is_traced = counts
            && pool.listener.is_waiting(call)
            && ptrace::seize(nix::unistd::Pid::from_raw(id), ptrace::Options::empty()).is_ok();
        // If the call is gone, the id may be another process's. The end of this thread lets that one go.
        let is_answered = pool.listener.reply(call, Reply::Continue).is_ok();
        let Some(pid) = Pid::from_raw(id).filter(|_| is_traced && is_answered) else { return };

        let made = if await_success(pid) { self.changed_files(run, &before) } else { Vec::new() };
        for output in &made {
            built.add(run, output);
            if self.driver.is_some() {
                built.hold(output);
            }
        }
        let _ = retry_on_intr(|| rustix::process::waitpid(Some(pid), WaitOptions::NOHANG));
        let Some(driver) = &self.driver else { return };
        for output in &made {
            await_driver(driver, output);
            built.release(run, output);
        }
    }

    fn changed_files(&self, run: &Run, before: &[Option<Version>]) -> Vec<Arc<Output>> {
        let changed = |(path, before): (&PathBuf, &Option<Version>)| {
            let now = open(run, self.tier, path).filter(|now| Some(Version::of(&now.stat)) != *before)?;
            Some(Arc::new(Output { file: open_code(&now)?, size: now.stat.st_size.unsigned_abs() }))
        };
        self.files.iter().zip(before).filter_map(changed).collect()
    }
}

fn open(run: &Run, tier: Tier, path: &Path) -> Option<Program> {
    open_in_root(run.jail.root(tier), path, OFlags::PATH).and_then(Program::new).ok()
}

/// Opens a program or a shared library, and not an object file.
fn open_code(program: &Program) -> Option<std::fs::File> {
    let (file, mut head) = (program.open_for_reading().ok()?, [0; 18]);
    file.read_exact_at(&mut head, 0).ok()?;
    let kind = u16::from_ne_bytes([head[16], head[17]]);
    (head.starts_with(ELF_MAGIC) && [libc::ET_EXEC, libc::ET_DYN].contains(&kind)).then_some(file)
}

fn driver_of(caller: &Caller<'_>) -> Option<OwnedFd> {
    let parent = Pid::from_raw(caller.parent()?.cast_signed())?;
    let program = std::fs::read_link(format!("/proc/{parent}/exe")).ok()?;
    if !caller.run.policy.toolchains.drivers.iter().any(|driver| driver.value.matches(&program, &[])) {
        return None;
    }
    rustix::process::pidfd_open(parent, PidfdFlags::empty()).ok()
}

/// Passes signals on until the process ends, and leaves it unreaped if it succeeded.
fn await_success(pid: Pid) -> bool {
    let peek = WaitIdOptions::EXITED | WaitIdOptions::STOPPED | WaitIdOptions::NOWAIT;
    while let Ok(Some(next)) = retry_on_intr(|| rustix::process::waitid(WaitId::Pid(pid), peek)) {
        if next.exit_status() == Some(0) {
            return true;
        }
        let Ok(Some((_, status))) =
            retry_on_intr(|| rustix::process::waitpid(Some(pid), WaitOptions::empty()))
        else {
            break;
        };
        let Some(signal) = status.stopping_signal() else { break };
        // These fail only if the process was killed, which the next wait reports.
        let _ = match (status.as_raw() >> 16 == libc::PTRACE_EVENT_STOP, signal) {
            (true, libc::SIGTRAP) => trace::resume(pid, 0),
            (true, _) => trace::stay_stopped(pid),
            (false, _) => trace::resume(pid, signal),
        };
    }
    false
}

/// Returns once the driver has ended, or has removed the file.
fn await_driver(driver: &OwnedFd, output: &Output) {
    let is_running = || {
        retry_on_intr(|| rustix::event::poll(&mut [PollFd::new(driver, PollFlags::IN)], Some(&HELD_CHECK)))
            == Ok(0)
    };
    while is_running() && rustix::fs::fstat(&output.file).is_ok_and(|stat| stat.st_nlink > 0) {}
}

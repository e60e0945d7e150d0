//! Decides what an exec really starts, and in which tier.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{Access, OFlags};
use rustix::io::{Errno, Result};

use super::call::{Call, MAX_LIST_BYTES};
use super::caller::{Caller, path_of};
use super::lineage::Lineage;
use super::linker::{self, Link};
use super::program::{ELF_MAGIC, Program};
use super::seal::{self, Reason};
use super::tickets::Launch;
use super::{debugged, harness, redirect, trampoline};
use crate::approvals::Question;
use crate::audit::{Decision, Event, Exec};
use crate::fd::{open_exact, open_in_root};
use crate::lock;
use crate::paths::tidy;
use crate::policy::Permission;
use crate::policy::plan::Action;
use crate::shebang;
use crate::sys::seccomp::Reply;
use crate::text::printable_path;
use crate::tier::Tier;

const LOGGED_ARGV_BYTES: usize = 64 << 10;

enum Stop {
    /// An ordinary failure, such as a missing file.
    Error(Errno),
    Refused(Reason),
}

impl From<Errno> for Stop {
    fn from(errno: Errno) -> Self {
        Self::Error(errno)
    }
}

impl From<Reason> for Stop {
    fn from(reason: Reason) -> Self {
        Self::Refused(reason)
    }
}

/// One exec, as it is worked out.
struct Start<'a> {
    caller: &'a Caller<'a>,
    path: PathBuf,
    /// The addresses of `argv` and `envp` in the caller's memory.
    argv: u64,
    envp: u64,
    from: Tier,
    to: Tier,
    sha256: Option<Arc<str>>,
}

/// `None` if the call has had its reply.
pub fn answer(caller: &Caller<'_>, call: Call) -> Result<Option<Reply>> {
    caller.memory().read_ahead([call.path, call.argv]);
    let path = PathBuf::from(caller.memory().string(call.path)?);
    if trampoline::is_its_exec(&path) && caller.state.tickets.admit_exec(caller.process_id()?, &path) {
        let is_followed = Link::of_download(caller, &path, call.argv).is_some_and(|link| link.follow(caller));
        return Ok((!is_followed).then_some(Reply::Continue));
    }
    let from = caller.tier()?;
    let to = if from == Tier::Harness && !harness::stays(caller, &call, &path)? { Tier::Tools } else { from };
    let mut start = Start { caller, path, argv: call.argv, envp: call.envp, from, to, sha256: None };
    if to == from && call.flags == 0 && caller.installed().has(caller.run.current().1, to, &start.path) {
        return start.record(None).map(|()| Some(Reply::Continue));
    }
    let open = |view: Tier| caller.open(view, call.directory, &start.path, call.flags);
    let program = match open(to) {
        Err(Errno::NOENT) if to != from && open(from).is_ok() => None,
        // Most searches of PATH end here, before anything else is read.
        program => Some(Program::new(program?)?),
    };
    let Some(program) = program else {
        return start.refuse("only the harness tier sees it, and it isn't one of harness.programs".into());
    };
    match start.carry_out(&call, program) {
        Ok(reply) => Ok(reply),
        Err(Stop::Error(errno)) => Err(errno),
        Err(Stop::Refused(reason)) => start.refuse(reason),
    }
}

impl Start<'_> {
    fn carry_out(&mut self, call: &Call, program: Program) -> std::result::Result<Option<Reply>, Stop> {
        let run = self.caller.run;
        let is_sealed = program.stat.st_dev == self.caller.state.store.device;
        let narrows = is_sealed && run.policy.has_promoted_tier() && self.from != Tier::Promoted;
        if program.on_executable_mount && self.to == self.from && !narrows {
            self.check_installed(&program)?;
            self.record(None)?;
            if !is_sealed && linker::may_be_one(run, &self.path) {
                let link = Link::of(self.caller, self.to, &program, self.argv);
                if link.is_some_and(|link| link.follow(self.caller)) {
                    return Ok(None);
                }
            } else if !is_sealed && call.flags == 0 {
                self.caller.installed().note(self.to, &self.path);
            }
            return Ok(Some(Reply::Continue));
        }

        // A bad list must fail as it would outside, and from here on failures are EACCES.
        self.caller.memory().strings(self.argv, LOGGED_ARGV_BYTES)?;
        self.caller.pool.expect_to_block();
        let real = path_of(&program.fd)?;
        let name = self.path.file_name().or(real.file_name()).unwrap_or("program".as_ref()).to_owned();
        let script_path =
            if self.path.is_absolute() || call.directory == libc::AT_FDCWD { &self.path } else { &real };
        let (program, interpreters) = self.resolve(program, script_path.clone())?;
        if self.sha256.is_some() && self.to == Tier::Tools && run.policy.has_promoted_tier() {
            self.to = Tier::Promoted;
        }
        if self.from == Tier::Harness && self.to != Tier::Harness {
            self.pass_gate(call, real)?;
        }
        let launch = Launch { program, name, interpreters, from: self.from, to: self.to };
        let tracee = match redirect::seize(self.caller) {
            Err(Errno::PERM) => return self.launch_under_debugger(call, launch).map(|()| None),
            tracee => tracee?,
        };
        self.record(None)?;
        self.caller.state.tickets.issue(self.caller.process_id()?, launch);
        tracee.restart_with_trampoline(call.path_index);
        Ok(None)
    }

    fn launch_under_debugger(&self, call: &Call, launch: Launch) -> std::result::Result<(), Stop> {
        let caller = self.caller;
        if caller.proc_field("status", "TracerPid:")? == "0" {
            let reason =
                "this machine forbids ptrace, which starting it needs. Run `agentbox doctor` on the host";
            return Err(Stop::Refused(reason.into()));
        }
        // The debugger could skip the steps that narrow it.
        if self.to != self.from {
            return Err(Stop::Refused("a process under a debugger can't change its tier".into()));
        }
        // Only the trampoline can put a script's interpreter in front of its arguments.
        let is_script = !launch.interpreters.is_empty();
        let rewrite = || {
            let first = if is_script {
                open_exact(caller.run.jail.root(self.to), &trampoline::path(), OFlags::RDONLY)?
            } else {
                launch.program.try_clone()?
            };
            debugged::rewrite(caller, call, &self.path, first, &launch.name)
        };
        let rewritten = rewrite().map_err(|error| {
            format!("its sealed copy can't be started under a debugger: {error}. Debug \"$(agentbox promote FILE)\"")
        })?;
        self.record(None)?;
        if is_script {
            caller.state.tickets.issue(caller.process_id()?, launch);
        }
        rewritten.proceed();
        Ok(())
    }

    /// Follows `#!` lines to native code on an executable mount. Returns it, and the arguments
    /// that take the place of `argv[0]` if there were such lines.
    fn resolve(
        &mut self,
        mut program: Program,
        mut path: PathBuf,
    ) -> std::result::Result<(OwnedFd, Vec<OsString>), Stop> {
        let run = self.caller.run;
        let mut interpreters: Vec<OsString> = Vec::new();
        for _ in 0..=shebang::MAX_INTERPRETERS {
            if !program.has_execute_permission() {
                let denial = run.current().1.restriction(self.to, Action::Exec, &path_of(&program.fd)?);
                return Err(
                    denial.map_or(Stop::Error(Errno::ACCESS), |denial| seal::reason_of(&denial).into())
                );
            }
            if program.on_executable_mount {
                program.permits(Access::EXEC_OK)?;
                self.check_installed(&program)?;
            }
            let head = program.head()?;
            if head.starts_with(ELF_MAGIC) {
                return Ok((self.executable_form(program, &head)?, interpreters));
            }
            if !program.on_executable_mount {
                seal::check_scripts(&run.policy)?;
            }
            // On ENOEXEC a shell runs the file itself.
            let shebang = shebang::parse(&head).ok_or(Errno::NOEXEC)?;
            let line = [Some(shebang.interpreter.as_os_str()), shebang.argument, Some(path.as_os_str())];
            interpreters.splice(..interpreters.len().min(1), line.into_iter().flatten().map(OsString::from));
            path = shebang.interpreter.to_owned();
            program = Program::new(self.caller.open(self.to, libc::AT_FDCWD, &path, 0)?)?;
        }
        Err(Errno::LOOP.into())
    }

    fn executable_form(&mut self, program: Program, head: &[u8]) -> std::result::Result<OwnedFd, Stop> {
        if program.on_executable_mount {
            return Ok(program.open_for_reading()?.into());
        }
        let file = seal::promotable(self.caller.state, self.to, &program)?;
        // The trampoline could no longer report this, and configure scripts ask it on purpose.
        if head.get(18..20) != Some(&crate::sys::arch::ELF_MACHINE.to_ne_bytes()) {
            return Err(Errno::NOEXEC.into());
        }
        let sealed = seal::promote(self.caller.state, self.to, &program, &file).inspect_err(|reason| {
            seal::record_refusal(
                self.caller.state,
                self.to,
                &path_of(&program.fd).unwrap_or_default(),
                reason,
            );
        })?;
        self.sha256 = Some(sealed.sha256);
        Ok(sealed.file)
    }

    fn check_installed(&mut self, program: &Program) -> std::result::Result<(), Reason> {
        let store = &self.caller.state.store;
        if program.stat.st_dev != store.device {
            return seal::check_installed(self.caller.state, program);
        }
        // A copy that the store has dropped since is still promoted code.
        self.sha256 = Some(store.hash_of(&program.stat).unwrap_or_default());
        Ok(())
    }

    fn pass_gate(&self, call: &Call, path: PathBuf) -> std::result::Result<(), Stop> {
        let run = self.caller.run;
        let directory = self.caller.directory()?;
        if open_in_root(run.jail.root(self.to), &directory, OFlags::PATH).is_err() {
            let directory = printable_path(&directory);
            return Err(format!(
                "tools can't start in {directory}, which they don't see. Add it to harness.share"
            )
            .into());
        }
        if run.policy.gate.commands.value == Permission::Allow {
            return Ok(());
        }
        let argv = self.caller.memory().strings(call.argv, MAX_LIST_BYTES)?.0;
        let argv = argv.iter().map(|argument| argument.to_string_lossy().into()).collect();
        match self
            .caller
            .state
            .approvals
            .ask_for_process(self.caller.process_id()?, Question::Command { path, argv })
        {
            true => Ok(()),
            false => Err(Stop::Refused("gate.commands is ask, and the user didn't approve".into())),
        }
    }

    fn refuse<T>(&self, reason: Reason) -> Result<T> {
        self.caller.tell(&format!("cannot run {}: {reason}", printable_path(&self.path)));
        lock(&self.caller.state.refusals).note(self.caller.call.tid, &tidy(&self.absolute_path()));
        self.record(Some(reason))?;
        Err(Errno::ACCESS)
    }

    fn record(&self, refusal: Option<Reason>) -> Result<()> {
        let (argv, is_cut) = self.caller.memory().strings(self.argv, LOGGED_ARGV_BYTES)?;
        let text = |word: OsString| word.into_string().unwrap_or_else(|word| word.to_string_lossy().into());
        let lineage = Lineage::of(self.caller, self.from, self.to, refusal.is_none());
        let event = Exec {
            decision: if refusal.is_some() { Decision::Deny } else { Decision::Allow },
            tier: self.to,
            pid: self.caller.call.tid,
            parent: lineage.parent,
            command: lineage.is_command,
            step: lineage.step,
            path: text(self.absolute_path().into()),
            argv: argv.into_iter().map(text).chain(is_cut.then(|| "…".into())).collect(),
            sha256: self.sha256.as_deref().filter(|hash| !hash.is_empty()).map(String::from),
            reason: refusal,
        };
        super::identity::advise(self.caller, &event.argv, self.envp);
        self.caller.confirm()?;
        if self.caller.run.record(Event::Exec(event)) { Ok(()) } else { Err(Errno::ACCESS) }
    }

    fn absolute_path(&self) -> PathBuf {
        match self.path.is_absolute() {
            true => self.path.clone(),
            false => {
                self.caller.directory().unwrap_or_default().join(Path::new(&self.path)).components().collect()
            }
        }
    }
}

//! One run's lifetime.

mod compile;
mod console;
mod enter;
mod grant;
mod handlers;
mod import;
mod job;
pub mod limits;
pub mod spawn;
mod standby;
mod storage;
pub mod terminal;

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use nix::sys::signalfd::SignalFd;
use rustix::fs::SeekFrom;
use tracing::debug;

pub use self::compile::{Compiled, compile};
pub use self::console::menu_hint;
pub use self::enter::enter;
pub use self::terminal::open_in_box as open_terminal_in_box;

use self::compile::Setups;
use self::console::Console;
use self::grant::Grants;
use self::handlers::Handlers;
use self::job::Job;
use self::limits::Cgroup;
use self::storage::Storage;
use self::terminal::Terminal;
use crate::approvals::Approvals;
use crate::audit::{self, Event, Exit, Start};
use crate::checkpoints;
use crate::control;
use crate::egress;
use crate::exec::{self, ExecState};
use crate::git;
use crate::jail::protocol::{Handle, Spawn};
use crate::jail::spec::BoxSpec;
use crate::jail::{Child, Jail, WaitingInit};
use crate::policy::plan::{Plan, Variables};
use crate::policy::{Policy, profiles};
use crate::retention;
use crate::run::{Journal, Run, Say, Service};
use crate::runs::{self, Registration};
use crate::status::OWN_FAILURE;
use crate::{vm, workspace};

/// How a run ended.
pub struct Ending {
    pub status: u8,
    /// What the user must hear.
    pub warnings: Vec<String>,
    pub summary: Vec<String>,
}

/// A box's init, or the reason that there is none.
pub struct Started(Result<WaitingInit>);

/// Starts init, which makes its namespaces while the policy is read. Call it before any thread starts.
pub fn start() -> Started {
    crate::sys::process::use_one_heap();
    Started(WaitingInit::start())
}

impl Started {
    /// Call it as soon as CMD is known.
    pub fn expect(&self, command: &[OsString]) {
        if let Ok(init) = &self.0
            && profiles::is_a_harness(command)
        {
            init.expect_harness();
        }
    }
}

/// Runs CMD in a box.
pub fn run(started: Started, policy: Policy, compiled: Compiled, say: Say) -> Result<Ending> {
    let Compiled { plan, mut setups } = compiled;
    let (registration, log) = runs::register(&policy, &start_event(&policy))?;
    debug!(id = registration.id, dir = ?registration.dir, "registered the run");
    let built = build(started, &policy, &plan, &mut setups, &registration, say);
    let Built { git, variables, signals, server, jail, cgroup } = built.inspect_err(|error| {
        let _ = log.append(&failure_event(error));
    })?;
    let run = Arc::new(Run::new(Some(&registration), policy, plan, variables, jail, Journal::Log(log), say)?);

    let outcome = supervise(&run, setups, git, (signals, server), cgroup);
    run.jail.end();
    let reason = run.stop_reason().map(|(_, reason)| reason);
    let was_stopped = reason.is_some();
    let exit = outcome
        .as_ref()
        .map_or_else(failure_event, |outcome| Event::Exit(Exit { status: outcome.status, reason }));
    if !run.record(exit) && !was_stopped {
        return Err(anyhow!(run.stop_reason().unwrap_or_default().1));
    }
    // The process is about to end, which frees it all at once.
    std::mem::forget(run);
    outcome
}

struct Built {
    git: git::Session,
    variables: Variables,
    signals: SignalFd,
    server: Option<exec::Server>,
    jail: Jail,
    cgroup: Option<Cgroup>,
}

/// The effects that come before the box: the run's files, secrets' commands and the host's ports.
fn build(
    Started(init): Started,
    policy: &Policy,
    plan: &Plan,
    setups: &mut Setups,
    registration: &Registration,
    say: Say,
) -> Result<Built> {
    let run_dir = &registration.dir;
    workspace::recover(&policy.dirs, &policy.workspace)?.iter().for_each(|line| say(line));
    let (mut variables, mut warnings) = (Variables::of(plan), plan.warnings.clone());
    let init = init.map_err(|error| with_advice(&error))?;
    let cgroup = limits::make_cgroup(policy, registration, init.pid(), &mut warnings);
    let mut spec = BoxSpec::new(policy, plan, run_dir);
    setups.vm.iter().for_each(|vm| vm.surround(&mut spec));
    let mut init = init.describe(spec);

    setups.egress.prepare(policy, &mut variables, &mut warnings)?;
    warnings.iter().for_each(|line| say(line));
    // From here on, a signal waits for CMD rather than ending us half-way.
    let signals = job::take_signals()?;
    let mut git = git::Session::prepare(&plan.workspace.served, run_dir)?;
    setups.workspace.prepare(policy, plan, run_dir)?;
    let devices = init.go_on().map_err(|error| with_advice(&error))?;
    devices.into_iter().try_for_each(|device| git.serve(device)).context("cannot serve git's directory")?;
    setups.workspace.take_record(policy, plan)?;
    let absent = setups.workspace.absent_in_box(plan);
    init.send_guards(|path| absent.contains(path.as_os_str()));
    let server = spawn::start_server(policy)?;
    let jail = init.finish().map_err(|error| with_advice(&error))?;
    debug!(init = jail.init_pid(), tiers = ?policy.tiers(), "built the box");
    // Init was started before this, so the box keeps the user's limit.
    crate::fd::raise_limit();
    Ok(Built { git, variables, signals, server, jail, cgroup })
}

fn supervise(
    run: &Arc<Run>,
    setups: Setups,
    git: git::Session,
    (signals, server): (SignalFd, Option<exec::Server>),
    cgroup: Option<Cgroup>,
) -> Result<Ending> {
    let limits = limits::enforce(run, cgroup)?;
    let approvals = Arc::new(Approvals::new(run));
    let state = Arc::new(ExecState::new(run, approvals.clone())?);
    // The command confines itself while the homes are filled and the services open.
    let (child, mut terminal) = prepare_command(&state)?;
    runs::tidy_after_killed(&run.policy.dirs);
    crate::settings::open(run, run.jail.root(run.policy.top_tier()), setups.settings)?;
    let (_copying, imports) = crate::harness::open(run)?;
    let checkpoints = checkpoints::open(run, git.deferred())?;
    terminal.iter_mut().try_for_each(Terminal::resume).context("cannot give the box a terminal")?;
    run.hold_notices(terminal.is_some());
    let (mut egress, opener) = egress::open(&approvals, setups.egress)?;
    let grants = Arc::new(Grants::new(&approvals, opener));
    let handlers = Handlers::new(&state, &grants);
    let mut control = control::open(&approvals, handlers.clone())?;
    let _vm = setups.vm.map(|setup| vm::start(&approvals, handlers, &mut control, setup)).transpose()?;
    let cleaning = retention::start_if_due(&run.policy.dirs);
    // Last, since from here on a sweep is due.
    let mut watch = workspace::open(run, setups.workspace)?;

    let mut storage = Storage::new(run);
    let services: &mut [&mut dyn Service] = &mut [&mut egress, &mut control, &mut watch, &mut storage];
    let status = import::run_all(&state, imports, services)
        .and_then(|waiting| run_command(&state, &grants, (child, terminal, server), signals, waiting));
    run.jail.end();
    debug!(status = ?status.as_ref().ok(), "the box has ended");
    run.hold_notices(false);
    // Closing these two may still reveal why the box died, so it comes before the reason is read.
    drop((control, limits));
    let (denied_hosts, refused_code) = (egress.finish(), state.finish());
    let in_granted_paths = grants.finish();
    // Before the sweep, which looks at what git's directory then holds.
    let (in_git, _removal) = git.finish();
    let mut report = watch.finish()?;
    report.warnings.extend(in_git.warnings);
    report.summary.extend(in_git.summary);
    debug!("swept the workspace");
    let undo_offer = checkpoints.finish();
    if let Some(cleaning) = cleaning {
        let _ = cleaning.join();
    }

    let (status, reason) = match run.stop_reason() {
        Some((status, reason)) => (status, Some(reason)),
        None => (status?, None),
    };
    let warnings =
        reason.into_iter().chain(storage.finish()).chain(report.warnings).chain(in_granted_paths).collect();
    Ok(Ending {
        status,
        warnings,
        summary: [denied_hosts, refused_code, report.summary, undo_offer].concat(),
    })
}

fn prepare_command(state: &ExecState) -> Result<(Child, Option<Terminal>)> {
    let run = &state.run;
    let root = run.jail.root(run.policy.top_tier());
    let terminal = Terminal::open(run.policy.gate.clipboard.value, || terminal::open_in_box(root))
        .context("cannot give the box a terminal")?;
    let mut streams = terminal::standard_streams();
    streams[0] = run.jail.handle(Handle::Stdin).unwrap_or(streams[0]);
    let streams = terminal.as_ref().map_or(streams, |terminal| terminal.substitute(streams));
    let spawn =
        Spawn { is_cmd: true, serves_files: false, terminal: terminal.as_ref().map(Terminal::attachment) };
    Ok((spawn::spawn(state, spawn, streams)?, terminal))
}

fn run_command(
    state: &Arc<ExecState>,
    grants: &Grants,
    (child, terminal, server): (Child, Option<Terminal>, Option<exec::Server>),
    signals: SignalFd,
    services: &mut [&mut dyn Service],
) -> Result<u8> {
    let run = &state.run;
    let socket =
        spawn::release_to(server, state, child, &spawn::cmd(run)).map_err(|error| with_advice(&error))?;
    debug!(terminal = terminal.is_some(), "confined the command");
    let original_stdin = rustix::stdio::stdin().try_clone_to_owned()?;
    let position_to_return = run.jail.handle(Handle::Stdin).zip(Some(original_stdin));

    // The ends of CMD's pipes are CMD's alone, so that closing them means what it does outside.
    let null = std::fs::File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;

    let job = Job { socket, signals, terminal, console: Some(Console::new(grants)) };
    standby::start_when_needed(&job, services)?;
    let status = job.wait()?;
    if let Some((file, original)) = position_to_return {
        rustix::fs::seek(original.as_fd(), SeekFrom::Start(rustix::fs::tell(file)?))?;
    }
    Ok(status)
}

fn start_event(policy: &Policy) -> Event {
    Event::Start(Start {
        version: audit::VERSION,
        argv: policy.command.iter().map(|argument| argument.to_string_lossy().into()).collect(),
        workspace: policy.workspace.to_string_lossy().into(),
        profiles: policy.profiles.iter().map(ToString::to_string).collect(),
    })
}

fn failure_event(error: &anyhow::Error) -> Event {
    Event::Exit(Exit { status: OWN_FAILURE, reason: Some(format!("{error:#}")) })
}

fn with_advice(error: &anyhow::Error) -> anyhow::Error {
    let lines: Vec<String> = [format!("{error:#}")].into_iter().chain(crate::doctor::advice()).collect();
    anyhow!(lines.join("\nagentbox: "))
}

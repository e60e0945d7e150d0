//! Starts a process in a live box.

use std::ffi::{OsStr, OsString};
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use rustix::fs::FileType;

use crate::exec::{self, ExecState};
use crate::jail::protocol::{ChildEvent, Command, Spawn};
use crate::jail::{Child, channel};
use crate::policy::Policy;
use crate::policy::plan::Variables;
use crate::policy::tables::importer::Importer;
use crate::run::Run;
use crate::vm::messages::Role;

const NO_LISTENER: &str = "another program holds the seccomp listener, so W^X holds but execs aren't logged and \
    nothing is promoted unasked. Start scripts by their interpreter, and programs with `agentbox promote`";

/// The child confines itself, and then waits for [`release`].
pub fn spawn(state: &ExecState, spawn: Spawn, streams: [BorrowedFd<'_>; 3]) -> Result<Child> {
    for stream in streams {
        let stat = rustix::fs::fstat(stream)?;
        match FileType::from_raw_mode(stat.st_mode) {
            FileType::Directory => bail!(
                "a standard stream is a directory, which would be a way out of the box. Redirect a file instead"
            ),
            FileType::RegularFile => state.note_host_stream(&stat),
            _ => {}
        }
    }
    state.run.jail.spawn(spawn, streams).context("the box's init is gone")
}

/// Serves a child's listener, and lets it start its command. Returns the socket on which init
/// reports on it.
pub fn release(state: &Arc<ExecState>, child: Child, command: &Command) -> Result<UnixStream> {
    release_to(start_server(&state.run.policy)?, state, child, command)
}

/// The box around a guest has no listener.
pub fn start_server(policy: &Policy) -> Result<Option<exec::Server>> {
    (!policy.mode.vm).then(exec::serve).transpose().context("cannot start a thread")
}

/// [`release`], with a thread that was started ahead.
pub fn release_to(
    server: Option<exec::Server>,
    state: &Arc<ExecState>,
    child: Child,
    command: &Command,
) -> Result<UnixStream> {
    let Some(server) = server else { return child.release_without_listener(command) };
    // The child's exec waits for the listener, and fails if that is closed.
    let socket = child.release(command);
    match channel::receive(&socket).context("the box's init is gone")? {
        (ChildEvent::Confined, mut fds) => {
            match fds.pop() {
                Some(listener) => {
                    server.send((state.clone(), listener)).ok().context("the listener's thread is gone")?
                }
                None => state.run.notice(NO_LISTENER.into()),
            }
            Ok(socket)
        }
        (ChildEvent::Failed(cause), _) => bail!(cause),
        (event, _) => bail!("the process ended before it was confined: {event:?}"),
    }
}

pub fn cmd(run: &Run) -> Command {
    wherever_it_runs(run, own_program(run, &run.policy.command), Role::Cmd)
}

pub fn importer(run: &Run, importer: &Importer) -> Command {
    let name = run.policy.command.iter().take(1).cloned();
    let argv: Vec<_> = name.chain(importer.args.iter().map(OsString::from)).collect();
    let mut command = own_program(run, &argv);
    command.env.retain(|(name, _)| importer.env.keys().all(|own| name != own.as_str()));
    command.env.extend(importer.env.iter().map(|(name, value)| (name.into(), value.into())));
    wherever_it_runs(run, command, Role::Importer)
}

/// What `enter` runs: the shell, if `argv` is empty.
pub fn entered(run: &Run, argv: &[OsString]) -> Command {
    wherever_it_runs(run, command(&run.variables, argv, !run.policy.has_harness_tier()), Role::Entered)
}

/// CMD's program, as the plan found it and with the harness's arguments.
fn own_program(run: &Run, argv: &[OsString]) -> Command {
    let mut command = command(&run.variables, argv, true);
    if let Some(found) = run.plan.program.as_ref().filter(|_| !command.name.as_bytes().contains(&b'/')) {
        command.program = found.into();
    }
    let own = run.policy.harness.iter().flat_map(|harness| &harness.args);
    command.args.splice(..0, own.map(|argument| argument.value.clone().into()));
    command
}

fn wherever_it_runs(run: &Run, command: Command, role: Role) -> Command {
    if run.policy.mode.vm { crate::vm::stand_in::wrap(command, role) } else { command }
}

fn command(variables: &Variables, argv: &[OsString], is_top_tier: bool) -> Command {
    let mut env = variables.env.clone();
    if is_top_tier {
        env.extend(variables.harness_env.clone());
    }
    let name = argv.first().or(variables.env.get(OsStr::new("SHELL"))).map_or("/bin/sh".into(), Clone::clone);
    let args = argv.iter().skip(1).cloned().collect();
    Command { program: OsString::clone(&name), name, args, env: env.into_iter().collect() }
}

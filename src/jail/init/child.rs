//! A child of init, from its fork to its exec.

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result, bail};
use nix::sched::CloneFlags;
use nix::sys::signal::SigSet;

use super::state::Init;
use crate::jail::protocol::{ChildEvent, Handle, Spawn};
use crate::jail::{channel, confine};
use crate::status::OWN_FAILURE;
use crate::text::{printable, printable_path};
use crate::tier::Tier;

pub fn main(
    init: &Init<'_>,
    spawn: &Spawn,
    socket: &UnixStream,
    streams: &[OwnedFd; 3],
    held: &OwnedFd,
) -> u8 {
    if let Err(error) = prepare(init, spawn, socket, streams) {
        let _ = channel::send(socket, &ChildEvent::Failed(format!("{error:#}")), &[]);
        return OWN_FAILURE;
    }
    let (name, mut command) = command(init, spawn);
    if rustix::io::read(held, &mut [0]) != Ok(1) || SigSet::empty().thread_set_mask().is_err() {
        return OWN_FAILURE;
    }
    let error = command.exec();
    let name = printable(name.as_bytes());
    let (status, message) = match error.kind() {
        io::ErrorKind::NotFound => {
            (127, format!("{name}: not found in the box. Check its name, and your PATH"))
        }
        _ => (126, format!("cannot run {name}: {error}")),
    };
    let _ = io::stderr().write_all(format!("agentbox: {message}\n").as_bytes());
    status
}

fn prepare(init: &Init<'_>, spawn: &Spawn, socket: &UnixStream, streams: &[OwnedFd; 3]) -> Result<()> {
    rustix::stdio::dup2_stdin(&streams[0])?;
    rustix::stdio::dup2_stdout(&streams[1])?;
    rustix::stdio::dup2_stderr(&streams[2])?;
    take_terminal(spawn, streams).context("cannot take the box's terminal")?;

    let tier = if spawn.command.is_some() { Tier::Tools } else { init.policy.top_tier() };
    init.join_network(tier)?;
    if tier != init.policy.top_tier() {
        let namespaces = [
            (Handle::UserNamespace(tier), CloneFlags::CLONE_NEWUSER),
            (Handle::MountNamespace(tier), CloneFlags::CLONE_NEWNS),
        ];
        for (handle, kind) in namespaces {
            nix::sched::setns(init.handle(handle).context("the box has no tools' tier")?, kind)?;
        }
    }
    let listener = confine::confine(init.abi, init.plan, &init.root)?;
    if listener.is_none() {
        check_listener_is_optional(init)?;
    }
    // The listener must read our exec's arguments. Landlock keeps the box's other processes out.
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::Dumpable)?;
    let directory = &init.plan.directory;
    std::env::set_current_dir(directory).with_context(|| {
        let directory = printable_path(directory);
        format!("cannot enter {directory} in the box, where even root has only what a file's mode allows")
    })?;
    let fds: Vec<_> = listener.iter().map(AsFd::as_fd).collect();
    Ok(channel::send(socket, &ChildEvent::Confined, &fds)?)
}

fn take_terminal(spawn: &Spawn, streams: &[OwnedFd; 3]) -> io::Result<()> {
    let terminal = spawn.terminal.map(|attachment| (&streams[attachment.stream], attachment.foreground));
    if spawn.command.is_some() {
        rustix::process::setsid()?;
        terminal.map(|(terminal, _)| rustix::process::ioctl_tiocsctty(terminal)).transpose()?;
        return Ok(());
    }
    rustix::process::setpgid(None, None)?;
    if let Some((terminal, true)) = terminal {
        rustix::termios::tcsetpgrp(terminal, rustix::process::getpid())?;
    }
    Ok(())
}

fn check_listener_is_optional(init: &Init<'_>) -> Result<()> {
    const TAKEN: &str = "another program holds this process tree's only seccomp listener";
    if init.policy.has_harness_tier() {
        bail!(
            "{TAKEN}, so the harness can't be kept apart from its tools. To run with one tier, set harness.tiers = false"
        );
    }
    if init.policy.has_promoted_tier() {
        bail!("{TAKEN}, so [promoted] can't be enforced. Remove that table from the policy to go on");
    }
    Ok(())
}

/// The program's name for messages, and the command.
fn command(init: &Init<'_>, spawn: &Spawn) -> (OsString, Command) {
    let shell = || init.plan.env.get(OsStr::new("SHELL")).cloned().unwrap_or_else(|| "/bin/sh".into());
    let argv = spawn.command.as_ref().unwrap_or(&init.policy.command);
    let name = argv.first().cloned().unwrap_or_else(shell);
    let is_cmd = spawn.command.is_none();
    let found = init.plan.program.as_ref().filter(|_| is_cmd && !name.as_bytes().contains(&b'/'));
    let mut command = Command::new(found.map_or(name.as_os_str(), |program| program.as_os_str()));
    command.arg0(&name).env_clear().envs(&init.plan.env);
    if is_cmd || !init.policy.has_harness_tier() {
        command.envs(&init.plan.harness_env);
    }
    if let Some(harness) = init.policy.harness.as_ref().filter(|_| is_cmd) {
        command.args(harness.args.iter().map(|argument| &argument.value));
    }
    command.args(argv.iter().skip(1));
    (name, command)
}

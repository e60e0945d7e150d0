//! A child of init, from its fork to its exec.

use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;

use anyhow::{Context, Result, bail};
use nix::sys::signal::SigSet;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::state::Init;
use crate::jail::protocol::{ChildEvent, Command, Handle, Spawn};
use crate::jail::{channel, file_server};
use crate::status::OWN_FAILURE;
use crate::text::{printable, printable_path};
use crate::tier::Tier;

pub fn main(
    init: &Init,
    spawn: &Spawn,
    socket: &UnixStream,
    streams: &[OwnedFd; 3],
    held: &UnixStream,
) -> u8 {
    if let Err(error) = prepare(init, spawn, socket, streams) {
        let _ = channel::send(socket, &ChildEvent::Failed(format!("{error:#}")), &[]);
        return OWN_FAILURE;
    }
    let Ok(Command { program, name, args, env }) = channel::receive_packed(held) else { return OWN_FAILURE };
    if SigSet::empty().thread_set_mask().is_err() {
        return OWN_FAILURE;
    }
    let error = std::process::Command::new(program).arg0(&name).args(args).env_clear().envs(env).exec();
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

fn prepare(init: &Init, spawn: &Spawn, socket: &UnixStream, streams: &[OwnedFd; 3]) -> Result<()> {
    rustix::stdio::dup2_stdin(&streams[0])?;
    rustix::stdio::dup2_stdout(&streams[1])?;
    rustix::stdio::dup2_stderr(&streams[2])?;
    take_terminal(spawn, streams).context("cannot take the box's terminal")?;

    let tier = if spawn.is_cmd { init.spec.top_tier } else { Tier::Tools };
    if spawn.serves_files {
        file_server::enter(init.ids).context("cannot give the file server its view")?;
    } else {
        init.join_network(tier)?;
    }
    if tier != init.spec.top_tier {
        let namespaces = [
            (Handle::UserNamespace(tier), LinkNameSpaceType::User),
            (Handle::MountNamespace(tier), LinkNameSpaceType::Mount),
        ];
        for (handle, kind) in namespaces {
            move_into_link_name_space(
                init.handle(handle).context("the box has no tools' tier")?,
                Some(kind),
            )?;
        }
    }
    let prepared = init.prepared.take().filter(|_| spawn.is_cmd);
    let listener = prepared.map_or_else(|| init.confinement(), Ok)?.apply()?;
    init.processors.release(None).context("cannot give the command its processors")?;
    if listener.is_none() && init.spec.guest_memory.is_none() {
        check_listener_is_optional(init)?;
    }
    // The listener must read our exec's arguments. Landlock keeps the box's other processes out.
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::Dumpable)?;
    let directory = &init.spec.directory;
    std::env::set_current_dir(directory).with_context(|| {
        let directory = printable_path(directory);
        format!("cannot enter {directory} in the box, where even root has only what a file's mode allows")
    })?;
    let fds: Vec<_> = listener.iter().map(AsFd::as_fd).collect();
    Ok(channel::send(socket, &ChildEvent::Confined, &fds)?)
}

fn take_terminal(spawn: &Spawn, streams: &[OwnedFd; 3]) -> io::Result<()> {
    let terminal = spawn.terminal.map(|attachment| (&streams[attachment.stream], attachment.foreground));
    if !spawn.is_cmd {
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

fn check_listener_is_optional(init: &Init) -> Result<()> {
    const TAKEN: &str = "another program holds this process tree's only seccomp listener";
    if init.spec.has_harness_tier() {
        bail!(
            "{TAKEN}, so the harness can't be kept apart from its tools. To run with one tier, set harness.tiers = false"
        );
    }
    if init.spec.lower.has_promoted {
        bail!("{TAKEN}, so [promoted] can't be enforced. Remove that table from the policy to go on");
    }
    Ok(())
}

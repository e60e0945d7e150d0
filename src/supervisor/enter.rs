//! `agentbox enter`: both ends of a request for another process in a live box.

use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};

use super::job::{self, Job};
use super::spawn;
use super::terminal::{self, Terminal};
use crate::exec::ExecState;
use crate::jail::channel;
use crate::jail::protocol::{Attachment, Spawn};
use crate::tier::Tier;

/// What the client asks to run. Its three standard streams come with the message.
type Command = (Vec<OsString>, Option<Attachment>);
/// With `Ok` comes the socket on which init reports.
type Started = Result<(), String>;

/// Serves a control connection that asked to enter. The client talks to init from then on.
pub fn serve_enter(state: &Arc<ExecState>, connection: UnixStream) -> Result<()> {
    let master = terminal::open_in_box(state.run.jail.root(Tier::Tools))?;
    channel::send(&connection, &state.run.policy.gate.clipboard.value, &[master.as_fd()])?;
    let ((command, terminal), streams) = channel::receive::<Command>(&connection)?;
    let streams = <[OwnedFd; 3]>::try_from(streams).map_err(|_| anyhow!("three streams were expected"))?;
    let spawn = Spawn {
        is_cmd: false,
        serves_files: false,
        terminal: terminal.filter(|terminal| terminal.stream < 3),
    };
    match spawn::spawn(state, spawn, streams.each_ref().map(AsFd::as_fd))
        .and_then(|child| spawn::release(state, child, &spawn::entered(&state.run, &command)))
    {
        Ok(socket) => channel::send(&connection, &Started::Ok(()), &[socket.as_fd()])?,
        Err(error) => channel::send(&connection, &Started::Err(format!("{error:#}")), &[])?,
    }
    Ok(())
}

/// The other end of [`serve_enter`]: runs a command (a shell if empty) and returns its exit status.
pub fn enter(connection: UnixStream, command: Vec<OsString>) -> Result<u8> {
    const ENDED: &str = "the run ended";
    let signals = job::take_signals()?;
    let (allows_copy, mut fds) = channel::receive::<Option<bool>>(&connection).context(ENDED)?;
    let master = fds.pop().context(ENDED)?;
    let mut terminal = Terminal::open(allows_copy == Some(true), || Ok(master))?;
    terminal.iter_mut().try_for_each(Terminal::resume)?;
    // The command leads its own session, so it would never be stopped for wanting the keyboard.
    if let Some(terminal) = terminal.as_mut().filter(|_| rustix::termios::isatty(rustix::stdio::stdin())) {
        terminal.take_keyboard()?;
    }
    let streams = terminal::standard_streams();
    let streams = terminal.as_ref().map_or(streams, |terminal| terminal.substitute(streams));
    let request: Command = (command, terminal.as_ref().map(Terminal::attachment));
    channel::send(&connection, &request, &streams).context(ENDED)?;

    let (started, mut fds) = channel::receive::<Started>(&connection).context(ENDED)?;
    started.map_err(|cause| anyhow!(cause))?;
    Ok(Job { socket: fds.pop().context(ENDED)?.into(), signals, terminal, console: None }.wait()?)
}

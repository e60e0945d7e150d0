//! `agentbox enter`: both ends of a request for another process in a live box.

use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};

use super::Run;
use super::job::{self, Job};
use super::terminal::{self, Terminal};
use crate::jail::protocol::{Attachment, Spawn};
use crate::jail::wire;
use crate::policy::Tier;

/// Comes with the standard streams.
type Command = (Vec<OsString>, Option<Attachment>);
/// With `Ok` comes the socket on which init reports.
type Started = Result<(), String>;

/// Serves a control connection that asked to enter. The client talks to init from then on.
pub fn serve_enter(run: &Arc<Run>, connection: UnixStream) -> Result<()> {
    let master = terminal::open_in_box(run.jail.root(Tier::Tools))?;
    wire::send(&connection, &(), &[master.as_fd()])?;
    let ((command, terminal), streams) = wire::receive::<Command>(&connection)?;
    let streams = <[OwnedFd; 3]>::try_from(streams).map_err(|_| anyhow!("three streams were expected"))?;
    let spawn = Spawn { command: Some(command), terminal: terminal.filter(|terminal| terminal.stream < 3) };
    match run.spawn(spawn, streams.each_ref().map(AsFd::as_fd)).and_then(|child| run.release(child)) {
        Ok(socket) => wire::send(&connection, &Started::Ok(()), &[socket.as_fd()])?,
        Err(error) => wire::send(&connection, &Started::Err(format!("{error:#}")), &[])?,
    }
    Ok(())
}

/// The other end of [`serve_enter`]: runs a command (a shell if empty) and returns its exit status.
pub fn enter(connection: UnixStream, command: Vec<OsString>) -> Result<u8> {
    const ENDED: &str = "the run ended";
    let signals = job::take_signals()?;
    let master = wire::receive::<()>(&connection).context(ENDED)?.1.pop().context(ENDED)?;
    let mut terminal = Terminal::open(|| Ok(master))?;
    // The command leads its own session, so it would never be stopped for wanting the keyboard.
    if let Some(terminal) = terminal.as_mut().filter(|_| rustix::termios::isatty(rustix::stdio::stdin())) {
        terminal.take_keyboard()?;
    }
    let streams = terminal::standard_streams();
    let streams = terminal.as_ref().map_or(streams, |terminal| terminal.substitute(streams));
    let request: Command = (command, terminal.as_ref().map(Terminal::attachment));
    wire::send(&connection, &request, &streams).context(ENDED)?;

    let (started, mut fds) = wire::receive::<Started>(&connection).context(ENDED)?;
    started.map_err(|cause| anyhow!(cause))?;
    Ok(Job { socket: fds.pop().context(ENDED)?.into(), signals, terminal, bell: None }.wait()?)
}

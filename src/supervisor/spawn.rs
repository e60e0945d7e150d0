//! Starts a process in a live box.

use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use rustix::fs::FileType;

use crate::exec::{self, ExecState};
use crate::jail::protocol::{ChildEvent, Spawn};
use crate::jail::{Child, channel};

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
pub fn release(state: &Arc<ExecState>, child: Child) -> Result<UnixStream> {
    // The thread starts while the child is still confining itself.
    let server = exec::serve(state).context("cannot start a thread")?;
    // The child's exec waits for the listener, and fails if that is closed.
    let socket = child.release();
    match channel::receive(&socket).context("the box's init is gone")? {
        (ChildEvent::Confined, mut fds) => {
            match fds.pop() {
                Some(listener) => server.send(listener).context("the listener's thread is gone")?,
                None => state.run.notice(NO_LISTENER.into()),
            }
            Ok(socket)
        }
        (ChildEvent::Failed(cause), _) => bail!(cause),
        (event, _) => bail!("the process ended before it was confined: {event:?}"),
    }
}

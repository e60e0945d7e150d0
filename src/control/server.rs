//! Accepts on the control sockets: one thread that waits, and one for each open connection.

use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// For each socket. Further connections wait in the kernel's queue, so the box can neither exhaust the
/// supervisor nor crowd out the user.
const MAX_CONNECTIONS: usize = 64;

const PAUSE: Duration = Duration::from_millis(10);

pub struct Acceptor {
    pub listener: UnixListener,
    /// Each open connection holds one reference.
    serve: Arc<dyn Fn(UnixStream) + Send + Sync>,
}

impl Acceptor {
    pub fn new(listener: UnixListener, serve: impl Fn(UnixStream) + Send + Sync + 'static) -> Result<Self> {
        listener.set_nonblocking(true)?;
        Ok(Self { listener, serve: Arc::new(serve) })
    }

    fn has_room(&self) -> bool {
        Arc::strong_count(&self.serve) <= MAX_CONNECTIONS
    }

    fn accept(&self) -> std::io::Result<()> {
        let (connection, _) = self.listener.accept()?;
        let serve = Arc::clone(&self.serve);
        thread::Builder::new().name("control-call".into()).spawn(move || serve(connection)).map(drop)
    }
}

/// Serves until the process ends.
pub fn spawn(acceptors: Vec<Acceptor>) -> Result<()> {
    let thread = thread::Builder::new().name("control".into()).stack_size(128 << 10);
    thread.spawn(move || accept_forever(&acceptors)).map(drop).context("cannot start a thread")
}

fn accept_forever(acceptors: &[Acceptor]) {
    loop {
        let open: Vec<_> = acceptors.iter().filter(|acceptor| acceptor.has_room()).collect();
        let mut waits: Vec<_> =
            open.iter().map(|acceptor| PollFd::new(&acceptor.listener, PollFlags::IN)).collect();
        let recheck = Timespec::try_from(PAUSE).ok().filter(|_| open.len() < acceptors.len());
        let _ = poll(&mut waits, recheck.as_ref());
        for (acceptor, wait) in open.iter().zip(&waits) {
            // Out of descriptors or threads, most likely: give the open connections time to end.
            if !wait.revents().is_empty() && acceptor.accept().is_err() {
                thread::sleep(PAUSE);
            }
        }
    }
}

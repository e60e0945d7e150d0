//! Serves the supervisor, and reaps.
//!
//! Init keeps its capabilities and stays outside Landlock, so it takes requests only from the
//! supervisor, and nothing in the box may inspect it.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::event::{PollFd, PollFlags};

use super::jobs::Jobs;
use super::state::Init;
use crate::jail::protocol::{Handle, Request, Response, SocketKind, TCP_TABLES};
use crate::jail::tiers;
use crate::jail::{channel, graft, loopback};
use crate::tier::Tier;

impl Init {
    /// Returns when the supervisor is gone. The kernel then kills whatever is left in the box.
    pub fn serve(mut self, supervisor: &UnixStream) -> io::Result<()> {
        let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
        let deaths = SignalFd::with_flags(&SigSet::from(Signal::SIGCHLD), flags)?;
        let mut jobs = Jobs::default();
        // While the supervisor gets its first request ready.
        self.prepared.set(self.confinement().ok());
        loop {
            let sources = [supervisor.as_fd(), deaths.as_fd()].into_iter().chain(jobs.sockets());
            let mut polled: Vec<_> = sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
            rustix::io::retry_on_intr(|| rustix::event::poll(&mut polled, None))?;
            match polled.iter().position(|source| !source.revents().is_empty()) {
                Some(0) => self.answer(supervisor, &mut jobs)?,
                Some(1) => {
                    deaths.read_signal()?;
                    jobs.reap();
                }
                Some(index) => jobs.handle_command(index - 2),
                None => {}
            }
        }
    }

    fn answer(&mut self, supervisor: &UnixStream, jobs: &mut Jobs) -> io::Result<()> {
        let result = match channel::receive(supervisor)? {
            (Request::Spawn(spawn), fds) => {
                jobs.start(self, &spawn, fds);
                self.prepared.take();
                return self.processors.release(None);
            }
            (Request::ReopenForPromoted(path), _) => {
                self.reopen_for_promoted(Path::new(&path)).map(|()| None)
            }
            (Request::Graft(graft), mut fds) => {
                graft::apply(&mut self.root, &graft, fds.pop()).map(|()| None)
            }
            (Request::TcpTable(tier, index), _) => self.tcp_table(tier, index).map(Some),
            (Request::Socket(tier, kind), _) => self.socket(tier, kind).map(Some),
            (Request::Guard(path, kind), _) => {
                self.root.guards.expect_changes();
                self.root.guards.apply(Path::new(&path), kind).map(|()| None)
            }
        };
        let response: Response =
            result.as_ref().map(drop).map_err(|error| error.raw_os_error().unwrap_or(libc::EIO));
        let fds: Vec<_> = result.iter().flatten().map(AsFd::as_fd).collect();
        channel::send(supervisor, &response, &fds)
    }

    fn reopen_for_promoted(&self, path: &Path) -> io::Result<()> {
        let mounts = |tier: Tier| self.handle(Handle::MountNamespace(tier)).ok_or(io::ErrorKind::NotFound);
        tiers::reopen_for_promoted(path, mounts(Tier::Promoted)?, mounts(self.spec.top_tier)?)
    }

    fn tcp_table(&self, tier: Tier, index: usize) -> io::Result<OwnedFd> {
        self.join_network(tier)?;
        Ok(std::fs::File::open(TCP_TABLES.get(index).ok_or(io::ErrorKind::NotFound)?)?.into())
    }

    fn socket(&self, tier: Tier, kind: SocketKind) -> io::Result<OwnedFd> {
        self.join_network(tier)?;
        loopback::socket(kind)
    }
}

//! PID 1 of the box: builds it, serves the supervisor, and reaps.
//!
//! Init keeps its capabilities and stays outside Landlock, so it takes requests only from the
//! supervisor, and nothing in the box may inspect it.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::{Context, Result};
use landlock::ABI;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::uio::{RemoteIoVec, process_vm_writev};
use rustix::event::{PollFd, PollFlags};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::process::DumpableBehavior;

use super::jobs::Jobs;
use super::state::Init;
use crate::jail::channel;
use crate::jail::protocol::{Handle, Request, Response, SocketKind};
use crate::jail::tiers::{self, Ids};
use crate::policy::Policy;
use crate::policy::plan::Plan;
use crate::status::OWN_FAILURE;
use crate::tier::Tier;

pub fn main(policy: &Policy, plan: &Plan, supervisor: &UnixStream, ids: Ids, abi: ABI) -> u8 {
    let init = Init::build(policy, plan, ids, abi);
    let sent = tiers::send_ready(supervisor, init.as_ref().map(|init| &init.handles));
    match (init, sent) {
        (Ok(init), Ok(())) => init.serve(supervisor).map_or(OWN_FAILURE, |()| 0),
        _ => OWN_FAILURE,
    }
}

impl<'a> Init<'a> {
    fn build(policy: &'a Policy, plan: &'a Plan, ids: Ids, abi: ABI) -> Result<Self> {
        // If the supervisor died before this, its closed socket ends us instead.
        rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
        rustix::process::setsid()?;
        ids.map().context("cannot map your user into the box")?;
        SigSet::all().thread_block()?;

        let mut root = crate::jail::root::enter(plan)?;
        let mut handles = tiers::create(policy, plan, ids, root.sysctls.as_fd())?;
        handles.append(&mut root.handles);
        hide_command_line().context("cannot hide agentbox's command line from the box")?;
        // Not earlier: the files that map ids belong to root once a process isn't dumpable.
        rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        // A pipe's reader sees its end only when no copy of the writing side is left.
        let null = std::fs::File::options().read(true).write(true).open("/dev/null")?;
        rustix::stdio::dup2_stdin(&null)?;
        rustix::stdio::dup2_stdout(&null)?;
        rustix::stdio::dup2_stderr(&null)?;
        Ok(Self { policy, plan, abi, root, handles })
    }

    /// Returns when the supervisor is gone. The kernel then kills whatever is left in the box.
    fn serve(mut self, supervisor: &UnixStream) -> io::Result<()> {
        let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
        let deaths = SignalFd::with_flags(&SigSet::from(Signal::SIGCHLD), flags)?;
        let mut jobs = Jobs::default();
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
                return Ok(());
            }
            (Request::ReopenForPromoted(path), _) => {
                self.reopen_for_promoted(Path::new(&path)).map(|()| None)
            }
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
        tiers::reopen_for_promoted(path, mounts(Tier::Promoted)?, mounts(self.policy.top_tier())?)
    }

    fn socket(&self, tier: Tier, kind: SocketKind) -> io::Result<OwnedFd> {
        let (family, kind) = match kind {
            SocketKind::Tcp4 => (AddressFamily::INET, SocketType::STREAM),
            SocketKind::Tcp6 => (AddressFamily::INET6, SocketType::STREAM),
            SocketKind::Udp4 => (AddressFamily::INET, SocketType::DGRAM),
        };
        self.join_network(tier)?;
        Ok(rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)?)
    }
}

/// Any process may read another's command line, and ours may hold the value of an `--env`.
fn hide_command_line() -> io::Result<()> {
    const ARG_START_FIELD: usize = 45;
    let stat = std::fs::read("/proc/self/stat")?;
    let after_name = String::from_utf8_lossy(stat.rsplit(|&byte| byte == b')').next().unwrap_or_default());
    let mut bounds = after_name.split_whitespace().skip(ARG_START_FIELD).map(str::parse::<usize>);
    let (Some(Ok(start)), Some(Ok(end))) = (bounds.next(), bounds.next()) else {
        return Err(io::ErrorKind::InvalidData.into());
    };
    let mut title = b"agentbox init".to_vec();
    title.truncate(end.saturating_sub(start + 1));
    title.resize(end.saturating_sub(start), 0);
    let remote = [RemoteIoVec { base: start, len: title.len() }];
    process_vm_writev(nix::unistd::Pid::this(), &[io::IoSlice::new(&title)], &remote)?;
    Ok(())
}

//! The supervisor's side of a box.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result, anyhow};
use nix::sched::CloneFlags;
use rustix::process::{Pid, PidfdFlags, Signal, WaitOptions};

use super::channel;
use super::processors::Processors;
use super::protocol::{ChildEvent, Command, FilesExist, Graft, Handle, Request, Response, SocketKind, Spawn};
use super::root::{self, SOCKETS};
use super::spec::BoxSpec;
use crate::box_paths::OWN_DIR;
use crate::fd::{FileId, descriptor_path, identity};
use crate::lock;
use crate::policy::plan::{FileContent, GitMount, Guard, GuardKind, MountKind};
use crate::sys::process::reset_signal;
use crate::sys::spawn::{self, Spawned};
use crate::teardown::LastClose;
use crate::tier::Tier;

/// The supervisor's handle on a live box. Any thread may use it.
pub struct Jail {
    init: InitProcess,
    channel: Mutex<UnixStream>,
    handles: HashMap<Handle, OwnedFd>,
    /// Each [`Handle::Socket`], until it is asked for.
    sockets: Mutex<HashMap<Handle, OwnedFd>>,
    tiers: Vec<(FileId, Tier)>,
    processors: Processors,
    /// Last, so that it outlives `handles` here as well as when the process exits.
    _last_close: LastClose,
}

/// A process that hasn't started its command, and never will if this is dropped.
pub struct Child {
    /// Init reports on it here.
    socket: UnixStream,
    hold: UnixStream,
}

impl Child {
    /// If the child is gone, the socket says why.
    pub fn release(self, command: &Command) -> UnixStream {
        let _ = channel::send_packed(&self.hold, command);
        self.socket
    }

    /// For the box around a guest, which has no listener.
    pub fn release_without_listener(self, command: &Command) -> Result<UnixStream> {
        let socket = self.release(command);
        match channel::receive(&socket).context("the box's init is gone")?.0 {
            ChildEvent::Confined => Ok(socket),
            ChildEvent::Failed(cause) => Err(anyhow!(cause)),
            event => Err(anyhow!("the process ended before it was confined: {event:?}")),
        }
    }
}

struct InitProcess {
    pid: Pid,
    pidfd: OwnedFd,
}

impl InitProcess {
    fn kill(&self) {
        let _ = rustix::process::pidfd_send_signal(&self.pidfd, Signal::KILL);
    }

    fn end(&self) {
        self.kill();
        let id = || rustix::process::WaitId::PidFd(self.pidfd.as_fd());
        let _ = rustix::io::retry_on_intr(|| {
            rustix::process::waitid(id(), rustix::process::WaitIdOptions::EXITED)
        });
    }
}

impl Drop for InitProcess {
    fn drop(&mut self) {
        self.end();
    }
}

/// An init in its new namespaces, which has yet to hear what box to build. Dropping it ends it.
pub struct WaitingInit {
    init: InitProcess,
    spawned: Spawned,
    channel: UnixStream,
    processors: Processors,
}

/// An init that makes the mounts which need none of the run's files, and then waits.
pub struct BuildingInit {
    waiting: WaitingInit,
    large_files: Vec<(usize, FileContent)>,
    guards: Vec<Guard>,
    live_mounts: usize,
}

impl WaitingInit {
    /// Init ends with the calling thread.
    pub fn start() -> Result<Self> {
        super::landlock::required_abi()?;
        // With SIGCHLD ignored, the kernel would reap init and its children for us.
        reset_signal(nix::sys::signal::Signal::SIGCHLD)?;
        let (channel, init_side) = UnixStream::pair()?;
        channel::send_packed(&channel, &super::tiers::Ids::current())?;
        // Init makes the others itself, beside us.
        let namespaces = CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWPID;
        let processors = Processors::current();
        // Either may be the first to run.
        let elsewhere = processors.elsewhere();
        let spawned = spawn::this_program(namespaces, super::init::TITLE, init_side.as_fd(), elsewhere.0)
            .context("cannot create the box's namespaces")?;
        let pid = spawned.pid;
        elsewhere.send(Some(pid));
        let pidfd = rustix::process::pidfd_open(pid, PidfdFlags::empty()).inspect_err(|_| {
            let _ = rustix::process::kill_process(pid, Signal::KILL);
            let _ = rustix::process::waitpid(Some(pid), WaitOptions::empty());
        });
        Ok(Self {
            init: InitProcess { pid, pidfd: pidfd.context("cannot watch the box's init")? },
            spawned,
            channel,
            processors,
        })
    }

    pub fn pid(&self) -> u32 {
        self.init.pid.as_raw_pid().unsigned_abs()
    }

    /// Lets init begin on the tools' tier while it waits. A wrong guess costs only time.
    pub fn expect_harness(&self) {
        let _ = channel::send_packed(&self.channel, &None::<BoxSpec>);
    }

    /// By now init must be in the cgroup that is to be the box's root.
    pub fn describe(self, mut spec: BoxSpec) -> BuildingInit {
        let (large_files, guards) = (spec.take_large_files(), std::mem::take(&mut spec.guards));
        let live_mounts = spec.mounts.iter().filter(|it| it.kind == MountKind::Git(GitMount::Live)).count();
        // If init has failed already, its answer says why.
        let _ = channel::send_packed(&self.channel, &Some(spec));
        BuildingInit { waiting: self, large_files, guards, live_mounts }
    }

    fn receive_handles(&self) -> Result<HashMap<Handle, OwnedFd>> {
        let explain = |error| match self.spawned.failure() {
            Some(cause) => anyhow!(cause).context("cannot start the box's init"),
            None => error,
        };
        super::tiers::receive_ready(&self.channel).map(HashMap::from_iter).map_err(explain)
    }
}

impl BuildingInit {
    /// Call it once the run's files exist. Returns the device of each live git directory, which must be
    /// served before [`Self::finish`].
    pub fn go_on(&self) -> Result<Vec<OwnedFd>> {
        let WaitingInit { channel, processors, .. } = &self.waiting;
        let _ = channel::send_packed(channel, &FilesExist { processors: processors.list() });
        let device =
            |_| self.waiting.receive_handles()?.remove(&Handle::FileServer).context("init sent no device");
        (0..self.live_mounts).map(device).collect()
    }

    /// Follows [`Self::go_on`]. Init is spared the look for guards that were just seen to be absent.
    pub fn send_guards(&mut self, is_absent: impl Fn(&Path) -> bool) {
        self.guards.retain(|guard| !is_absent(&guard.path));
        let _ = channel::send_packed(&self.waiting.channel, &self.guards);
    }

    /// The box then holds only init.
    pub fn finish(self) -> Result<Jail> {
        let Self { waiting, large_files, .. } = self;
        let mut handles = waiting.receive_handles()?;
        if let Some(staging) = handles.remove(&Handle::Staging) {
            let fill = |(index, content): &(usize, FileContent)| root::fill(staging.as_fd(), *index, content);
            large_files.iter().try_for_each(fill).context("cannot write the box's files")?;
            handles = waiting.receive_handles()?;
        }
        let mut tiers = Vec::new();
        for (handle, fd) in &handles {
            if let Handle::UserNamespace(tier) = handle {
                tiers.push((identity(&rustix::fs::fstat(fd)?), *tier));
            }
        }
        let sockets = handles.extract_if(|handle, _| matches!(handle, Handle::Socket(..))).collect();
        let _last_close = LastClose::of(handles.values().map(AsFd::as_fd));
        let WaitingInit { init, channel, processors, .. } = waiting;
        let (channel, sockets) = (Mutex::new(channel), Mutex::new(sockets));
        Ok(Jail { init, channel, handles, sockets, tiers, processors, _last_close })
    }
}

impl Jail {
    /// Init's pid on the host. Every process of the box descends from it.
    pub fn init_pid(&self) -> u32 {
        self.init.pid.as_raw_pid().unsigned_abs()
    }

    /// Kills every process in the box.
    pub fn kill(&self) {
        self.init.kill();
    }

    /// Kills every process in the box, and waits until they are gone.
    pub fn end(&self) {
        self.init.end();
    }

    pub fn handle(&self, handle: Handle) -> Option<BorrowedFd<'_>> {
        self.handles.get(&handle).map(AsFd::as_fd)
    }

    /// For the handles that init sends for every box.
    pub fn standard(&self, handle: Handle) -> BorrowedFd<'_> {
        self.handles[&handle].as_fd()
    }

    /// The root of the file system as this tier sees it.
    pub fn root(&self, tier: Tier) -> BorrowedFd<'_> {
        self.handle(Handle::Root(tier)).unwrap_or_else(|| self.standard(Handle::Root(Tier::Tools)))
    }

    /// The tier of a process, by its pid on the host; an error if it isn't in this box.
    pub fn tier_of(&self, pid: u32) -> io::Result<Tier> {
        let namespace = identity(&rustix::fs::stat(format!("/proc/{pid}/ns/user"))?);
        let known = self.tiers.iter().find(|(id, _)| *id == namespace);
        known.map(|(_, tier)| *tier).ok_or_else(|| io::Error::other("the process isn't in this box"))
    }

    /// A fresh, non-blocking socket in this tier's network. The supervisor may bind it to any port
    /// of 127.0.0.0/8, ::1 and 198.18.0.0/15, or connect it to those.
    pub fn socket(&self, tier: Tier, kind: SocketKind) -> io::Result<OwnedFd> {
        if let Some(made) = lock(&self.sockets).remove(&Handle::Socket(tier, kind)) {
            return Ok(made);
        }
        self.request(&Request::Socket(tier, kind))?.pop().ok_or_else(|| rustix::io::Errno::MFILE.into())
    }

    /// Where the supervisor writes a path that the box has below `OWN_DIR`.
    pub fn own_file(&self, path: &str) -> PathBuf {
        let below = path.strip_prefix(OWN_DIR).unwrap_or(path).trim_start_matches('/');
        descriptor_path(self.standard(Handle::OwnDir)).join(below)
    }

    /// A listening Unix socket at `OWN_DIR/sockets/NAME`, which every tier can connect to.
    pub fn listen_unix(&self, name: &str) -> io::Result<UnixListener> {
        UnixListener::bind(descriptor_path(self.standard(Handle::OwnDir)).join(SOCKETS).join(name))
    }

    /// Applies a guard in every tier, unless the path is absent or the guard is in place.
    pub fn guard(&self, path: &Path, kind: GuardKind) -> io::Result<()> {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
        match self.request(&Request::Guard(path.into(), kind)) {
            // The box is gone, and nothing is left to guard against.
            Err(error) if matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof) => Ok(()),
            result => result.map(drop),
        }
    }

    /// See [`super::tiers::reopen_for_promoted`].
    pub fn reopen_for_promoted(&self, path: &Path) -> io::Result<()> {
        self.request(&Request::ReopenForPromoted(path.into())).map(drop)
    }

    /// See [`super::graft`].
    pub fn graft(&self, graft: &Graft, tree: Option<BorrowedFd<'_>>) -> io::Result<()> {
        self.request_with(&Request::Graft(graft.clone()), tree.as_slice()).map(drop)
    }

    /// One of the kernel's lists of the TCP sockets in this tier's network.
    pub fn tcp_table(&self, tier: Tier, index: usize) -> io::Result<std::fs::File> {
        Ok(self.request(&Request::TcpTable(tier, index))?.pop().ok_or(rustix::io::Errno::MFILE)?.into())
    }

    /// Starts a process, which confines itself and then waits for [`Child::release`].
    pub fn spawn(&self, spawn: Spawn, streams: [BorrowedFd<'_>; 3]) -> io::Result<Child> {
        let (socket, theirs) = UnixStream::pair()?;
        let (held, hold) = UnixStream::pair()?;
        let [stdin, stdout, stderr] = streams;
        let fds = [theirs.as_fd(), stdin, stdout, stderr, held.as_fd()];
        let channel = lock(&self.channel);
        // Init and its child each undo this.
        self.processors.elsewhere().send(Some(self.init.pid));
        channel::send(&channel, &Request::Spawn(spawn), &fds)?;
        Ok(Child { socket, hold })
    }

    fn request(&self, request: &Request) -> io::Result<Vec<OwnedFd>> {
        self.request_with(request, &[])
    }

    fn request_with(&self, request: &Request, fds: &[BorrowedFd<'_>]) -> io::Result<Vec<OwnedFd>> {
        let channel = lock(&self.channel);
        channel::send(&channel, request, fds)?;
        let (response, fds) = channel::receive::<Response>(&channel)?;
        response.map(|()| fds).map_err(io::Error::from_raw_os_error)
    }
}

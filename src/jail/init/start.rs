//! How init starts: as a fresh copy of this program, with nothing of the supervisor's memory, arguments
//! or environment. It then learns of its box from a [`BoxSpec`].

use std::ffi::{CStr, OsStr};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result};
use nix::sched::CloneFlags;
use nix::sys::signal::SigSet;
use rustix::process::{DumpableBehavior, Signal};

use super::state::Init;
use crate::jail::lower_tiers::{self, Maker};
use crate::jail::processors::Processors;
use crate::jail::protocol::{FilesExist, Handle};
use crate::jail::spec::BoxSpec;
use crate::jail::tiers::{self, Ids};
use crate::jail::{channel, landlock, loopback, root};
use crate::status::OWN_FAILURE;
use crate::sys::spawn::take_channel;

/// Init's whole command line.
pub const TITLE: &CStr = c"agentbox init";

pub fn is_this_process() -> bool {
    rustix::process::getpid().is_init() && std::env::args_os().eq([OsStr::from_bytes(TITLE.to_bytes())])
}

pub fn main() -> u8 {
    let Ok(supervisor) = take_channel().map(UnixStream::from) else { return OWN_FAILURE };
    let init = build(&supervisor);
    let sent = tiers::send_ready(&supervisor, init.as_ref().map(|init| &init.handles));
    match (init, sent) {
        (Ok(mut init), Ok(())) => {
            // Or the supervisor's close wouldn't end them.
            init.handles.retain(|(handle, _)| !matches!(handle, Handle::Socket(..)));
            init.serve(&supervisor).map_or(OWN_FAILURE, |()| 0)
        }
        _ => OWN_FAILURE,
    }
}

fn build(supervisor: &UnixStream) -> Result<Init> {
    // If the supervisor died before this, its closed socket ends us instead.
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    let ids: Ids = channel::receive_packed(supervisor)?;
    ids.map().context("cannot map your user into the box")?;
    rustix::process::setsid()?;
    rustix::thread::set_name(c"agentbox")?;
    SigSet::all().thread_block()?;
    let abi = landlock::required_abi()?;
    // These slow steps are done while the supervisor compiles the policy.
    nix::sched::unshare(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWIPC | CloneFlags::CLONE_NEWUTS)
        .context("cannot create the box's namespaces")?;
    loopback::new_network().context("cannot create the box's network")?;
    let base = root::Base::new()?;

    let mut maker = None;
    let spec: BoxSpec = loop {
        match channel::receive_packed(supervisor)? {
            Some(spec) => break spec,
            // See `WaitingInit::expect_harness`. If the box needs what fails here, it fails again later.
            None => maker = Maker::start(true, base.root.as_fd(), base.sysctls.as_fd()).ok(),
        }
    };
    // By now the supervisor has moved us to the cgroup that is to be the box's root.
    nix::sched::unshare(CloneFlags::CLONE_NEWCGROUP).context("cannot create the box's namespaces")?;
    let builder = root::Builder::begin(base, &spec, supervisor)?;
    let FilesExist { processors } = channel::receive_packed(supervisor)?;
    let mut root = builder.enter(supervisor)?;
    let mut handles = lower_tiers::create(&spec, &root, maker)?;
    handles.append(&mut root.handles);
    // The files that map ids belong to root once a process isn't dumpable, so this can't come earlier.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    // A pipe's reader sees its end only when no copy of the writing side is left.
    let null = std::fs::File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    rustix::stdio::dup2_stderr(&null)?;
    Ok(Init {
        spec,
        abi,
        ids,
        root,
        handles,
        processors: Processors::from_list(&processors),
        prepared: Default::default(),
    })
}

//! The control sockets: approvals, host commands, and the list of runs.

mod approvals;
mod box_socket;
mod briefing;
mod host_commands;
mod program;
pub mod retention;
pub mod runs;
mod server;
pub mod user_socket;
pub mod wire;

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread::JoinHandle;

use anyhow::{Context, Result};

use crate::lock;
use crate::policy::Policy;
use crate::policy::plan::Plan;
use crate::supervisor::{Run, Service};
use host_commands::HostCommands;
use server::Endpoint;

pub use approvals::{Answer, Approvals, Pending, Question, ask, ask_for_process};
pub use program::{Call, End, HostProgram, NotFound, Output};
pub use user_socket::connect_for_enter;

/// The name of the box's socket in its `sockets` directory.
pub const BOX_SOCKET: &str = "control";

pub struct Setup {
    commands: HostCommands,
    reviewer: Option<HostProgram>,
}

/// Resolves the host's programs and adds the agent's briefing to the plan. Runs before init is
/// forked, so it leaves no thread behind.
pub fn prepare(policy: &Policy, plan: &mut Plan) -> Result<Setup> {
    briefing::provide(policy, plan);
    let reviewer = policy.gate.reviewer.as_ref().map(|argv| {
        HostProgram::resolve(policy, plan, &format!("{}: gate.reviewer", argv.origin), &argv.value)
    });
    Ok(Setup { commands: HostCommands::resolve(policy, plan)?, reviewer: reviewer.transpose()? })
}

/// Dropped when the box is dead.
pub struct Control {
    run: Arc<Run>,
    /// Until the server takes them.
    endpoints: Vec<Endpoint>,
    cleaning: Option<JoinHandle<()>>,
}

/// Called when init exists and CMD hasn't started.
pub fn open(run: &Arc<Run>, Setup { commands, reviewer }: Setup) -> Result<Control> {
    if let Some(reviewer) = reviewer {
        run.approvals.set_reviewer(reviewer);
    }
    let inside = run.jail.listen_unix(BOX_SOCKET).context("cannot make the box's control socket")?;
    let (for_box, for_user) = (Arc::clone(run), Arc::clone(run));
    let endpoints = vec![
        Endpoint::new(inside, move |socket| box_socket::serve(&for_box, &commands, &socket))?,
        Endpoint::new(user_socket::listen(&run.dir)?, move |socket| user_socket::serve(&for_user, socket))?,
    ];
    runs::tidy_after_killed(&run.policy.dirs);
    Ok(Control { run: Arc::clone(run), endpoints, cleaning: retention::start_if_due(&run.policy.dirs) })
}

impl Service for Control {
    fn sockets(&self) -> Vec<BorrowedFd<'_>> {
        self.endpoints.iter().map(|endpoint| endpoint.listener.as_fd()).collect()
    }

    fn start(&mut self) -> Result<()> {
        server::spawn(std::mem::take(&mut self.endpoints))
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        approvals::close(&self.run);
        program::end_all();
        if let Some(cleaning) = self.cleaning.take() {
            let _ = cleaning.join();
        }
    }
}

struct Peer {
    /// 0 if it is outside our pid namespace.
    pid: u32,
    uid: u32,
}

fn peer(socket: &UnixStream) -> Result<Peer> {
    let credentials = nix::sys::socket::getsockopt(socket, nix::sys::socket::sockopt::PeerCredentials)?;
    Ok(Peer { pid: credentials.pid().try_into()?, uid: credentials.uid() })
}

//! The control sockets: the box's requests, and the user's.

mod box_socket;
mod briefing;
pub mod client;
mod host_commands;
pub mod messages;
mod peer;
mod server;
pub mod user_socket;

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use anyhow::{Context, Result};

pub use self::user_socket::connect_for_enter;

use self::host_commands::HostCommands;
use self::messages::BOX_SOCKET;
use self::server::Acceptor;
use crate::approvals::Approvals;
use crate::host_program::HostProgram;
use crate::policy::Policy;
use crate::policy::plan::Plan;
use crate::run::Service;

pub struct Setup {
    commands: HostCommands,
    pub reviewer: Option<HostProgram>,
}

/// Resolves the host's programs and adds the agent's briefing to the plan.
pub fn plan(policy: &Policy, plan: &mut Plan) -> Result<Setup> {
    briefing::provide(policy, plan);
    let reviewer = policy.gate.reviewer.as_ref().map(|argv| {
        HostProgram::resolve(policy, plan, &format!("{}: gate.reviewer", argv.origin), &argv.value)
    });
    Ok(Setup { commands: HostCommands::resolve(policy, plan)?, reviewer: reviewer.transpose()? })
}

/// Dropped when the box is dead.
pub struct Control {
    approvals: Arc<Approvals>,
    /// Until the server takes them.
    acceptors: Vec<Acceptor>,
}

/// What the sockets' requests need from other services.
pub struct Handlers {
    pub promote: Box<box_socket::Promote>,
    /// Takes over a connection that asked to enter the box.
    pub enter: Box<dyn Fn(UnixStream) + Send + Sync>,
}

/// Called when init exists and CMD hasn't started.
pub fn open(
    approvals: &Arc<Approvals>,
    setup: Setup,
    Handlers { promote, enter }: Handlers,
) -> Result<Control> {
    let run = &approvals.run;
    let inside = run.jail.listen_unix(BOX_SOCKET).context("cannot make the box's control socket")?;
    let (for_box, for_user) = (Arc::clone(approvals), Arc::clone(approvals));
    let acceptors = vec![
        Acceptor::new(inside, move |socket| box_socket::serve(&for_box, &setup.commands, &promote, &socket))?,
        Acceptor::new(user_socket::listen(&run.dir)?, move |socket| {
            user_socket::serve(&for_user, &enter, socket)
        })?,
    ];
    Ok(Control { approvals: Arc::clone(approvals), acceptors })
}

impl Drop for Control {
    fn drop(&mut self) {
        self.approvals.close();
        crate::host_program::end_all();
    }
}

impl Service for Control {
    fn sockets(&self) -> Vec<BorrowedFd<'_>> {
        self.acceptors.iter().map(|acceptor| acceptor.listener.as_fd()).collect()
    }

    fn start(&mut self) -> Result<()> {
        server::spawn(std::mem::take(&mut self.acceptors))
    }
}

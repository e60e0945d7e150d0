//! The control sockets: the box's requests, and the user's.

pub mod box_socket;
pub mod briefing;
pub mod browser;
pub mod client;
mod handlers;
mod host_commands;
pub mod messages;
mod peer;
mod server;
pub mod user_socket;

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use anyhow::{Context, Result};

pub use self::handlers::{Given, Handlers};
pub use self::user_socket::connect_for_enter;

use self::messages::BOX_SOCKET;
use self::server::Acceptor;
use crate::approvals::Approvals;
use crate::policy::Policy;
use crate::policy::plan::Plan;
use crate::run::Service;

/// Checks the host's programs, and adds the agent's briefing and browser to the plan.
pub fn plan(policy: &Policy, plan: &mut Plan) -> Result<()> {
    briefing::provide(policy, plan);
    browser::provide(policy, plan);
    check_host_programs(policy, plan)
}

/// Fails unless each exists, and the box has no say in it.
pub fn check_host_programs(policy: &Policy, plan: &Plan) -> Result<()> {
    crate::approvals::check_programs(policy, plan)?;
    host_commands::check(policy, plan)
}

/// Dropped when the box is dead.
pub struct Control {
    approvals: Arc<Approvals>,
    /// Until the server takes them.
    acceptors: Vec<Acceptor>,
}

/// Called when init exists and CMD hasn't started.
pub fn open(approvals: &Arc<Approvals>, handlers: Arc<dyn Handlers>) -> Result<Control> {
    let run = &approvals.run;
    let inside = run.jail.listen_unix(BOX_SOCKET).context("cannot make the box's control socket")?;
    let [for_box, for_user] = [(); 2].map(|()| (Arc::clone(approvals), Arc::clone(&handlers)));
    let acceptors = vec![
        Acceptor::new(inside, move |socket| box_socket::serve(&for_box.0, &*for_box.1, &socket))?,
        Acceptor::new(user_socket::listen(&run.dir)?, move |socket| {
            user_socket::serve(&for_user.0, &*for_user.1, socket)
        })?,
    ];
    Ok(Control { approvals: Arc::clone(approvals), acceptors })
}

impl Control {
    /// Adds a socket in the box. Call it before the service starts.
    pub fn serve_also(
        &mut self,
        name: &str,
        serve: impl Fn(UnixStream) + Send + Sync + 'static,
    ) -> Result<()> {
        self.acceptors.push(Acceptor::new(self.approvals.run.jail.listen_unix(name)?, serve)?);
        Ok(())
    }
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

//! The box's only way out: DNS, proxy, TLS, rules, secrets, port forwards.
//!
//! The box has loopback only. [`dns`] gives each name an address there and listens on it, so every
//! client arrives at [`connection`], which applies the policy and then either splices the bytes
//! ([`relay`]) or reads the requests ([`http`]).

mod admit;
mod connection;
mod deliver;
mod dial;
mod dns;
pub mod door;
mod gateway;
mod http;
mod ledger;
mod listeners;
mod names;
mod opener;
mod parent_proxy;
pub mod parse;
mod plain;
mod proxy;
mod refusal;
pub mod refused;
mod relay;
pub mod secrets;
mod servers;
mod setup;
mod ssh;
mod stream;
mod tap;
mod task;
mod tls;
mod turns;
mod worker;

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use anyhow::Result;

pub use self::listeners::{listen_in_box, moved_port, socket_in_box};
pub use self::opener::{Bound, Opener};
pub use self::servers::in_box as servers_in_box;
pub use self::setup::{Setup, plan};
pub use self::ssh::SOCKET_NAME as SSH_SOCKET;
pub use self::tls::system_bundle_path;

use crate::approvals::Approvals;
use crate::run::Service;

pub struct Egress {
    approvals: Arc<Approvals>,
    ledger: Arc<ledger::Ledger>,
    logins: Option<Arc<secrets::LiveLogins>>,
    /// Until the worker takes it.
    setup: Option<Setup>,
    worker: Option<worker::Worker>,
}

/// Called when init exists and CMD hasn't started.
pub fn open(approvals: &Arc<Approvals>, mut setup: Setup) -> Result<(Egress, Opener)> {
    let run = &approvals.run;
    setup.listeners.extend(listeners::bind_in_box(run, setup.identity.is_some())?);
    let opener = Opener::new(run, &mut setup.listeners)?;
    let ledger = Arc::new(ledger::Ledger::new(run));
    let logins = setup.secrets.logins.clone();
    if let Some(logins) = logins.as_ref().filter(|_| run.policy.mode.ephemeral) {
        logins.kept.lend(run.jail.root(run.policy.top_tier()))?;
    }
    Ok((Egress { approvals: approvals.clone(), ledger, logins, setup: Some(setup), worker: None }, opener))
}

impl Service for Egress {
    fn sockets(&self) -> Vec<BorrowedFd<'_>> {
        self.setup.iter().flat_map(|setup| &setup.listeners).map(|listener| listener.socket.as_fd()).collect()
    }

    fn start(&mut self) -> Result<()> {
        let Some(setup) = self.setup.take() else { return Ok(()) };
        self.worker = Some(worker::Worker::spawn(&self.approvals, &self.ledger, setup)?);
        Ok(())
    }
}

impl Egress {
    /// Called when the box is dead. Logs what is still open, and returns the summary's lines.
    pub fn finish(self) -> Vec<String> {
        if let Some(worker) = self.worker {
            worker.drain();
        }
        if let Some(Err(error)) = self.logins.map(|logins| logins.finish()) {
            self.ledger.notice(format!("{error:#}"));
        }
        self.ledger.close()
    }
}

//! The box's only way out: DNS, proxy, TLS, rules, secrets, port forwards.
//!
//! The box has loopback only. [`dns`] gives each name an address there and listens on it, so every
//! client arrives at [`connection`], which applies the policy and then either splices the bytes
//! ([`relay`]) or reads the requests ([`http`]).

mod connection;
mod dial;
mod dns;
mod gateway;
mod http;
mod ledger;
mod listeners;
mod parent_proxy;
pub mod parse;
mod plain;
mod proxy;
mod refusal;
mod relay;
pub mod secrets;
mod ssh;
mod trust;
mod wire;

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use anyhow::Result;

use crate::lock;
use crate::policy::Policy;
use crate::policy::plan::Plan;
use crate::supervisor::{Run, Service};

pub struct Setup {
    secrets: secrets::Secrets,
    trust: trust::Trust,
    identity: Option<ssh::Identity>,
    listeners: Vec<listeners::Listener>,
}

/// Adds egress's files and variables to the plan. Runs before init is forked, so it leaves no
/// thread behind.
pub fn prepare(policy: &Policy, plan: &mut Plan) -> Result<Setup> {
    let secrets = secrets::Secrets::prepare(policy, plan)?;
    let network = &policy.network;
    let intercepts = network.inspect.value || !network.rules.is_empty() || secrets.any_held();
    proxy::announce(policy, plan);
    Ok(Setup {
        trust: trust::Trust::prepare(policy, plan, intercepts)?,
        identity: ssh::prepare(policy, plan)?,
        listeners: listeners::bind_published(policy, &mut plan.warnings)?,
        secrets,
    })
}

pub struct Egress {
    run: Arc<Run>,
    ledger: Arc<ledger::Ledger>,
    /// Until the worker takes it.
    setup: Option<Setup>,
    worker: Option<gateway::Worker>,
}

/// Called when init exists and CMD hasn't started.
pub fn open(run: &Arc<Run>, mut setup: Setup) -> Result<Egress> {
    setup.listeners.extend(listeners::bind_in_box(run, setup.identity.is_some())?);
    let ledger = Arc::new(ledger::Ledger::new(run));
    Ok(Egress { run: run.clone(), ledger, setup: Some(setup), worker: None })
}

impl Service for Egress {
    fn sockets(&self) -> Vec<BorrowedFd<'_>> {
        self.setup.iter().flat_map(|setup| &setup.listeners).map(|listener| listener.socket.as_fd()).collect()
    }

    fn start(&mut self) -> Result<()> {
        let Some(setup) = self.setup.take() else { return Ok(()) };
        self.worker = Some(gateway::Worker::spawn(&self.run, &self.ledger, setup)?);
        Ok(())
    }
}

impl Egress {
    /// Called when the box is dead. Logs what is still open, and returns the summary's lines.
    pub fn finish(self) -> Vec<String> {
        if let Some(worker) = self.worker {
            worker.drain();
        }
        self.ledger.close()
    }
}

/// One of the host's variables, unless it is empty.
fn host_variable<'a>(policy: &'a Policy, name: &str) -> Option<&'a str> {
    policy.host_env.get(std::ffi::OsStr::new(name))?.to_str().filter(|value| !value.is_empty())
}

/// Sets a variable in the box, unless the policy's `env.set` has its own idea.
fn suggest_variable(policy: &Policy, plan: &mut Plan, name: &str, value: &str) {
    if !policy.env.set.contains_key(name) {
        plan.env.insert(name.into(), value.into());
    }
}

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

use std::sync::Arc;

use anyhow::Result;

use crate::lock;
use crate::policy::Policy;
use crate::policy::plan::Plan;
use crate::supervisor::Run;

pub struct Setup {
    secrets: secrets::Secrets,
    trust: trust::Trust,
    identity: Option<ssh::Identity>,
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
        secrets,
    })
}

pub struct Egress {
    ledger: Arc<ledger::Ledger>,
    worker: gateway::Worker,
}

/// Called when init exists and CMD doesn't yet.
pub fn start(run: &Arc<Run>, setup: Setup) -> Result<Egress> {
    let listeners = listeners::bind(run, setup.identity.is_some())?;
    let ledger = Arc::new(ledger::Ledger::new(run));
    let worker = gateway::Worker::spawn(run, &ledger, setup, listeners)?;
    Ok(Egress { ledger, worker })
}

impl Egress {
    /// Called when the box is dead. Logs what is still open, and returns the summary's lines.
    pub fn finish(self) -> Vec<String> {
        self.worker.drain();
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

//! What egress adds to the plan, and what it holds until the box first uses the network.

use anyhow::Result;

use super::{listeners, proxy, secrets, ssh, tls};
use crate::policy::Policy;
use crate::policy::plan::{Plan, Variables};

pub struct Setup {
    pub(super) secrets: secrets::Secrets,
    pub(super) trust: tls::Tls,
    pub(super) identity: Option<ssh::SshKey>,
    pub(super) listeners: Vec<listeners::Listener>,
}

/// Adds egress's files and variables to the plan.
pub fn plan(policy: &Policy, plan: &mut Plan) -> Result<Setup> {
    let secrets = secrets::Secrets::plan(policy, plan)?;
    let network = &policy.network;
    let intercepts = network.inspect.value || !network.rules.is_empty() || secrets.any_held();
    proxy::announce(policy, plan);
    Ok(Setup {
        trust: tls::Tls::plan(policy, plan, intercepts)?,
        identity: ssh::plan(policy, plan)?,
        listeners: Vec::new(),
        secrets,
    })
}

impl Setup {
    /// Runs the secrets' commands, and binds the published ports on the host.
    pub fn prepare(
        &mut self,
        policy: &Policy,
        variables: &mut Variables,
        warnings: &mut Vec<String>,
    ) -> Result<()> {
        self.secrets.fetch(policy, variables, warnings)?;
        self.listeners = listeners::bind_published(policy, warnings)?;
        Ok(())
    }
}

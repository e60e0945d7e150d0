//! What egress adds to the plan, and what it holds until the box first uses the network.

use anyhow::Result;

use super::{listeners, proxy, secrets, ssh, tls};
use crate::policy::Policy;
use crate::policy::plan::Plan;

pub struct Setup {
    pub(super) secrets: secrets::Secrets,
    pub(super) trust: tls::Tls,
    pub(super) identity: Option<ssh::SshKey>,
    pub(super) listeners: Vec<listeners::Listener>,
}

/// Adds egress's files and variables to the plan. Runs before init is forked, so it leaves no
/// thread behind.
pub fn prepare(policy: &Policy, plan: &mut Plan) -> Result<Setup> {
    let secrets = secrets::Secrets::prepare(policy, plan)?;
    let network = &policy.network;
    let intercepts = network.inspect.value || !network.rules.is_empty() || secrets.any_held();
    proxy::announce(policy, plan);
    Ok(Setup {
        trust: tls::Tls::prepare(policy, plan, intercepts)?,
        identity: ssh::prepare(policy, plan)?,
        listeners: listeners::bind_published(policy, &mut plan.warnings)?,
        secrets,
    })
}

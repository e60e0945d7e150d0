//! The box's only way out: DNS, proxy, TLS, rules, secrets, port forwards.

use std::sync::Arc;

use anyhow::Result;

use crate::policy::Policy;
use crate::policy::plan::Plan;
use crate::supervisor::Run;

pub struct Setup;

/// Adds egress's files and variables to the plan. Runs before init is forked, so it leaves no
/// thread behind.
pub fn prepare(_policy: &Policy, _plan: &mut Plan) -> Result<Setup> {
    Ok(Setup)
}

pub struct Egress;

/// Called when init exists and CMD doesn't yet.
pub fn start(_run: &Arc<Run>, _setup: Setup) -> Result<Egress> {
    Ok(Egress)
}

impl Egress {
    /// Called when the box is dead. Logs what is still open, and returns the summary's lines.
    pub fn finish(self) -> Vec<String> {
        Vec::new()
    }
}

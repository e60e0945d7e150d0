//! `[limits]`: time, memory and processes for the whole box.

use std::sync::Arc;

use anyhow::Result;

use super::Run;
use crate::policy::Limits;

/// Dropped once init is gone.
pub struct Enforcer;

/// Called when init exists and CMD doesn't yet.
pub fn enforce(_run: &Arc<Run>) -> Result<Enforcer> {
    Ok(Enforcer)
}

/// For `check`: how these limits would be enforced on this machine.
pub fn describe(_limits: &Limits) -> Vec<String> {
    Vec::new()
}

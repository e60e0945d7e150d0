//! `check --probe`

use anyhow::{Result, bail};

use super::Finding;
use crate::policy::Request;

/// Starts a real box under this policy and tries each promise in it.
pub fn probe(_request: &Request) -> Result<Vec<Finding>> {
    bail!("not built yet")
}

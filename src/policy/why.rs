//! Answers `why`, on the host and in the box.

use std::path::PathBuf;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::plan::{Action, Plan};
use super::{Policy, Tier};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Query {
    /// The path is absolute.
    Path(Action, PathBuf),
    Net {
        method: String,
        url: String,
    },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Answer {
    pub allowed: bool,
    /// Ready to print.
    pub text: String,
}

pub fn answer(_policy: &Policy, _plan: &Plan, _tier: Tier, _query: &Query) -> Result<Answer> {
    bail!("not built yet")
}

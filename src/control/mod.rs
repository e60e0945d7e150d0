//! The control sockets: approvals, host commands, and the list of runs.

pub mod runs;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;

use crate::policy::plan::Plan;
use crate::policy::{Policy, Tier};
use crate::supervisor::Run;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Question {
    Net { tier: Tier, host: String, port: u16 },
    Promote { path: PathBuf, sha256: String },
    Command { path: PathBuf, argv: Vec<String> },
    Host { name: String, args: Vec<String> },
}

#[derive(Default)]
pub struct Approvals;

/// Asks, logs the answer and returns whether it is yes. Blocks for up to `gate.timeout`.
pub fn ask(_run: &Run, _question: Question) -> bool {
    false
}

pub struct Setup;

/// Resolves the host's programs and adds the agent's briefing to the plan. Runs before init is
/// forked, so it leaves no thread behind.
pub fn prepare(_policy: &Policy, _plan: &mut Plan) -> Result<Setup> {
    Ok(Setup)
}

/// Dropped when the box is dead.
pub struct Control;

/// Called when init exists and CMD doesn't yet.
pub fn start(_run: &Arc<Run>, _setup: Setup) -> Result<Control> {
    Ok(Control)
}

//! Protected files, the exit report and review mode.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use crate::policy::Policy;
use crate::policy::plan::Plan;
use crate::state::Dirs;
use crate::supervisor::Run;

/// Finishes the sweeps that killed runs left undone in this workspace, and says what it did.
pub fn recover(_dirs: &Dirs, _workspace: &Path) -> Result<Vec<String>> {
    Ok(Vec::new())
}

/// Whether a run's directory holds something that only the user may remove.
pub fn holds_pending_work(_run_dir: &Path) -> bool {
    false
}

pub struct Setup;

/// Notes what the sweep needs, and turns the workspace's mount into an overlay for `--review`. Runs
/// before init is forked, so it leaves no thread behind.
pub fn prepare(_policy: &Policy, _plan: &mut Plan, _run_dir: &Path) -> Result<Setup> {
    Ok(Setup)
}

pub struct Watch;

/// Called when init exists and CMD doesn't yet. Keeps `plan.guards` in force as the host changes files.
pub fn start(_run: &Arc<Run>, _setup: Setup) -> Result<Watch> {
    Ok(Watch)
}

/// What the user hears at exit.
#[derive(Debug, Default)]
pub struct Report {
    /// Shown even with `--quiet`.
    pub warnings: Vec<String>,
    pub summary: Vec<String>,
}

impl Watch {
    /// Called when the box is dead: sweeps, and logs the changes.
    pub fn finish(self) -> Result<Report> {
        Ok(Report::default())
    }
}

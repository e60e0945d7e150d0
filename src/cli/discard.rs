//! `agentbox discard`

use anyhow::Result;

use super::output::say;
use super::pending;
use crate::state::Dirs;
use crate::workspace::{empty_quarantine, review};

/// Delete the changes that a `run --review` holds
///
/// RUN defaults to this workspace's latest run with --review. If a named run has no pending changes,
/// its quarantine is deleted.
///
/// Examples:
///   agentbox discard
///   agentbox discard 3fa1c2d4
#[derive(Debug, clap::Args)]
#[command(verbatim_doc_comment)]
pub struct Args {
    /// A run's id
    run: Option<String>,
}

pub fn main(args: Args) -> Result<u8> {
    crate::control::client::refuse_in_box("discard")?;
    let dirs = Dirs::from_env()?;
    let Some(run) = pending::find_run(&dirs, args.run.as_deref())? else { return Ok(0) };
    if review::is_pending(&run.dir) {
        review::discard(&run)?;
        say(format_args!("discarded the changes of run {}", run.id));
    } else if args.run.is_some() && empty_quarantine(&run.dir)? {
        say(format_args!("deleted what run {} had in quarantine", run.id));
    } else {
        pending::say_nothing_pending(&dirs, &run)?;
    }
    Ok(0)
}

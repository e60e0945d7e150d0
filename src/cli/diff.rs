//! `agentbox diff`

use std::path::PathBuf;

use anyhow::Result;

use super::{checkpointed, pending};
use crate::checkpoints::Timeline;
use crate::runs;
use crate::state::Dirs;

/// Show the changes that a run holds; with none pending, what a run or one of its steps changed
///
/// RUN defaults to this workspace's latest run that holds changes, else its latest. Control
/// characters and invisible characters are shown as escapes.
///
/// Examples:
///   agentbox diff
///   agentbox diff --names
///   agentbox diff --step 4
///   agentbox diff 3fa1c2d4 src
#[derive(Debug, clap::Args)]
#[command(verbatim_doc_comment, override_usage = "agentbox diff [OPTIONS] [RUN] [PATH]...")]
pub struct Args {
    /// A run's id, then the files or directories to show
    #[arg(value_name = "RUN|PATH")]
    words: Vec<PathBuf>,
    /// List the changed paths only
    #[arg(long)]
    names: bool,
    /// Show what this step changed, as `agentbox log` numbers them
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    step: Option<u32>,
}

pub fn main(args: Args) -> Result<u8> {
    crate::control::client::refuse_in_box("diff")?;
    let dirs = Dirs::from_env()?;
    let (run, paths) = pending::split_arguments(&dirs, args.words);
    let run = run.as_deref();
    if args.step.is_none() {
        if pending::show(&dirs, run, &paths, args.names)? {
            return Ok(0);
        }
        if !runs::named_or_latest(&dirs, run).is_ok_and(|run| Timeline::exists(&run.dir)) {
            return pending::say_nothing_pending(&dirs, run).map(|()| 0);
        }
    }
    checkpointed::print_changes(&dirs, &checkpointed::find(&dirs, run)?, args.step, &paths, args.names)?;
    Ok(0)
}

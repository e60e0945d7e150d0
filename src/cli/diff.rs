//! `agentbox diff`

use std::path::PathBuf;

use anyhow::Result;

use super::pending;
use crate::state::Dirs;

/// Show the changes that a `run --review` holds
///
/// RUN defaults to this workspace's latest run with --review. Control characters and invisible
/// characters are shown as escapes.
///
/// Examples:
///   agentbox diff
///   agentbox diff --names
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
}

pub fn main(args: Args) -> Result<u8> {
    crate::control::client::refuse_in_box("diff")?;
    let dirs = Dirs::from_env()?;
    let (run, paths) = pending::split_arguments(&dirs, args.words);
    if !pending::show(&dirs, run.as_deref(), &paths, args.names)? {
        pending::say_nothing_pending(&dirs, run.as_deref())?;
    }
    Ok(0)
}

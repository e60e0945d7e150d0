//! `agentbox stop`

use anyhow::Result;

use crate::control::user_socket;
use crate::runs;
use crate::state::Dirs;

/// Kill everything in a live box, and wait until its run has ended
///
/// The run still settles its workspace and closes its log, then exits with status 143.
///
/// Examples:
///   agentbox stop
///   agentbox stop 3fa9
#[derive(Debug, clap::Args)]
#[command(verbatim_doc_comment)]
pub struct Args {
    /// A run's id, or the start of one [default: this workspace's only live run]
    run: Option<String>,
}

pub fn main(args: Args) -> Result<u8> {
    crate::control::client::refuse_in_box("stop")?;
    let run = runs::named_or_only_live(&Dirs::from_env()?, args.run.as_deref())?;
    user_socket::stop(&run)?;
    super::output::say(format_args!("stopped run {}", run.id));
    Ok(0)
}

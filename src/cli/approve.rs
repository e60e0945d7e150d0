//! `agentbox approve`

use anyhow::Result;

use crate::approvals::Answer;
use crate::control::user_socket;
use crate::state::Dirs;

/// Say yes to a question that a live run is waiting on
///
/// `agentbox ps` lists the questions; `agentbox watch` answers them with one key.
///
/// Examples:
///   agentbox approve 3fa9c2d1-1            this once
///   agentbox approve 3fa9c2d1-1 --always   and in later runs of this project
#[derive(Debug, clap::Args)]
#[command(verbatim_doc_comment)]
pub struct Args {
    /// The question's id
    id: String,
    /// Also allow the same request for the rest of the run
    #[arg(long, conflicts_with = "always")]
    run: bool,
    /// Also save a rule in your own settings for this project
    #[arg(long)]
    always: bool,
}

pub fn main(args: Args) -> Result<u8> {
    let answer = match args {
        Args { always: true, .. } => Answer::Always,
        Args { run: true, .. } => Answer::ForRun,
        _ => Answer::Once,
    };
    send("approve", &args.id, answer)
}

pub(super) fn send(command: &str, id: &str, answer: Answer) -> Result<u8> {
    crate::control::client::refuse_in_box(command)?;
    super::output::say(user_socket::answer(&Dirs::from_env()?, id, answer)?);
    Ok(0)
}

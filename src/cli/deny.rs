//! `agentbox deny`

use anyhow::Result;

use crate::approvals::Answer;

/// Say no to a question that a live run is waiting on
///
/// Examples:
///   agentbox deny 3fa9c2d1-1
///   agentbox deny 3fa9c2d1-1 --run   and don't ask again in this run
#[derive(Debug, clap::Args)]
#[command(verbatim_doc_comment)]
pub struct Args {
    /// The question's id, from `agentbox ps`
    id: String,
    /// Also deny the same request for the rest of the run
    #[arg(long)]
    run: bool,
}

pub fn main(args: Args) -> Result<u8> {
    super::approve::send("deny", &args.id, if args.run { Answer::DenyForRun } else { Answer::Deny })
}

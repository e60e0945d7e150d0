//! `agentbox enter`

use std::ffi::OsString;

use anyhow::Result;

use crate::{control, supervisor};

/// Start a shell or a command in a live box, with the tools' authority
///
/// Examples:
///   agentbox enter
///   agentbox enter 1f3a -- ps ax
#[derive(Debug, clap::Args)]
#[command(verbatim_doc_comment)]
pub struct Args {
    /// The run [default: this workspace's live one]
    run: Option<String>,
    /// The command [default: your shell]
    #[arg(last = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub fn main(args: Args) -> Result<u8> {
    supervisor::enter(control::connect_for_enter(args.run.as_deref())?, args.command)
}

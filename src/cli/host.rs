//! `agentbox host`

use std::io::Write;

use anyhow::{Context, Result};

use crate::control::client;

/// In a box: have one of the policy's [host.NAME] commands run outside it
///
/// Each argument must match its pattern in the policy. No shell reads it. The command's output and exit
/// status become this command's; it is stopped after 30 s (status 124) or 1 MiB of output.
///
/// Examples:
///   agentbox host pane %3
#[derive(Debug, clap::Args)]
#[command(verbatim_doc_comment)]
pub struct Args {
    /// The command's name, then its arguments
    #[arg(value_names = ["NAME", "ARG"], num_args = 1.., required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    words: Vec<String>,
}

pub fn main(args: Args) -> Result<u8> {
    let mut words = args.words.into_iter();
    let output = client::host(words.next().context("name a host command")?, words.collect())?;
    super::output::print(output.stdout)?;
    let _ = std::io::stderr().write_all(&output.stderr);
    if let Some(note) = output.note {
        super::output::say(note);
    }
    Ok(output.status)
}

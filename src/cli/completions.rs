//! `agentbox completions`

use anyhow::Result;

/// Print a shell's completion script
///
/// Examples:
///   agentbox completions bash > ~/.local/share/bash-completion/completions/agentbox
///   agentbox completions zsh > "${fpath[1]}/_agentbox"
///   agentbox completions fish > ~/.config/fish/completions/agentbox.fish
#[derive(Debug, clap::Args)]
#[command(verbatim_doc_comment)]
pub struct Args {
    /// The shell that will load the script
    shell: clap_complete::Shell,
}

pub fn main(args: Args, mut top: clap::Command) -> Result<u8> {
    // The generator panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut top, "agentbox", &mut script);
    super::output::print(script)?;
    Ok(0)
}

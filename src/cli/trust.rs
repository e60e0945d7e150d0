//! `agentbox trust`

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::Result;

use super::output::{print, say};
use crate::control::client;
use crate::policy::trust::TrustProposal;
use crate::policy::{Host, Request, report};
use crate::text::{printable, printable_path};

/// Accept this project's agentbox.toml and harness plugins as they are now
///
/// Shows what has changed since they were last trusted. On a terminal it then asks; without one it
/// accepts at once.
///
/// Examples:
///   agentbox trust
///   agentbox trust --policy ci.toml    The plugins that this policy names
#[derive(Debug, clap::Args)]
#[command(verbatim_doc_comment)]
pub struct Args {
    /// Accept without asking
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    project: Project,
}

#[derive(Debug, clap::Args)]
pub(super) struct Project {
    /// Use this policy in place of the project's agentbox.toml
    #[arg(long, value_name = "FILE")]
    pub policy: Option<PathBuf>,
    /// The project's directory [default: the git top level, else the current directory]
    #[arg(long, value_name = "DIR")]
    pub workspace: Option<PathBuf>,
}

pub fn main(args: Args) -> Result<u8> {
    client::refuse_in_box("trust")?;
    let Project { policy, workspace } = args.project;
    let review =
        TrustProposal::prepare(&Host::current()?, &Request { policy, workspace, ..Request::default() })?;
    let workspace = printable_path(&review.policy.workspace);
    print(&review.changes)?;
    review.refusals.iter().for_each(say);
    if !review.has_subject {
        say(format_args!("{workspace} has no agentbox.toml and no plugins, so nothing needs trust"));
    } else if !review.changes.is_empty() {
        for warning in report::warnings(&review.policy) {
            say(format_args!("warning: {}", printable(warning)));
        }
        if !args.yes && confirm("Trust this?")? == Some(false) {
            say("nothing was trusted");
            return Ok(1);
        }
        review.accept()?;
        say(format_args!("trusted, for {workspace}"));
    } else if review.refusals.is_empty() {
        say("already trusted: nothing has changed");
    }
    Ok((!review.refusals.is_empty()).into())
}

pub(super) fn is_on_terminal() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// `None` where nobody is there to answer.
pub(super) fn confirm(question: &str) -> io::Result<Option<bool>> {
    if !is_on_terminal() {
        return Ok(None);
    }
    write!(io::stderr(), "agentbox: {question} [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(Some(["y", "yes"].contains(&answer.trim().to_lowercase().as_str())))
}

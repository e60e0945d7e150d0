//! `agentbox init`

use anyhow::{Context, Result, ensure};

use super::output::{print, say};
use super::trust::{Project, confirm};
use crate::audit;
use crate::control::client;
use crate::policy::init::{self, Proposal};
use crate::policy::{Host, Request};
use crate::runs;
use crate::text::printable_path;

/// Write a trusted agentbox.toml for this project
///
/// Examples:
///   agentbox init
///   agentbox init --from-log          Propose rules for what the last run was denied
///   agentbox init --from-log --yes    Add them without asking
#[derive(Debug, clap::Args)]
#[command(verbatim_doc_comment)]
pub struct Args {
    /// Propose the narrowest rules for what a run was denied [default: this workspace's latest]
    #[arg(long, value_name = "RUN")]
    from_log: Option<Option<String>>,
    /// Accept the proposal without asking
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    project: Project,
}

pub fn main(args: Args) -> Result<u8> {
    client::refuse_in_box("init")?;
    let host = Host::current()?;
    let workspace = host.workspace(args.project.workspace.as_deref())?;
    let Some(run) = args.from_log else {
        ensure!(args.project.policy.is_none(), "--policy names the file that --from-log adds to: pass both");
        let (path, toolchains) = init::create(&host, &workspace)?;
        let found = if toolchains.is_empty() { "no toolchain".to_owned() } else { toolchains.join(", ") };
        say(format_args!("wrote and trusted {} (detected: {found})", printable_path(&path)));
        return Ok(0);
    };

    let run = match run {
        Some(prefix) => runs::find(&host.dirs, &prefix)?,
        None => runs::latest(&host.dirs, &workspace)?
            .context("this workspace has had no run: start one with `agentbox run`")?,
    };
    let command = run.command.iter().map(Into::into).collect();
    let request =
        Request { command, policy: args.project.policy, workspace: Some(workspace), ..Request::default() };
    let events = audit::records(&run.dir)?.map(|record| Ok(record?.event));
    offer(Proposal::prepare(&host, &request, events)?, &run.id, args.yes)
}

fn offer(proposal: Proposal, run: &str, yes: bool) -> Result<u8> {
    print(&proposal.diff)?;
    for host in &proposal.portless {
        say(format_args!(
            "{host} was looked up, but the log has no port: add \"{host}:PORT\" to network.allow"
        ));
    }
    if proposal.left_out > 0 {
        say(format_args!(
            "denials left out: {} (a deny forbids them, the policy now allows them, or no narrow rule fits); \
             see `agentbox log {run}`",
            proposal.left_out
        ));
    }
    if proposal.diff.is_empty() {
        say(format_args!("nothing to propose for run {run}"));
        return Ok(0);
    }
    let answer = if yes { Some(true) } else { confirm("The box chose these. Allow them all?")? };
    match answer {
        Some(true) => proposal.accept().map(|()| say("added the rules"))?,
        Some(false) => say("nothing was changed"),
        None => say("nothing was changed: pass --yes to accept this"),
    }
    Ok((answer == Some(false)).into())
}

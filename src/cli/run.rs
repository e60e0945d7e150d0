//! `agentbox run`

use std::ffi::OsString;

use anyhow::Result;
use tracing::debug;

use super::flags::PolicyFlags;
use super::output::{print, say};
use crate::supervisor::{self, Started};

/// Run a command in a box
///
/// Exits with the command's status: 128+N for signal N, 124 at the time limit, 125 for agentbox's
/// own failure, 126 when the command may not run, and 127 when it isn't found.
///
/// Examples:
///   agentbox run -- opencode
///   agentbox run --allow example.com --read ~/notes -- claude
///   agentbox run --review -- codex
#[derive(Debug, clap::Args)]
#[command(verbatim_doc_comment)]
pub struct Args {
    #[command(flatten)]
    flags: PolicyFlags,
    /// Print the box's mounts, guards and variables, and run nothing
    #[arg(long)]
    dry_run: bool,
    /// Leave out the lines at start and the summary at exit, but not warnings
    #[arg(long, short)]
    quiet: bool,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

/// Init has the longer way to go, so where the arguments plainly ask for a box, it starts before they are parsed.
pub fn start_early() -> Option<Started> {
    let mut words = std::env::args_os().skip(1).take_while(|word| word != "--");
    let needs_no_box = |word: OsString| ["--dry-run", "--help", "-h"].iter().any(|flag| word == *flag);
    (words.next()? == "run" && !words.any(needs_no_box)).then(supervisor::start)
}

pub fn main(args: Args, early: Option<Started>) -> Result<u8> {
    let started = if args.dry_run { None } else { Some(early.unwrap_or_else(supervisor::start)) };
    started.iter().for_each(|started| started.expect(&args.command));
    let policy = super::start::load_policy(args.flags.into_request(args.command), !args.dry_run)?;
    debug!(workspace = ?policy.workspace, profiles = ?policy.profiles, files = ?policy.sources, "loaded the policy");
    let compiled = supervisor::compile(&policy)?;
    let plan = compiled.plan();
    debug!(mounts = plan.mounts.len(), guards = plan.guards.len(), program = ?plan.program, "compiled the plan");
    let Some(started) = started else {
        plan.warnings.iter().for_each(say);
        print(plan.describe())?;
        compiled.vm().iter().try_for_each(|line| print(format!("{line}\n")))?;
        return Ok(0);
    };
    crate::doctor::workspace_warning(&policy.workspace).iter().for_each(say);
    if !args.quiet {
        if !policy.detected.is_empty() && policy.harness.is_none() {
            say(format_args!("toolchain profiles: {}", policy.detected.join(", ")));
        }
        plan.workspace.notices.iter().for_each(say);
        supervisor::menu_hint(&policy).iter().for_each(say);
    }
    let outcome = supervisor::run(started, policy, compiled, |line| say(line))?;
    outcome.summary.iter().filter(|_| !args.quiet).chain(&outcome.warnings).for_each(say);
    Ok(outcome.status)
}

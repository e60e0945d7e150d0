//! `agentbox clean`

use std::time::Duration;

use anyhow::Result;

use crate::retention::{self, Retention};
use crate::state::Dirs;
use crate::text::printable_path;

/// Remove old logs, their checkpoints, and unused private homes
///
/// By default logs go after 30 days, or beyond 1,000 runs or 1 GiB, and a project's private homes after
/// 90 days without a run. Runs do the same by themselves once a day. Live runs, pending reviews,
/// quarantined files and logins always stay.
///
/// Examples:
///   agentbox clean --older-than 7d --dry-run
///   agentbox clean --all
#[derive(Debug, clap::Args)]
#[command(verbatim_doc_comment)]
pub struct Args {
    /// Remove logs and homes that have been unused for this long, such as 7d
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration, conflicts_with = "all")]
    older_than: Option<Duration>,
    /// Remove them whatever their age; homes hold caches and the harness's conversations
    #[arg(long)]
    all: bool,
    /// Only list what would be removed
    #[arg(long)]
    dry_run: bool,
}

pub fn main(args: Args) -> Result<u8> {
    crate::control::client::refuse_in_box("clean")?;
    let mut retention = Retention::default();
    if let Some(age) = args.older_than.or(args.all.then_some(Duration::ZERO)) {
        (retention.log_age, retention.home_age) = (age, age);
    }
    let cleaned = retention::clean(&Dirs::from_env()?, retention, args.dry_run)?;
    if args.dry_run {
        let runs = cleaned.runs.iter().map(|id| format!("run {id}\n"));
        let homes = cleaned.projects.iter().map(|dir| format!("homes in {}\n", printable_path(dir)));
        super::output::print(runs.chain(homes).collect::<String>())?;
    }
    let verb = if args.dry_run { "would remove" } else { "removed" };
    let (runs, projects) = (cleaned.runs.len(), cleaned.projects.len());
    super::output::say(format_args!(
        "{verb} the logs of {runs} run(s) and the private homes of {projects} project(s)"
    ));
    if runs + projects == 0 && !args.all {
        super::output::say("nothing is old enough: `--older-than` and `--all` reach further");
    }
    for pin in cleaned.pins {
        super::output::say(format_args!("{verb} {pin}"));
    }
    for id in cleaned.kept {
        super::output::say(format_args!(
            "kept run {id}, which holds work of yours: see `agentbox diff {id}`, then apply or discard it"
        ));
    }
    Ok(0)
}

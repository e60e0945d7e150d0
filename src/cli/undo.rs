//! `agentbox undo`

use std::path::PathBuf;

use anyhow::{Context, Result, bail};

use super::output::{print, say};
use super::trust::{confirm, is_on_terminal};
use super::{checkpointed, pending};
use crate::checkpoints::{Checkpointed, Undo};
use crate::runs;
use crate::state::Dirs;

/// On a terminal, more would scroll the first out of sight.
const MAX_LINES: usize = 40;

/// Put the workspace and git's state back as they were before a run, or before one of its steps
///
/// It lists what it will do, and asks first on a terminal. A file that has changed since the run stays
/// as it is, and the exit status is then 1. Each undo counts as one more step, so it can be undone too.
///
/// Examples:
///   agentbox undo                    all that this workspace's latest run did
///   agentbox undo --step 4           step 4 and all after it, as `agentbox log` numbers them
///   agentbox undo 3fa1c2d4 src .env
#[derive(Debug, clap::Args)]
#[command(verbatim_doc_comment, override_usage = "agentbox undo [OPTIONS] [RUN] [PATH]...")]
pub struct Args {
    /// A run's id, then the files or directories to put back; `.git` is git's state
    #[arg(value_name = "RUN|PATH")]
    words: Vec<PathBuf>,
    /// Go back to just before this step
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    step: Option<u32>,
    /// Only list what it would do
    #[arg(long)]
    dry_run: bool,
}

pub fn main(args: Args) -> Result<u8> {
    crate::control::client::refuse_in_box("undo")?;
    let dirs = Dirs::from_env()?;
    let (run, paths) = pending::split_arguments(&dirs, args.words);
    let run = checkpointed::find(&dirs, run.as_deref())?;
    // Any live box there could swap a file as it is put in place.
    if let Some(live) = runs::live(&dirs)?.iter().find(|live| live.workspace == run.workspace) {
        bail!(
            "run {0} is still running in that workspace: end it first, or use `agentbox stop {0}`",
            live.id
        );
    }
    let (paths, failed) =
        (checkpointed::from_workspace(&run, &paths)?, || format!("cannot undo run {}", run.id));
    let plan = |opened| Undo::plan(opened, args.step, &paths);
    let undo = Checkpointed::open(&dirs, &run).and_then(plan).with_context(failed)?;

    let (lines, status) = (undo.describe(), u8::from(undo.leaves_a_conflict()));
    let asks = is_on_terminal() && !args.dry_run;
    let shown = if asks { lines.len().min(MAX_LINES) } else { lines.len() };
    print(lines[..shown].iter().map(|line| format!("{line}\n")).collect::<String>())?;
    if shown < lines.len() {
        say(format_args!("and {} more: --dry-run lists them all", lines.len() - shown));
    }
    undo.explain_left().iter().for_each(say);
    let point = args.step.map_or("its start".into(), |step| format!("just before step {step}"));
    if lines.is_empty() {
        say(format_args!("nothing of run {} to put back to {point}", run.id));
    } else if asks && confirm(&format!("put run {} back to {point}?", run.id))? != Some(true) {
        say("nothing was changed");
        return Ok(1);
    } else if !args.dry_run {
        let step = undo.carry_out().with_context(failed)?;
        let extent = if status == 0 && paths.is_empty() { "back" } else { "partly back" };
        say(format_args!("{extent} at {point}. `agentbox undo {} --step {step}` takes this back", run.id));
    }
    if paths.is_empty() && crate::workspace::holds_pending_work(&run.dir) {
        say(format_args!(
            "its held changes are still pending: see `agentbox diff {}`, then apply or discard them",
            run.id
        ));
    }
    Ok(status)
}

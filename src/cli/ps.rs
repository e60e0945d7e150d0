//! `agentbox ps`

use std::fmt::Write;

use anyhow::Result;
use serde_json::json;

use crate::approvals::Pending;
use crate::audit::inert_json;
use crate::control::user_socket;
use crate::runs::{self, RunRecord};
use crate::state::Dirs;
use crate::text::command_line;

/// List the live runs, and the questions that they are waiting on
///
/// Examples:
///   agentbox ps
///   agentbox ps --json | jq -r '.[].pending[].id'
#[derive(Debug, clap::Args)]
#[command(verbatim_doc_comment)]
pub struct Args {
    /// Print an array of runs, each with its `id` and its `pending` questions
    #[arg(long)]
    json: bool,
    /// Also list the runs that have ended
    #[arg(short, long)]
    all: bool,
}

struct Row {
    run: RunRecord,
    state: &'static str,
    pending: Vec<Pending>,
}

pub fn main(args: Args) -> Result<u8> {
    crate::control::client::refuse_in_box("ps")?;
    let dirs = Dirs::from_env()?;
    let runs = if args.all { runs::list(&dirs)? } else { runs::live(&dirs)? };
    let rows: Vec<_> = runs.into_iter().map(Row::new).collect();
    if args.json {
        let json = serde_json::to_string(&rows.iter().map(Row::to_json).collect::<Vec<_>>())?;
        super::output::print(format!("{}\n", inert_json(&json)))?;
    } else if rows.is_empty() {
        super::output::say(if args.all { "no runs" } else { "no live runs" });
    } else {
        super::output::print(table(&dirs, &rows)?)?;
    }
    Ok(0)
}

impl Row {
    fn new(run: RunRecord) -> Self {
        let (state, pending) = match run.is_live().then(|| user_socket::pending(&run)) {
            None => ("ended", Vec::new()),
            Some(Ok(pending)) => (if pending.is_empty() { "running" } else { "asking" }, pending),
            Some(Err(_)) => (if run.is_suspended() { "suspended" } else { "busy" }, Vec::new()),
        };
        Self { run, state, pending }
    }

    fn to_json(&self) -> serde_json::Value {
        let Self { run, state, pending } = self;
        json!({
            "id": run.id,
            "state": state,
            "pid": run.pid,
            "started": humantime::format_rfc3339_seconds(run.started).to_string(),
            "workspace": run.workspace.to_string_lossy(),
            "command": run.command,
            "dir": run.dir.to_string_lossy(),
            "pending": pending,
        })
    }
}

fn table(dirs: &Dirs, rows: &[Row]) -> Result<String> {
    let width =
        rows.iter().map(|row| row.run.place(dirs).chars().count()).fold("WORKSPACE".len(), usize::max);
    let mut text = format!("RUN       STATE       AGE  {:width$}  COMMAND\n", "WORKSPACE");
    for Row { run, state, pending } in rows {
        let mut command = command_line(&run.command);
        if let Some((end, _)) = command.char_indices().nth(60) {
            command.replace_range(end.., "…");
        }
        writeln!(text, "{}  {state:9}  {:>4}  {:width$}  {command}", run.id, run.age(), run.place(dirs))?;
        for Pending { id, question, seconds_left, .. } in pending {
            writeln!(text, "  {id}  ({seconds_left}s left)  {question}")?;
        }
    }
    Ok(text)
}

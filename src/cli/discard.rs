//! `agentbox discard`

use anyhow::Result;

use super::output::say;
use super::pending;
use crate::state::Dirs;
use crate::workspace::review;

/// Delete a run's pending changes
///
/// RUN defaults to this workspace's latest run that had any. Files in quarantine may be your own, so
/// they are deleted only if you name the run.
///
/// Examples:
///   agentbox discard
///   agentbox discard 3fa1c2d4
#[derive(Debug, clap::Args)]
#[command(verbatim_doc_comment)]
pub struct Args {
    /// A run's id
    run: Option<String>,
}

pub fn main(args: Args) -> Result<u8> {
    crate::control::client::refuse_in_box("discard")?;
    let dirs = Dirs::from_env()?;
    let Some(run) = pending::find_run(&dirs, args.run.as_deref())? else {
        return pending::say_nothing_pending(&dirs, None).map(|()| 0);
    };
    let had_quarantine = review::quarantine_of(&run).is_some();
    let had_changes = review::discard(&run, args.run.is_some())?;
    if had_changes {
        say(format_args!("discarded the changes of run {}", run.id));
    }
    if had_quarantine && args.run.is_some() {
        say(format_args!("deleted what run {} had in quarantine", run.id));
    } else if had_quarantine {
        say(format_args!(
            "its quarantine may hold files of yours: see `agentbox diff {0}`, then `agentbox discard {0}`",
            run.id
        ));
    } else if !had_changes {
        pending::say_nothing_pending(&dirs, Some(&run.id))?;
    }
    Ok(0)
}

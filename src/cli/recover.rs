//! Finishes what killed runs left undone.

use super::output::say;
use crate::control::client::in_box;
use crate::state::Dirs;

/// Sweeps the workspace for runs that were killed before they could.
pub fn finish_killed_runs() {
    // Without a home there is no state, and the command itself will say so.
    let Some(dirs) = Dirs::from_env().ok().filter(|_| !in_box()) else { return };
    match crate::workspace::recover_here(&dirs) {
        Ok(lines) => lines.iter().for_each(say),
        Err(error) => say(format_args!("{error:#}")),
    }
}

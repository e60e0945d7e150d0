//! Finishes what killed runs left undone.

use std::ops::RangeInclusive;
use std::path::Path;

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, PidfdFlags};

use super::files::{Opener, Time};
use super::report::Baseline;
use super::review::{self, Review};
use super::sweep::pending::PendingSweep;
use super::sweep::{self, Quarantine, Sweep};
use crate::state::Dirs;
use crate::stored;

/// In a run's directory.
const RECOVERY_FILE: &str = "recovered.json";

/// Finishes the sweeps that killed runs left undone in this workspace, and says what it did.
pub fn recover(dirs: &Dirs, workspace: &Path) -> Result<Vec<String>> {
    recover_at(dirs, &[workspace])
}

/// [`recover`] for a command that loads no policy: for each workspace around the current directory.
pub fn recover_here(dirs: &Dirs) -> Result<Vec<String>> {
    let Ok(here) = std::env::current_dir() else { return Ok(Vec::new()) };
    recover_at(dirs, &here.ancestors().collect::<Vec<_>>())
}

fn recover_at(dirs: &Dirs, places: &[&Path]) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    for due in PendingSweep::abandoned(&dirs.state, places) {
        let (mut record, id) = (due.record()?, &due.run_id);
        // Another directory may have taken the name, while the workspace lives on under a new one.
        let Some(anchor) = record.find_workspace(places) else {
            if !record.follows_renames {
                due.done()?;
            }
            continue;
        };
        // The first release also swept after `apply`. Repeating `apply` now checks the same files.
        if let Some(pid) = record.init_pid {
            wait_for_exit(pid);
            let run_dir = dirs.runs().join(id);
            lines.push(format!("run {id} was killed before its sweep of the workspace: finished it now"));
            let (opener, began) = (Opener::anchored(&anchor), mark(&run_dir));
            if !record.is_grant {
                lines.extend(crate::git::pending::recover(&run_dir, &opener.locate(&record.workspace)));
            }
            record.forget_replaced(&opener);
            let mut sweep = Sweep::new(&record, &opener, &run_dir);
            sweep.run(&dirs.state, None);
            lines.extend(sweep::describe(&sweep.findings, &run_dir));
            if !record.is_grant {
                if let Some(span) = began.zip(mark(&run_dir)) {
                    let _ = stored::save(&run_dir.join(RECOVERY_FILE), &span);
                }
                let sealed = Review::seal(id, &run_dir, (&record, &anchor), &Baseline::default());
                lines
                    .extend(sealed.map_or_else(|error| vec![format!("{error:#}")], |review| review.advice()));
            }
        }
        lines.extend(due.done().err().map(|error| format!("{error:#}")));
    }
    Ok(lines)
}

fn mark(run_dir: &Path) -> Option<Time> {
    Time::mark(&tempfile::tempfile_in(run_dir).ok()?).ok()
}

/// When a later command did what this killed run had left undone. What changed then is the run's work.
pub fn time_of_recovery(run_dir: &Path) -> Option<RangeInclusive<Time>> {
    stored::load(&run_dir.join(RECOVERY_FILE)).ok().map(|(began, ended)| began..=ended)
}

/// A box outlives its killed supervisor by a moment. The pid may be another process's by now.
fn wait_for_exit(pid: u32) {
    let pid = i32::try_from(pid).ok().and_then(Pid::from_raw);
    if let Some(process) = pid.and_then(|pid| rustix::process::pidfd_open(pid, PidfdFlags::empty()).ok()) {
        let timeout = Timespec { tv_sec: 2, tv_nsec: 0 };
        let _ = rustix::event::poll(&mut [PollFd::new(&process, PollFlags::IN)], Some(&timeout));
    }
}

/// Whether a run's directory holds something that only the user may remove.
pub fn holds_pending_work(run_dir: &Path) -> bool {
    review::is_pending(run_dir)
        || crate::git::pending::exists(run_dir)
        || !Quarantine::of_run(run_dir).is_empty()
        || PendingSweep::records_of(run_dir)
            .any(|record| record.find_workspace(&[&record.workspace]).is_some())
}

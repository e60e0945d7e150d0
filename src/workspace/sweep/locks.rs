//! Removes the lock files of a git that died with the box.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Disposition, Sweep};
use crate::workspace::files::FileStatus;

/// Longer than an editor's built-in git holds a lock.
const TIMEOUT: Duration = Duration::from_millis(200);

pub fn remove_stale(sweep: &mut Sweep, locks: &[(PathBuf, FileStatus)]) {
    if locks.is_empty() {
        return;
    }
    std::thread::sleep(TIMEOUT);
    if git_is_running(sweep) {
        return;
    }
    for (path, before) in locks {
        let Ok(place) = sweep.opener.writable_place(path) else { continue };
        if place.status() == Some(*before) && place.unlink().is_ok() {
            sweep.report(path, Disposition::Removed, "was left by a git that didn't finish: removed");
        }
    }
}

/// Whether any git, on the host or in another box, works in one of the repositories.
fn git_is_running(sweep: &Sweep) -> bool {
    let repositories = sweep.record.repositories.iter();
    let mut places: Vec<&Path> = vec![&sweep.record.workspace];
    places.extend(repositories.flat_map(|it| [Some(&*it.git_dir), it.work_tree.as_deref()]).flatten());
    // The work trees of the other worktrees aren't known, and they share most locks.
    let has_worktrees = sweep.record.repositories.iter().any(|it| it.common_dir.join("worktrees").exists());
    let Ok(processes) = fs::read_dir("/proc") else { return true };
    processes.flatten().map(|process| process.path()).any(|process| {
        fs::read(process.join("comm")).is_ok_and(|name| name.starts_with(b"git"))
            && fs::read_link(process.join("cwd"))
                .is_ok_and(|cwd| has_worktrees || places.iter().any(|place| cwd.starts_with(place)))
    })
}

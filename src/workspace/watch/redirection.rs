//! Takes away a `.git` file that appears at the top of a workspace that had no repository. It would
//! make the host's git run the box's commands, and an editor that polls `git status` would not wait
//! for the sweep.

use std::path::PathBuf;

use crate::run::Run;
use crate::status::OWN_FAILURE;
use crate::workspace::files::Opener;
use crate::workspace::sweep::record::StartRecord;
use crate::workspace::sweep::{Sweep, SweepFinding};

#[derive(Default)]
pub struct Redirection {
    pub path: Option<PathBuf>,
    was_removed: bool,
}

impl Redirection {
    pub fn new(record: &StartRecord) -> Self {
        let dot_git = record.workspace.join(".git");
        let is_free =
            record.is_walked() && record.present(&dot_git).is_none() && record.repository().is_none();
        Self { path: is_free.then_some(dot_git), was_removed: false }
    }

    pub fn remove(&mut self, run: &Run, record: &StartRecord, opener: &Opener) -> Vec<SweepFinding> {
        // A directory is a new repository, which the sweep settles.
        let is_file = |path: &&PathBuf| opener.status(path).is_some_and(|status| !status.is_dir());
        let Some(path) = self.path.as_ref().filter(is_file) else { return Vec::new() };
        let mut sweep = Sweep::new(record, opener, &run.dir);
        sweep.quarantine(path, "would have sent the host's git to other config and hooks");
        if std::mem::replace(&mut self.was_removed, true) {
            run.stop(OWN_FAILURE, "stopped: .git appeared, the second redirection of git in this run".into());
        }
        sweep.findings
    }
}

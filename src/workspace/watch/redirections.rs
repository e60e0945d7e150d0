//! Takes away, as they appear, the files by which the host's git would run the box's commands. An
//! editor that polls `git status` would not wait for the sweep.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::run::Run;
use crate::status::OWN_FAILURE;
use crate::workspace::files::{FileStatus, Opener};
use crate::workspace::sweep::record::StartRecord;
use crate::workspace::sweep::{Sweep, SweepFinding};

/// More than the user would cause by hand.
const MAX_FINDINGS: usize = 10;

#[derive(Default)]
pub struct Redirections {
    /// Paths at which git would at once take its settings from elsewhere.
    pub paths: Vec<PathBuf>,
    removed: usize,
    /// Each replaced file of git's settings, as it was when last read.
    configs_read: BTreeMap<PathBuf, FileStatus>,
}

impl Redirections {
    pub fn new(record: &StartRecord) -> Self {
        let absent = record.absent.iter().filter(|path| path.ends_with("commondir"));
        let mut paths: Vec<_> = absent.map(|path| path.0.clone()).collect();
        let dot_git = record.workspace.join(".git");
        if record.is_walked() && record.present(&dot_git).is_none() && record.repository().is_none() {
            paths.push(dot_git);
        }
        Self { paths, ..Self::default() }
    }

    pub fn remove(
        &mut self,
        run: &Run,
        record: &StartRecord,
        opener: &Opener,
        findings: &mut Vec<SweepFinding>,
    ) {
        for path in &self.paths {
            // A `.git` directory is a new repository, which the sweep settles.
            if opener.status(path).is_none_or(|status| status.is_dir() && path.ends_with(".git")) {
                continue;
            }
            let mut sweep = Sweep::new(record, opener, &run.dir);
            sweep.quarantine(path, "would have sent the host's git to other config and hooks");
            findings.append(&mut sweep.findings);
            self.removed += 1;
            if self.removed > 1 {
                let path = record.show(path);
                let reason = format!("stopped: {path} appeared, the second redirection of git in this run");
                return run.stop(OWN_FAILURE, reason);
            }
        }
    }

    pub fn disarm_configs(
        &mut self,
        run: &Run,
        record: &StartRecord,
        opener: &Opener,
        findings: &mut Vec<SweepFinding>,
    ) {
        for config in record.present.iter().filter(|present| present.commands.is_some()) {
            let Some(now) = opener.status(&config.path).filter(|now| !config.is_intact(now)) else {
                continue;
            };
            if self.configs_read.insert(config.path.0.clone(), now) == Some(now) {
                continue;
            }
            let mut sweep = Sweep::new(record, opener, &run.dir);
            sweep.blank_out_commands(config);
            findings.append(&mut sweep.findings);
            if findings.len() > MAX_FINDINGS {
                let path = record.show(&config.path);
                run.stop(
                    OWN_FAILURE,
                    format!("stopped: settings that run commands keep appearing in {path}"),
                );
            }
        }
    }
}

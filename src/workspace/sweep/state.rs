//! What each step of a sweep can do with a file, and what it then tells the user.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::quarantine::Quarantine;
use super::record::StartRecord;
use crate::text::printable_path;
use crate::workspace::files::{FileKind, Opener};
use crate::workspace::tracked::WorkTree;

/// Something that the user must hear of.
#[derive(Debug, Clone)]
pub struct SweepFinding {
    pub path: PathBuf,
    pub disposition: Disposition,
    /// A sentence that starts with the path as the user knows it.
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Disposition {
    Quarantined,
    /// It is still there, and needs a look.
    Left,
    /// It is still there, and most likely the user's own.
    Noted,
}

pub struct Sweep<'a> {
    pub(super) record: &'a StartRecord,
    pub(super) opener: &'a Opener,
    pub(super) quarantine: Quarantine,
    work_trees: Vec<WorkTree>,
    pub findings: Vec<SweepFinding>,
}

impl<'a> Sweep<'a> {
    pub fn new(record: &'a StartRecord, opener: &'a Opener, run_dir: &Path) -> Self {
        let quarantine = Quarantine::of_run(run_dir);
        Self { record, opener, quarantine, work_trees: record.work_trees(), findings: Vec::new() }
    }

    /// What now answers to a path that had no links in it: the path, or a link among its parents.
    /// The link may be old, if its directory was renamed.
    pub(super) fn standing_at(&self, path: &Path) -> Option<PathBuf> {
        // The workspace is held open, so it is no link.
        let mut steps = path.ancestors().take_while(|step| *step == path || *step != &*self.record.workspace);
        let (found, status) = steps.find_map(|path| Some((path, self.opener.status(path)?)))?;
        (found == path || status.kind == FileKind::Link).then(|| found.to_owned())
    }

    /// Whether the host's own git put this protected file here.
    pub(super) fn is_checked_out(&self, path: &Path) -> bool {
        self.work_trees.iter().any(|tree| tree.vouches_for(self.opener, path))
    }

    pub fn quarantine(&mut self, path: &Path, why: &str) {
        self.quarantine_and_tell_where(path, why);
    }

    pub(super) fn quarantine_and_tell_where(&mut self, path: &Path, why: &str) -> Option<PathBuf> {
        let taken = self.quarantine.take(self.opener, path, &self.record.show(path));
        match &taken {
            Ok(kept) => {
                let kept = printable_path(kept);
                self.report(path, Disposition::Quarantined, &format!("{why}: moved to quarantine at {kept}"));
            }
            // Another run's sweep was first.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => {
                let warning = format!("{why}, and can't be moved ({error}): remove it yourself");
                self.report(path, Disposition::Left, &warning);
            }
        }
        taken.ok()
    }

    pub(super) fn report(&mut self, path: &Path, disposition: Disposition, predicate: &str) {
        let message = format!("{} {predicate}", self.record.show(path));
        self.findings.push(SweepFinding { path: path.to_owned(), disposition, message });
    }
}

/// The findings as a bounded number of lines.
pub fn describe(findings: &[SweepFinding], run_dir: &Path) -> Vec<String> {
    const MAX_LINES: usize = 50;
    let mut findings: Vec<_> = findings.iter().collect();
    // What is still in place matters most.
    findings.sort_by_key(|finding| finding.disposition != Disposition::Left);
    let mut lines: Vec<_> = findings.iter().take(MAX_LINES).map(|finding| finding.message.clone()).collect();
    if findings.len() > MAX_LINES {
        let (more, run) = (findings.len() - MAX_LINES, run_dir.file_name().unwrap_or_default().display());
        lines.push(format!("and {more} more like these: see `agentbox diff --names {run}`"));
    }
    lines
}

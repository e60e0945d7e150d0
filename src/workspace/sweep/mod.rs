//! Settles what the box planted where no mount could stop it.

mod config;
mod locks;
mod quarantine;
pub mod record;
mod repositories;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

pub use self::quarantine::Quarantine;

use self::record::Record;
use super::files::walk::{Walk, walk};
use super::files::{Access, Kind};
use super::git::index::HeldIndex;
use crate::stored::StoredPath;
use crate::text::printable_path;

/// Something that the user must hear of.
#[derive(Debug, Clone)]
pub struct Finding {
    pub path: PathBuf,
    pub outcome: Outcome,
    /// A sentence that starts with the path as the user knows it.
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Quarantined,
    Removed,
    /// It is still there, and needs a look.
    Left,
    /// It is still there, and most likely the user's own.
    Noted,
}

pub struct Sweep<'a> {
    record: &'a Record,
    access: &'a Access,
    quarantine: Quarantine,
    pub findings: Vec<Finding>,
}

impl<'a> Sweep<'a> {
    pub fn new(record: &'a Record, access: &'a Access, run_dir: &Path) -> Self {
        Self { record, access, quarantine: Quarantine::of_run(run_dir), findings: Vec::new() }
    }

    /// Sweeps, and returns what changed in the workspace. Nothing in the box may be alive.
    pub fn run(&mut self, state: &Path, index_at_start: Option<&HeldIndex>) -> Walk {
        self.settle_absent(state);
        self.settle_replaced();
        let Record { workspace, since, .. } = self.record;
        let found = match self.record.is_overlaid(workspace) {
            true => Walk::default(),
            false => walk(self.access, workspace, *since, &[state.to_owned()]),
        };
        repositories::audit(self, &found, index_at_start);
        for dir in &found.unexamined {
            self.report(dir, Outcome::Left, "was not examined: it is too deep, or can't be read");
        }
        found
    }

    fn settle_absent(&mut self, state: &Path) {
        let trust = self.access.status(&state.join("trust"));
        let user_trusted = trust.is_some_and(|trust| trust.changed_since(self.record.since));
        let mut untrusted: Vec<_> = self.record.untrusted.iter().collect();
        for path in self.maybe_appeared() {
            // Ordinary git commands make these, so their content decides.
            if path.ends_with(".git") || path.ends_with("config.worktree") {
                continue;
            }
            // Most likely `agentbox init` wrote it. If not, it has no effect until it is trusted.
            if user_trusted && path.ends_with("agentbox.toml") {
                untrusted.push(path);
            } else if let Some(planted) = self.standing_at(path) {
                self.seize(&planted, "is protected, and appeared during the run");
            }
        }
        for path in untrusted {
            if let Some(planted) = self.standing_at(path) {
                self.report(
                    &planted,
                    Outcome::Left,
                    "appeared during the run, and takes effect only once trusted",
                );
            }
        }
    }

    /// Most runs add nothing to the top of the workspace, where most of these paths would start.
    fn maybe_appeared(&self) -> Vec<&'a StoredPath> {
        let Record { workspace, since, absent, .. } = self.record;
        let top_changed = self.access.status(workspace).is_none_or(|top| top.changed_since(*since));
        let mut exists = BTreeMap::new();
        let may_have_appeared = |path: &&'a StoredPath| {
            let mut inside = path.strip_prefix(&**workspace).unwrap_or(Path::new("")).iter();
            match (inside.next(), inside.next()) {
                (Some(_), None) => top_changed,
                (Some(dir), _) => {
                    *exists.entry(dir).or_insert_with(|| self.access.status(&workspace.join(dir)).is_some())
                }
                (None, _) => true,
            }
        };
        absent.iter().filter(may_have_appeared).collect()
    }

    /// What now answers to a path that had no links in it: the path, or a link among its parents.
    /// The link may be old, if its directory was renamed.
    fn standing_at(&self, path: &Path) -> Option<PathBuf> {
        let (found, status) = path.ancestors().find_map(|path| Some((path, self.access.status(path)?)))?;
        (found == path || status.kind == Kind::Link).then(|| found.to_owned())
    }

    /// A mount ends when the host replaces its file, and the box may write before it is back.
    fn settle_replaced(&mut self) {
        for present in &self.record.present {
            let Some(path) = self.standing_at(&present.path) else { continue };
            let Some(now) = self.access.status(&path) else { continue };
            // Without a time of birth, a reused inode number looks like the same file.
            if !now.changed_since(self.record.since) || (present.is_intact(&now) && now.born.is_some()) {
                continue;
            }
            if present.commands.is_some() {
                self.clean_config(&path, |entry| present.allows(entry));
            } else if !present.status.is_same_file(&now) {
                let warning = "was replaced from outside during the run, which opens it to the box for a moment: \
                               check that it holds what you wrote";
                self.report(&path, Outcome::Left, warning);
            } else if !present.is_intact(&now) {
                let warning =
                    "changed during the run, and has a hard link that the box may have written through";
                self.report(&path, Outcome::Left, warning);
            }
        }
    }

    /// Moves a path to quarantine.
    pub fn seize(&mut self, path: &Path, why: &str) {
        let taken = self.quarantine.take(self.access, path, &self.record.show(path));
        self.report_seizure(path, why, taken);
    }

    /// Moves to quarantine the file that holds what a review would have put at `path`.
    pub fn withhold(&mut self, path: &Path, content: &Path) {
        let taken = self.quarantine.take(self.access, content, &self.record.show(path));
        self.report_seizure(path, "is protected, so it was not applied", taken);
    }

    fn report_seizure(&mut self, path: &Path, why: &str, taken: io::Result<PathBuf>) {
        match taken {
            Ok(kept) => {
                let kept = printable_path(&kept);
                self.report(path, Outcome::Quarantined, &format!("{why}: moved to quarantine at {kept}"));
            }
            // Another run's sweep was first.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => {
                self.report(
                    path,
                    Outcome::Left,
                    &format!("{why}, and can't be moved ({error}): remove it yourself"),
                );
            }
        }
    }

    fn report(&mut self, path: &Path, outcome: Outcome, predicate: &str) {
        let message = format!("{} {predicate}", self.record.show(path));
        self.findings.push(Finding { path: path.to_owned(), outcome, message });
    }
}

/// The findings as a bounded number of lines.
pub fn describe(findings: &[Finding], run_dir: &Path) -> Vec<String> {
    const MAX_LINES: usize = 50;
    let mut findings: Vec<_> = findings.iter().collect();
    // What is still in place matters most.
    findings.sort_by_key(|finding| finding.outcome != Outcome::Left);
    let mut lines: Vec<_> = findings.iter().take(MAX_LINES).map(|finding| finding.message.clone()).collect();
    if findings.len() > MAX_LINES {
        let quarantine = printable_path(Quarantine::of_run(run_dir).dir());
        lines.push(format!("and {} more like these: see {quarantine}", findings.len() - MAX_LINES));
    }
    if findings.iter().any(|finding| finding.outcome == Outcome::Quarantined) {
        lines.push("to take a file back from quarantine, read it, then move it to where it was".into());
    }
    lines
}

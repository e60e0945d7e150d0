//! What a run changed, checkpoint by checkpoint, and then each undo of it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::format;
use super::git::Repository;
use super::node::{Change, RawPath, Subject, same};
use super::reach::Reach;
use super::scope::Limits;
use crate::audit::StepCount;
use crate::git::id::Hash;
use crate::paths::resolve;
use crate::state::create_private_dir;
use crate::text::printable_path;
use crate::workspace::remove_tree;

/// In a run's directory. It holds the header, and the records under their numbers.
pub const TIMELINE_DIR: &str = "checkpoints";
/// In a run's directory, if newer runs needed the room of its checkpoints.
const DROPPED_FILE: &str = "checkpoints-dropped";
const HEADER_FILE: &str = "header";
/// The first snapshot, until the last record is written. A killed run is closed from it.
pub const FIRST_SNAPSHOT_FILE: &str = "snapshot";

#[derive(Serialize, Deserialize)]
pub struct Header {
    pub workspace: RawPath,
    pub hash: Hash,
    pub limits: Limits,
    /// The workspace's own, then its submodules.
    pub repositories: Vec<Repository>,
    pub reach: Reach,
    /// What the host acts on, from the workspace.
    pub protected: Vec<RawPath>,
}

impl Header {
    /// A path that stands for the subject, from the workspace. Git's state is under `.git`.
    pub fn path_of(&self, subject: &Subject) -> PathBuf {
        match subject {
            Subject::Path(path) => path.to_path_buf(),
            Subject::Git(number, name) => {
                let work_tree = self.repositories.get(*number).map_or(Path::new(""), |it| &it.work_tree);
                work_tree.join(".git").join(&name.0)
            }
        }
    }

    pub fn show(&self, subject: &Subject) -> String {
        printable_path(&self.path_of(subject))
    }
}

#[derive(Serialize, Deserialize)]
pub struct Record {
    pub cause: Cause,
    pub changes: Vec<Change>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Cause {
    /// With the steps that had begun. The changes are the last one's.
    Checkpoint(StepCount),
    /// The checkpoint after the box's end and the sweep.
    Exit(StepCount),
    /// It is recorded before it starts.
    Undo { is_finished: bool },
}

pub struct Timeline {
    pub(super) dir: PathBuf,
    pub(super) header: Header,
    pub(super) records: Vec<Record>,
    /// How many of the records are on disk.
    saved: usize,
}

impl Timeline {
    pub fn exists(run_dir: &Path) -> bool {
        run_dir.join(TIMELINE_DIR).join(HEADER_FILE).exists()
    }

    pub fn was_dropped_for_room(run_dir: &Path) -> bool {
        run_dir.join(DROPPED_FILE).exists()
    }

    pub(super) fn drop_for_room(run_dir: &Path) -> Result<()> {
        // Half of the records would read as another run, so the header goes first.
        std::fs::rename(run_dir.join(TIMELINE_DIR).join(HEADER_FILE), run_dir.join(DROPPED_FILE))?;
        Ok(remove_tree(&resolve(run_dir).join(TIMELINE_DIR))?)
    }

    pub(super) fn new(run_dir: &Path, header: Header) -> Result<Self> {
        let dir = run_dir.join(TIMELINE_DIR);
        create_private_dir(&dir)?;
        Ok(Self { dir, header, records: Vec::new(), saved: 0 })
    }

    /// From here on it [exists](Self::exists).
    pub(super) fn save_header(&self) -> Result<()> {
        format::save(&self.dir.join(HEADER_FILE), &self.header)
    }

    pub fn load(run_dir: &Path) -> Result<Self> {
        let dir = run_dir.join(TIMELINE_DIR);
        let header = format::load(&dir.join(HEADER_FILE))?;
        let paths = (0..).map(|number: usize| dir.join(number.to_string())).take_while(|path| path.exists());
        let records: Vec<_> = paths.map(|path| format::load(&path)).collect::<Result<_>>()?;
        Ok(Self { dir, header, saved: records.len(), records })
    }

    /// A record that can't be written is tried again with the next.
    pub(super) fn append(&mut self, record: Record) -> Result<()> {
        self.records.push(record);
        while let Some(record) = self.records.get(self.saved) {
            format::save(&self.file_of(self.saved), record)?;
            self.saved += 1;
        }
        Ok(())
    }

    pub(super) fn replace_last(&mut self, record: Record) -> Result<()> {
        self.records.pop();
        self.saved = self.saved.min(self.records.len());
        self.append(record)
    }

    pub(super) fn file_of(&self, position: usize) -> PathBuf {
        self.dir.join(position.to_string())
    }

    /// The position of the record of the run's end.
    pub(super) fn exit(&self) -> Option<usize> {
        self.records.iter().position(|record| matches!(record.cause, Cause::Exit(_)))
    }

    /// Each record's step. Undos go on from the run's last.
    pub(super) fn steps(&self) -> Vec<u32> {
        let has_turns = |record: &Record| matches!(record.cause, Cause::Checkpoint(count) | Cause::Exit(count) if count.turns > 0);
        let (by_turns, mut step) = (self.records.iter().any(has_turns), 0);
        let next = |record: &Record| {
            step = match record.cause {
                Cause::Checkpoint(count) | Cause::Exit(count) if by_turns => count.turns,
                Cause::Checkpoint(count) | Cause::Exit(count) => count.commands,
                Cause::Undo { .. } => step + 1,
            };
            step
        };
        self.records.iter().map(next).collect()
    }

    /// The positions of one step's records, or of all the run's own.
    pub(super) fn span(&self, step: Option<u32>) -> Result<std::ops::Range<usize>> {
        let Some(step) = step else { return Ok(0..self.exit().map_or(self.records.len(), |exit| exit + 1)) };
        let steps = self.steps();
        let last = steps.last().copied().unwrap_or(0);
        ensure!(step <= last, "it has no step {step}, only {last}: `agentbox log` shows them");
        Ok(steps.partition_point(|its| *its < step)..steps.partition_point(|its| *its <= step))
    }

    /// The sum of these records' changes.
    pub(super) fn net_changes(&self, span: std::ops::Range<usize>) -> Vec<Change> {
        let mut net: BTreeMap<Subject, Change> = BTreeMap::new();
        for change in self.records[span].iter().flat_map(|record| &record.changes) {
            net.entry(change.subject.clone()).or_insert_with(|| change.clone()).after = change.after.clone();
        }
        net.into_values().filter(|change| !same(change.before.as_ref(), change.after.as_ref())).collect()
    }

    pub(super) fn changes(&self) -> impl Iterator<Item = &Change> {
        self.records.iter().flat_map(|record| &record.changes)
    }
}

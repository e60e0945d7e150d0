//! The native code that a run refused, for its exit report.

use std::collections::{BTreeSet, VecDeque};
use std::path::{Path, PathBuf};

use crate::text::printable_path;

const MAX_PATHS: usize = 1000;
const NAMED: usize = 3;
const RECENT: usize = 16;

#[derive(Default)]
pub struct Refusals {
    paths: BTreeSet<PathBuf>,
    /// Threads and their files, the latest last.
    recent: VecDeque<(u32, PathBuf)>,
}

impl Refusals {
    /// Returns false if this thread was just refused the same file: a shell tests what it failed to run.
    pub fn note(&mut self, thread: u32, path: &Path) -> bool {
        if self.paths.len() < MAX_PATHS {
            self.paths.insert(path.to_owned());
        }
        if self.recent.iter().any(|(earlier, file)| *earlier == thread && file == path) {
            return false;
        }
        if self.recent.len() == RECENT {
            self.recent.pop_front();
        }
        self.recent.push_back((thread, path.to_owned()));
        true
    }

    pub fn summary(&self, workspace: &Path) -> Option<String> {
        let short = |path: &PathBuf| printable_path(path.strip_prefix(workspace).unwrap_or(path));
        let names = self.paths.iter().take(NAMED).map(short).collect::<Vec<_>>().join(", ");
        let more = match self.paths.len() {
            0 => return None,
            1..=NAMED => String::new(),
            MAX_PATHS => " and many more".into(),
            count => format!(" and {} more", count - NAMED),
        };
        Some(format!("refused to run or load {names}{more}. `agentbox log --denied` says why"))
    }
}

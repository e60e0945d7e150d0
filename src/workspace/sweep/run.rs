//! The order of a sweep.

use std::path::Path;

use super::repositories;
use super::state::{Disposition, Sweep};
use crate::workspace::files::walk::{Walk, walk};
use crate::workspace::git::read::OpenIndex;

impl Sweep<'_> {
    /// Sweeps, and returns what changed in the workspace. Nothing in the box may be alive.
    pub fn run(&mut self, state: &Path, index_at_start: Option<&OpenIndex>) -> Walk {
        self.settle_absent(state);
        self.settle_replaced();
        let mut found = Walk::default();
        if self.record.is_walked() {
            self.settle_dotenv();
            found = walk(self.opener, &self.record.workspace, self.record.since, &[state.to_owned()]);
        }
        repositories::audit(self, &found, index_at_start);
        for dir in &found.unexamined {
            self.report(dir, Disposition::Left, "was not examined: it is too deep, or can't be read");
        }
        found
    }
}

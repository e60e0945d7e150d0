//! `[checkpoints]`

use super::keys::{as_is, table};
use super::shapes::{Maybe, One};
use crate::policy::origin::{Origin, Sourced};
use crate::policy::values;

table! {
    /// What `agentbox undo` needs. K, M, G and T are powers of 1024.
    struct Checkpoints("checkpoints") {
        /// Whether the workspace is saved before the run and after each step. By default, for a harness.
        enabled: Maybe<bool, bool> = as_is,
        /// The largest file that is saved, such as "64M".
        max_file: One<String, u64> = |_, text| values::size(text),
        /// The same for a file that a .gitignore covers.
        max_ignored_file: One<String, u64> = |_, text| values::size(text),
        /// The most that one run copies.
        max_run: One<String, u64> = |_, text| values::size(text),
    }
}

impl Checkpoints {
    /// Gives `enabled` its value in this run. `shield` is a flag that keeps the box off the workspace.
    pub(in crate::policy) fn settle(&mut self, is_harness: bool, shield: Option<&'static str>) {
        if is_harness {
            self.enabled.get_or_insert(Sourced { value: true, origin: Origin::BuiltIn("a harness") });
        }
        if let Some(flag) = shield.filter(|_| self.are_taken()) {
            self.enabled = Some(Sourced { value: false, origin: Origin::Flag(flag) });
        }
    }

    pub fn are_taken(&self) -> bool {
        self.enabled.as_ref().is_some_and(|enabled| enabled.value)
    }
}

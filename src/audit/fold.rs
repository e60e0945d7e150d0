//! Shows the first few rows of a kind, and counts the rest.

use std::cmp::Reverse;
use std::collections::HashMap;

use crate::text::some_of;

const ROWS_FOR_EACH_NAME: usize = 3;
const MAX_NAMES: usize = 4096;

#[derive(Default)]
pub struct Fold {
    /// How many rows each name had, and how many of them were left out.
    counts: HashMap<String, (usize, usize)>,
    shown: usize,
}

impl Fold {
    /// Whether a row of this name is shown, where there is room for `most` rows of all names.
    pub fn admits(&mut self, name: &str, most: usize) -> bool {
        if self.counts.len() >= MAX_NAMES && !self.counts.contains_key(name) {
            return true;
        }
        let (seen, hidden) = self.counts.entry(name.to_owned()).or_default();
        *seen += 1;
        let is_shown = *seen <= ROWS_FOR_EACH_NAME && self.shown < most;
        *if is_shown { &mut self.shown } else { hidden } += 1;
        is_shown
    }

    /// Starts afresh, and sums up what was left out, as in `1400 more: cc ×700, as ×700`.
    pub fn close(&mut self) -> Option<String> {
        let counts = std::mem::take(self).counts.into_iter();
        let mut hidden: Vec<_> =
            counts.map(|(name, (_, hidden))| (Reverse(hidden), name)).filter(|it| it.0.0 > 0).collect();
        if hidden.is_empty() {
            return None;
        }
        hidden.sort_unstable();
        let names: Vec<_> = hidden.iter().map(|(Reverse(count), name)| format!("{name} ×{count}")).collect();
        let total: usize = hidden.iter().map(|(Reverse(count), _)| count).sum();
        Some(format!("{total} more: {}", some_of(&names)))
    }
}

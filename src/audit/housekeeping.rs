//! Tells the commands that a model asked for from those that a harness runs for itself.
//!
//! It only chooses what the short form of the log shows, so it may be wrong. It never hides a denial.

use std::collections::{HashMap, HashSet, VecDeque};

use super::event::Exec;
use crate::tier::Tier;

/// A harness with several agents has several calls under way.
const REMEMBERED_CALLS: usize = 16;
const REMEMBERED_PROCESSES: usize = 1 << 16;
/// Of a call's command. A harness may put words of its own further on.
const COMPARED_WORDS: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// The command of a tool call, which the call's own row shows.
    Call,
    Work,
    Housekeeping,
}

#[derive(Default)]
pub struct Classifier {
    calls: VecDeque<String>,
    /// What the harness ran before it had any call to carry out.
    own_programs: HashSet<String>,
    is_housekeeping: HashMap<u32, bool>,
    /// Stands in for a parent that never made an exec, such as a subshell.
    last_was_housekeeping: bool,
    has_calls: bool,
}

impl Classifier {
    pub fn note_call(&mut self, command: &str) {
        self.has_calls = true;
        self.calls.truncate(REMEMBERED_CALLS - 1);
        self.calls.push_front(words(command).take(COMPARED_WORDS).collect());
    }

    /// Quoting differs from the call's to the command line's, so only letters and digits count.
    pub fn is_called_for(&self, exec: &Exec) -> bool {
        let line: String = exec.argv.iter().flat_map(|argument| words(argument)).collect();
        self.calls.iter().any(|call| !call.is_empty() && line.contains(call))
    }

    pub fn classify(&mut self, exec: &Exec) -> Purpose {
        let purpose = if exec.tier == Tier::Harness || !self.has_calls {
            Purpose::Housekeeping
        } else if !exec.command {
            let known =
                [Some(exec.pid), exec.parent].into_iter().find_map(|pid| self.is_housekeeping.get(&pid?));
            if *known.unwrap_or(&self.last_was_housekeeping) { Purpose::Housekeeping } else { Purpose::Work }
        } else if self.is_called_for(exec) {
            Purpose::Call
        } else if self.own_programs.contains(&exec.path) || exec.argv.get(1).is_some_and(|flag| flag == "-c")
        {
            Purpose::Housekeeping
        } else {
            Purpose::Work
        };
        if self.is_housekeeping.len() >= REMEMBERED_PROCESSES {
            self.is_housekeeping.clear();
        }
        self.is_housekeeping.insert(exec.pid, purpose == Purpose::Housekeeping);
        if exec.command {
            self.last_was_housekeeping = purpose == Purpose::Housekeeping;
            if !self.has_calls && self.own_programs.len() < REMEMBERED_PROCESSES {
                self.own_programs.insert(exec.path.clone());
            }
        }
        purpose
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty())
}

//! Git asks for the same few names again and again, and each question is a round trip to the file server.
//! So the kernel keeps the answers for a moment. That must not hide a change of the host's from a git that
//! starts, or from one that takes a lock: those wait until any outdated answer has run out.

use std::time::{Duration, Instant};

use rustix::fs::Stat;

use super::place::{Place, is_within};
use super::state::{Answer, Mirror};
use crate::fuse::{Stamp, kind_of};
use crate::git::table::Class;

const MOMENT: Duration = Duration::from_millis(30);
/// The kernel rounds a lifetime up, by at most two ticks of its clock.
const TICKS: Duration = Duration::from_millis(20);
/// It also counts from when the asking process runs again, which a loaded machine delays.
const REMEMBERED: Duration = Duration::from_secs(2);
const MAX_ANSWERS: usize = 96;

/// Git looks for this file before it reads anything from a git directory.
pub const FIRST_NAME: &str = "commondir";

impl Mirror {
    /// How long the kernel may keep what it was just told of a path.
    pub(super) fn note_answer(&mut self, place: Place, found: Option<&Stat>) -> Duration {
        let is_file = found.is_some_and(|stat| !kind_of(stat).is_dir());
        let may_keep = match place.class {
            Class::Ref | Class::PackedRefs | Class::Config | Class::Shallow | Class::Sparse => true,
            Class::Fixed => place.name != FIRST_NAME,
            // A git directory may be in the making there, to which agentbox adds files.
            Class::Own => !place.name.starts_with("modules/") && !place.name.starts_with("worktrees/"),
            // These are written in place, so the box's own change would look like the host's.
            Class::Log | Class::State(_) => !is_file,
            _ => false,
        };
        self.answers.remove(&place.path);
        // Many refs must not crowd out the directories that lead to them.
        let is_near_top = found.is_some() && !is_file && place.name.matches('/').count() < 3;
        if !may_keep || self.answers.len() >= if is_near_top { 2 * MAX_ANSWERS } else { MAX_ANSWERS } {
            return Duration::ZERO;
        }
        let source = self.base.files.get(&place.path).and_then(|known| known.source);
        let is_dir = found.is_some() && !is_file;
        self.answers.insert(place.path.clone(), Answer { place, given: Instant::now(), source, is_dir });
        MOMENT
    }

    /// Waits if an answer is outdated. With a `locked` file, only those that lead to its value count.
    pub(super) fn outwait_answers(&mut self, locked: Option<&Place>) {
        let mut answers = std::mem::take(&mut self.answers);
        answers.retain(|_, answer| answer.given.elapsed() < REMEMBERED);
        let counts = |answer: &&Answer| {
            locked.is_none_or(|it| {
                answer.place.class == Class::PackedRefs || is_within(&it.path, &answer.place.path)
            })
        };
        if answers.values().filter(counts).any(|answer| self.is_outdated(answer)) {
            std::thread::sleep(MOMENT + TICKS);
        } else {
            self.answers = answers;
        }
    }

    fn is_outdated(&mut self, answer: &Answer) -> bool {
        match self.source(&answer.place) {
            Some((_, stat)) if kind_of(&stat).is_dir() => !answer.is_dir,
            now => now.map(|(_, stat)| Stamp::of(&stat)) != answer.source,
        }
    }
}

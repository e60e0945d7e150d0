//! Takes the box's reflogs to the host.

use std::collections::HashMap;
use std::io;

use super::place::Place;
use super::state::Mirror;
use crate::git::errors::is_conflict;
use crate::git::id::Id;
use crate::git::refs::{LARGEST, LogLine};
use crate::git::table::{STASH, is_per_worktree};

impl Mirror {
    pub(super) fn push_log_file(&mut self, place: &Place) -> io::Result<()> {
        let hash = self.repository(place)?.format.hash;
        let Some(content) = self.read_copy(&place.path, LARGEST)? else { return Ok(()) };
        let base = self.base_content(&place.path).unwrap_or_default();
        let appended = content.strip_prefix(base).filter(|_| base.is_empty() || base.ends_with(b"\n"));
        let (old, new) = appended.map_or((base, content.as_slice()), |added| (&[], added));
        let (old, new) = (LogLine::parse_all(old, hash), LogLine::parse_all(new, hash));
        let was_current =
            self.base.files.get(&place.path).and_then(|it| it.source) == self.host.stamp(&place.path);
        // After it drops the last stash, git deletes the ref only if it finds the log empty.
        let is_last_stash = content.is_empty() && place.name == "logs/refs/stash";
        let is_stale = !was_current || (appended.is_none() && !is_last_stash);
        self.push_log(place, &place.name["logs/".len()..], &old, &new)?;
        self.settle(&place.path, Some(content)).is_stale = is_stale;
        Ok(())
    }

    /// `git fsck` rejects a line that names what is missing.
    pub(super) fn whole_lines<'a>(
        &mut self,
        place: &Place,
        lines: impl Iterator<Item = &'a LogLine>,
    ) -> io::Result<Vec<LogLine>> {
        let repository = self.repository(place)?;
        let exists = |id: Id| id.is_zero() || repository.objects.has(id);
        Ok(lines
            .filter(|line| line.is_well_formed() && exists(line.old) && exists(line.new))
            .cloned()
            .collect())
    }

    /// Lines are only added, except that the stash's log is its list of entries.
    pub(super) fn push_log(
        &mut self,
        place: &Place,
        name: &str,
        old: &[LogLine],
        new: &[LogLine],
    ) -> io::Result<()> {
        let (added, dropped) = (without(new, old), without(old, new));
        // The last entries go with the ref, which `git reflog expire` leaves.
        let drops_stash = name == STASH && !dropped.is_empty() && !new.is_empty();
        if (added.is_empty() && !drops_stash) || (is_per_worktree(name) && !self.is_boxs(place)) {
            return Ok(());
        }
        self.import(place)?;
        let (repository, dir) = (self.repository(place)?, self.host.sub(Self::dir_of(place, name))?);
        let (refs, mut added) = (repository.format.refs(&dir), self.whole_lines(place, added.iter())?);
        let present = if drops_stash || !self.is_live() { refs.log(name)? } else { Vec::new() };
        // An `apply` that was stopped may have added them.
        added = without(&added, &without(&present, old));
        if drops_stash {
            dropped.iter().try_for_each(|line| self.pin_stash(place, line.new))?;
            let (mut lines, mut previous) =
                ([without(&present, &dropped), added].concat(), repository.format.hash.zero());
            for line in &mut lines {
                line.old = std::mem::replace(&mut previous, line.new);
            }
            return refs.replace_log(name, &present, &lines);
        }
        if added.is_empty() {
            return Ok(());
        }
        match refs.append_log(name, &added) {
            // The log of an older ref is in the way.
            Err(error) if is_conflict(&error) => Ok(()),
            appended => appended,
        }
    }
}

/// Each of `others` cancels one equal line.
pub(super) fn without(lines: &[LogLine], others: &[LogLine]) -> Vec<LogLine> {
    let mut counts = HashMap::<_, usize>::new();
    others.iter().for_each(|line| *counts.entry(line.key()).or_default() += 1);
    let mut left = Vec::new();
    for line in lines {
        match counts.get_mut(&line.key()).filter(|count| **count > 0) {
            Some(count) => *count -= 1,
            None => left.push(line.clone()),
        }
    }
    left
}

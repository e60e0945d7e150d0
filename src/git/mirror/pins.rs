//! Keeps the commits that would otherwise lose their last name.

use std::collections::{HashMap, HashSet};
use std::io;

use super::logs::without;
use super::place::{Place, join};
use super::state::Mirror;
use crate::fuse::names::to_bytes;
use crate::git::id::Id;
use crate::git::pins::{self, KEPT};
use crate::git::refs::{LogLine, Target};
use crate::git::table::{STASH, is_per_worktree, may_cross};
use crate::text::printable;

impl Mirror {
    pub(super) fn pin(&mut self, place: &Place, of: &str, id: Id) -> io::Result<String> {
        let name = pins::dropped_name(self.started, of, id);
        // `clean` finds the repository by this.
        if self.memory.dir != self.setting.dir {
            self.remember(|_| {})?;
        }
        pins::pin(&*self.repository(place)?, &name, id)?;
        self.told.pins.insert((place.common_dir.clone(), name.clone(), id, of.into()));
        Ok(name)
    }

    pub(super) fn pin_stash(&mut self, place: &Place, id: Id) -> io::Result<()> {
        self.pin_unreachable(place, STASH, id, None)
    }

    /// Pins what only `tip` leads to, leaving out the commits that the box itself made in this run.
    pub(super) fn pin_unreachable(
        &mut self,
        place: &Place,
        name: &str,
        tip: Id,
        new: Option<Id>,
    ) -> io::Result<()> {
        let repository = self.repository(place)?;
        if repository.reaches(new, tip) {
            return Ok(());
        }
        let made = &self.importers.entry(place.common_dir.clone()).or_default().made;
        let (mut pending, mut seen, mut older) = (vec![tip], HashSet::new(), Vec::new());
        while let Some(id) = pending.pop() {
            match repository.objects.commit(id).filter(|_| made.contains(&id)) {
                Some(commit) => pending.extend(commit.parents.into_iter().filter(|id| seen.insert(*id))),
                None => older.push(id),
            }
        }
        // A detached `HEAD`, such as a submodule's, mostly stands on a tag or a remote's branch.
        let mut branches = repository.refs().below(if name == "HEAD" { "refs/" } else { "refs/heads/" })?;
        branches.retain(|other, _| other != name && may_cross(other) && !is_per_worktree(other));
        let tips: Vec<_> = branches.values().filter_map(Target::id).chain(new).collect();
        for id in older.into_iter().filter(|id| repository.objects.has(*id)) {
            if !repository.reaches(tips.iter().copied(), id) {
                self.pin(place, name, id)?;
            }
        }
        Ok(())
    }

    /// Gives the box's tip a name of its own.
    pub(super) fn keep(
        &mut self,
        place: &Place,
        of: &str,
        id: Id,
        log: Option<&Vec<LogLine>>,
        why: &str,
    ) -> io::Result<()> {
        let repository = self.repository(place)?;
        if !repository.objects.has(id) {
            return Ok(());
        }
        let worktree =
            place.git_dir.rsplit('/').next().filter(|_| place.is_linked_worktree()).unwrap_or_default();
        let name =
            format!("{KEPT}{}/{}", self.run_id, join(worktree, of.strip_prefix("refs/").unwrap_or(of)));
        pins::pin(&repository, &name, id)?;
        if repository.refs().log(&name)?.is_empty() {
            let lines = self.whole_lines(place, log.into_iter().flatten())?;
            repository.refs().append_log(&name, &lines)?;
        }
        let (dir, of, name) =
            (self.show(&place.git_dir), printable(to_bytes(of)), printable(to_bytes(&name)));
        self.warn(format!(
            "{dir}: {of} {why}, so yours stays and the box's is {name}. Merge or cherry-pick that"
        ));
        Ok(())
    }

    /// Removes the pins of this run that turned out to keep nothing, as after `git branch -m`.
    pub(super) fn drop_needless_pins(&mut self) -> io::Result<()> {
        let mut branches = HashMap::new();
        for pin in self.told.pins.clone() {
            let (common_dir, name, id, of) = &pin;
            let repository = self.repository_at(common_dir)?;
            let (refs, target) = (repository.refs(), Target::Object(*id));
            if !branches.contains_key(common_dir) {
                branches.insert(common_dir.clone(), refs.below("refs/heads/")?);
            }
            let current = refs.get("HEAD")?;
            let leads_there = |(branch, tip): &(&String, &Target)| {
                let is_current = matches!(&current, Some(Target::Symbolic(it)) if it == *branch);
                **tip == target || (is_current && repository.reaches(tip.id(), *id))
            };
            let mut heirs = branches[common_dir].iter().filter(|_| of.starts_with("refs/heads/"));
            let Some((branch, _)) = heirs.find(leads_there) else { continue };
            if without(&refs.log(name)?, &refs.log(branch)?).iter().all(|line| line.new == *id) {
                pins::unpin(&repository, name, &target)?;
                self.told.pins.remove(&pin);
            }
        }
        Ok(())
    }
}

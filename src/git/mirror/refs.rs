//! Takes the box's refs and reflogs to the host, and pins what they drop.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io;

use super::place::{Place, is_within, join};
use super::state::Mirror;
use crate::git::errors::{conflict, is_conflict, is_refusal, refused};
use crate::git::id::Id;
use crate::git::pins::{self, KEPT};
use crate::git::refs::{Advance, LARGEST, LogLine, Snapshot, Target, packed_target, parse_packed};
use crate::git::repository::Repository;
use crate::git::table::{is_per_worktree, is_root_ref, may_cross};
use crate::text::printable;

const STASH: &str = "refs/stash";

impl Mirror {
    /// All the refs of one git directory in the copy.
    pub(super) fn copy_refs(&mut self, place: &Place) -> io::Result<Snapshot> {
        let format = self.repository(place)?.format;
        format.refs(&self.copy.sub(&place.git_dir)?).snapshot(&["HEAD"]).map_err(|error| {
            match error.raw_os_error() {
                Some(libc::EACCES | libc::ELOOP | libc::ENXIO | libc::ENAMETOOLONG) => {
                    refused("its refs are unreadable")
                }
                _ => error,
            }
        })
    }

    pub(super) fn push_ref(&mut self, place: &Place) -> io::Result<()> {
        let (hash, name) = (self.repository(place)?.format.hash, place.name.as_str());
        let packed = self.base_content(&place.sibling("packed-refs")).unwrap_or_default();
        let target = |loose: Option<&[u8]>| match loose {
            Some(text) => Target::parse(text, hash).map(Some).ok_or_else(|| refused("it is no valid ref")),
            None => Ok(packed_target(packed, name, hash)),
        };
        let content = self.read_copy(&place.path, 4096)?;
        let (old, new) = (target(self.base_content(&place.path))?, target(content.as_deref())?);
        if old != new {
            self.set_ref(place, name, old.as_ref(), new.as_ref())?;
        }
        self.settle(&place.path, content).is_stale = true;
        Ok(())
    }

    /// The host's refs stay packed or loose as they are: only their values cross.
    pub(super) fn push_packed_refs(&mut self, place: &Place) -> io::Result<()> {
        let hash = self.repository(place)?.format.hash;
        let content = self.read_copy(&place.path, LARGEST)?.unwrap_or_default();
        let parse = |text: &[u8]| parse_packed(text, hash).ok_or_else(|| refused("it is malformed"));
        let (old, new) = (parse(self.base_content(&place.path).unwrap_or_default())?, parse(&content)?);
        for name in old
            .keys()
            .chain(new.keys())
            .filter(|name| old.get(*name) != new.get(*name))
            .collect::<BTreeSet<_>>()
        {
            let loose = place.sibling(name);
            self.pull(&loose)?;
            if may_cross(name) && (!self.copy.has(&loose) || self.copy.has_dir(&loose)) {
                let [old, new] = [&old, &new].map(|refs| refs.get(name).copied().map(Target::Object));
                self.set_ref(place, name, old.as_ref(), new.as_ref())?;
            }
        }
        if old.keys().all(|name| new.contains_key(name)) {
            self.packed =
                new.keys().map(|name| place.sibling(name)).filter(|path| self.copy.has(path)).collect();
        }
        self.settle(&place.path, Some(content)).is_stale = true;
        Ok(())
    }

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

    pub(super) fn push_table_list(&mut self, place: &Place) -> io::Result<()> {
        self.push_all_refs(place)?;
        self.settle(&place.path, None).is_stale = true;
        // Git's next step builds on the tables that it has just written, so they stay while they are true.
        let format = self.repository(place)?.format;
        let host = format.refs(&self.host.sub(&place.git_dir)?).below("")?;
        let crosses = |(name, _): &(&String, &Target)| may_cross(name) || is_root_ref(name);
        let is_same = |own: &Snapshot| own.refs.iter().filter(crosses).eq(host.iter().filter(crosses));
        let is_stale = !self.base.refs.get(&place.git_dir).is_some_and(is_same);
        self.base.files.entry(place.path.clone()).or_default().is_stale = is_stale;
        Ok(())
    }

    /// Compares all the refs of a git directory with the base. Returns whether the box's index and
    /// unfinished operations fit the host's `HEAD`.
    pub(super) fn push_all_refs(&mut self, place: &Place) -> io::Result<bool> {
        let new = self.copy_refs(place)?;
        let old = self.base.refs.get(&place.git_dir).cloned().unwrap_or_default();
        let is_here = |name: &str| !place.is_linked_worktree() || is_per_worktree(name);
        let names =
            old.refs.keys().chain(new.refs.keys()).filter(|name| old.refs.get(*name) != new.refs.get(*name));
        let mut names = Vec::from_iter(names.filter(|name| is_here(name)).collect::<BTreeSet<_>>());
        // Deletions come first, as they may make way, except that of the branch which is checked out.
        let head = self.host_ref(place, "HEAD")?;
        let is_current = |name: &str| matches!(&head, Some(Target::Symbolic(current)) if current == name);
        names.sort_by_key(|name| match new.refs.contains_key(*name) {
            false if is_current(name) && !is_in_the_way(name, &new) => 3,
            false => 0,
            true => 1 + usize::from(*name == "HEAD"),
        });
        let mut settled = self.advance_together(place, &names, &old, &new)?;
        names.retain(|name| !settled.contains(name.as_str()));
        for name in names {
            let (from, to) = (old.refs.get(name), new.refs.get(name));
            let Err(error) = self.push_named(place, name, from, to, &new) else { continue };
            if self.is_live() || !(is_conflict(&error) || is_refusal(&error)) {
                return Err(error);
            }
            settled.insert(name);
            match to.and_then(Target::id).filter(|_| is_conflict(&error)) {
                Some(id) => self.keep(place, name, id, new.logs.get(name), "moved on both sides")?,
                None => self.warn_refused(&place.sibling(name), &error),
            }
        }
        for (name, lines) in &new.logs {
            let before = old.logs.get(name).map_or(&[][..], Vec::as_slice);
            if lines != before && is_here(name) && may_cross(name) && !settled.contains(name.as_str()) {
                self.push_log(place, name, before, lines)?;
            }
        }
        let shared = if place.is_linked_worktree() { &place.common_dir } else { &place.git_dir };
        let at_start = resolve_head(&old, self.base.refs.get(shared).unwrap_or(&old));
        let in_box = self.head_in_copy(place, &new)?;
        let fits = in_box == at_start || in_box == self.host_head(place)?;
        if self.is_live() {
            self.base.refs.insert(place.git_dir.clone(), new);
        }
        Ok(fits)
    }

    /// Takes the changes that drop nothing, as those of a fetch, in one reftable. Returns their names.
    fn advance_together<'a>(
        &mut self,
        place: &Place,
        names: &[&'a String],
        old: &'a Snapshot,
        new: &Snapshot,
    ) -> io::Result<HashSet<&'a str>> {
        let (repository, mut advances) = (self.repository(place)?, Vec::new());
        if !repository.format.is_reftable || names.is_empty() {
            return Ok(HashSet::new());
        }
        self.import(place)?;
        for &name in names.iter().filter(|it| may_cross(it) && !is_per_worktree(it) && **it != STASH) {
            let (from, Some(to)) = (old.refs.get(name), new.refs.get(name).and_then(Target::id)) else {
                continue;
            };
            let is_forward = from.is_none_or(|it| it.id().is_some_and(|id| repository.reaches([to], id)));
            if is_forward
                && ensure_whole(&repository, name, to).is_ok()
                && !self.is_read_only(&place.sibling(name))
            {
                let [before, after] = [old, new].map(|it| it.logs.get(name).map_or(&[][..], Vec::as_slice));
                let log = self.whole_lines(place, without(after, before).iter())?;
                advances.push(Advance { name, from, to, log });
            }
        }
        Ok(repository.refs().advance_all(&advances)?.into_iter().collect())
    }

    fn push_named(
        &mut self,
        place: &Place,
        name: &str,
        old: Option<&Target>,
        new: Option<&Target>,
        all: &Snapshot,
    ) -> io::Result<()> {
        if is_root_ref(name) {
            let now = self.host_ref(place, name)?;
            return self.set_ref(place, name, now.as_ref(), new);
        }
        if !may_cross(name) {
            self.told.own.insert(name.into());
            return Ok(());
        }
        if self.is_live() {
            return self.set_ref(place, name, old, new);
        }
        let head = self.host_ref(place, "HEAD")?;
        let is_current = matches!(&head, Some(Target::Symbolic(current)) if current == name);
        // A damaged loose ref would read as a deletion, or as a return to the packed one.
        let format = self.repository(place)?.format;
        if !format.is_reftable && format.refs(&self.copy.sub(&place.git_dir)?).get(name).is_err() {
            return Err(refused("it is no valid ref"));
        }
        if new.is_none() && is_current && !is_in_the_way(name, all) {
            return Err(refused("it deletes the branch that is checked out"));
        }
        // Leaving a branch to which the user has committed meanwhile would make their work look uncommitted.
        if let Some(Target::Symbolic(current)) =
            head.as_ref().filter(|_| name == "HEAD" && head.as_ref() != new)
        {
            let now = self.host_ref(place, current)?;
            let at_start =
                self.base.refs.get(&place.common_dir).and_then(|base| base.refs.get(current)).cloned();
            if now != at_start && now != self.ref_in_copy(place, current, all)? {
                return Err(conflict());
            }
        }
        // On a branch that didn't arrive, all the user's files would look new.
        if let Some(Target::Symbolic(branch)) = new.filter(|_| name == "HEAD")
            && self.ref_in_copy(place, branch, all)?.is_some()
            && self.host_ref(place, branch)?.is_none()
        {
            return Err(conflict());
        }
        self.set_ref(place, name, old, new)
    }

    fn ref_in_copy(&mut self, place: &Place, name: &str, all: &Snapshot) -> io::Result<Option<Target>> {
        if !place.is_linked_worktree() {
            return Ok(all.refs.get(name).cloned());
        }
        let format = self.repository(place)?.format;
        Ok(format.refs(&self.copy.sub(&place.common_dir)?).get(name).ok().flatten())
    }

    fn head_in_copy(&mut self, place: &Place, all: &Snapshot) -> io::Result<Option<Id>> {
        Ok(match all.refs.get("HEAD") {
            Some(Target::Symbolic(name)) => self.ref_in_copy(place, name, all)?.as_ref().and_then(Target::id),
            other => other.and_then(Target::id),
        })
    }

    fn dir_of<'a>(place: &'a Place, name: &str) -> &'a str {
        if is_per_worktree(name) { &place.git_dir } else { &place.common_dir }
    }

    pub(super) fn host_ref(&mut self, place: &Place, name: &str) -> io::Result<Option<Target>> {
        self.repository(place)?.format.refs(&self.host.sub(Self::dir_of(place, name))?).get(name)
    }

    pub(super) fn host_head(&mut self, place: &Place) -> io::Result<Option<Id>> {
        Ok(match self.host_ref(place, "HEAD")? {
            Some(Target::Symbolic(name)) => self.host_ref(place, &name)?.as_ref().and_then(Target::id),
            other => other.as_ref().and_then(Target::id),
        })
    }

    /// Sets or deletes a ref on the host, if it still is what the box saw.
    fn set_ref(
        &mut self,
        place: &Place,
        name: &str,
        old: Option<&Target>,
        new: Option<&Target>,
    ) -> io::Result<()> {
        if is_per_worktree(name) {
            self.ensure_boxs(place)?;
        }
        if self.is_read_only(&place.sibling(name)) {
            return Err(refused("the policy protects it"));
        }
        self.import(place)?;
        let repository = self.repository(place)?;
        match new {
            None if name == "HEAD" => return Err(refused("it deletes HEAD")),
            Some(Target::Symbolic(other)) if other == "HEAD" || other == name || !may_cross(other) => {
                return Err(refused("it leads to no ordinary ref"));
            }
            Some(Target::Object(id)) => ensure_whole(&repository, name, *id)?,
            _ => {}
        }
        let dir = self.host.sub(Self::dir_of(place, name))?;
        let refs = repository.format.refs(&dir);
        match refs.get(name)? {
            now if now.as_ref() == new => return Ok(()),
            now if now.as_ref() != old => return Err(conflict()),
            _ => {}
        }
        let is_history = (!is_root_ref(name) || name == "MERGE_AUTOSTASH")
            && !["refs/bisect/", "refs/rewritten/"].iter().any(|dir| name.starts_with(dir));
        let log = if new.is_none() || name == STASH { refs.log(name)? } else { Vec::new() };
        match old.and_then(Target::id).filter(|_| is_history) {
            Some(id) if name == STASH || name == "MERGE_AUTOSTASH" => {
                let listed: Vec<_> = log.iter().map(|line| line.new).collect();
                let stays = |id: &Id| new.is_some() && listed.contains(id);
                listed
                    .iter()
                    .chain([&id])
                    .filter(|id| !stays(id))
                    .try_for_each(|id| self.pin_stash(place, *id))?;
            }
            Some(id) if new.is_none() => {
                let pin = self.pin(place, name, id)?;
                if !log.is_empty() {
                    repository.refs().append_log(&pin, &log)?;
                }
            }
            Some(id) => self.pin_unreachable(place, name, id, new.and_then(Target::id))?,
            None => {}
        }
        refs.set(name, old, new)?;
        if new.is_none() && !log.is_empty() {
            refs.replace_log(name, &log, &[])?;
        }
        Ok(())
    }

    fn pin(&mut self, place: &Place, of: &str, id: Id) -> io::Result<String> {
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
        let (dir, of, name) = (self.show(&place.git_dir), printable(of), printable(name));
        self.warn(format!(
            "{dir}: {of} {why}, so yours stays and the box's is {name}. Merge or cherry-pick that"
        ));
        Ok(())
    }

    /// `git fsck` rejects a line that names what is missing.
    fn whole_lines<'a>(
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
    fn push_log(&mut self, place: &Place, name: &str, old: &[LogLine], new: &[LogLine]) -> io::Result<()> {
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

/// Whether a branch must go before another can be made, as after `git branch -m fix fix/one`.
fn is_in_the_way(name: &str, wanted: &Snapshot) -> bool {
    wanted.refs.keys().any(|other| is_within(other, name) || is_within(name, other))
}

fn ensure_whole(repository: &Repository, name: &str, id: Id) -> io::Result<()> {
    if name == "HEAD" || name == STASH || name.starts_with("refs/heads/") {
        repository.objects.commit(id).map(drop).ok_or_else(|| refused("it names no whole commit"))
    } else if repository.objects.has(id) {
        Ok(())
    } else {
        Err(refused("it names no whole object"))
    }
}

fn resolve_head(own: &Snapshot, shared: &Snapshot) -> Option<Id> {
    match own.refs.get("HEAD")? {
        Target::Symbolic(name) => shared.refs.get(name)?.id(),
        Target::Object(id) => Some(*id),
    }
}

/// Each of `others` cancels one equal line.
fn without(lines: &[LogLine], others: &[LogLine]) -> Vec<LogLine> {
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

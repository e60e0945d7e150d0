//! Takes the box's refs to the host.

use std::collections::{BTreeSet, HashSet};
use std::io;

use super::logs::without;
use super::place::{Place, is_within};
use super::state::Mirror;
use crate::git::errors::{conflict, is_conflict, is_refusal, refused};
use crate::git::id::Id;
use crate::git::refs::{Advance, LARGEST, Snapshot, Target, packed_target, parse_packed};
use crate::git::repository::Repository;
use crate::git::table::{STASH, is_per_worktree, is_root_ref, may_cross};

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

    pub(super) fn dir_of<'a>(place: &'a Place, name: &str) -> &'a str {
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

//! Takes one changed file of the copy to the host.

use std::io;

use super::place::Place;
use super::state::Mirror;
use crate::git::errors::refused;
use crate::git::id::Id;
use crate::git::lock::Lock;
use crate::git::objects::Gaps;
use crate::git::repository::{LARGEST_SHALLOW, parse_shallow};
use crate::git::syntax::Syntax;
use crate::git::table::Class;
use crate::policy::protect::layout::LARGEST_CONFIG;

const LARGEST_STATE: u64 = 64 << 20;

impl Mirror {
    /// The file may be gone from the copy.
    pub(super) fn push(&mut self, place: &Place) -> io::Result<()> {
        let push = match place.class {
            Class::Ref => Self::push_ref,
            Class::PackedRefs => Self::push_packed_refs,
            Class::Log => Self::push_log_file,
            Class::TableList => Self::push_table_list,
            Class::Index => Self::push_index,
            Class::Shallow => Self::import,
            Class::Sparse => Self::push_patterns,
            Class::Config => Self::push_settings,
            Class::WorktreePath => Self::push_worktree_path,
            Class::State(_) => Self::push_state,
            Class::Object | Class::LargeFile | Class::Table | Class::HostView => return Ok(()),
            Class::Fixed | Class::Local | Class::Own => return Ok(()),
        };
        if self.is_read_only(&place.path) {
            return Err(refused("the policy protects it"));
        }
        push(self, place)
    }

    /// Brings the box's objects to the host, which must precede whatever names them.
    pub(super) fn import(&mut self, place: &Place) -> io::Result<()> {
        let (repository, shallow) = (self.repository(place)?, place.shared("shallow"));
        let (objects, copy) = (place.shared("objects"), self.copy.sub(&place.common_dir)?);
        let is_reshaped = self.is_changed(&shallow);
        let own_shallow =
            if is_reshaped { self.read_copy(&shallow, LARGEST_SHALLOW).ok().flatten() } else { None };
        let own_shallow = parse_shallow(&own_shallow.unwrap_or_default(), repository.format.hash);
        let gaps = || {
            let shallow = repository.shallow()?.union(&own_shallow).copied().collect();
            Ok(Gaps { shallow, is_partial: repository.format.is_partial })
        };
        let importer = self.importers.entry(place.common_dir.clone()).or_default();
        copy.open_up("objects".as_ref());
        if let Ok(from) = copy.sub("objects") {
            importer.import(&from, &repository.objects, gaps)?;
        }
        importer.import_large_files(&copy, &repository.dir)?;
        for (path, error) in std::mem::take(&mut importer.rejected) {
            let dir = if path.starts_with("lfs") { &place.common_dir } else { &objects };
            self.warn_refused(&super::place::join(dir, &path.to_string_lossy()), &error);
        }
        if is_reshaped {
            self.push_shallow(place, own_shallow)?;
        }
        Ok(())
    }

    /// A commit is listed only while the host lacks one of its parents, so no history is ever cut off.
    fn push_shallow(&mut self, place: &Place, own: std::collections::HashSet<Id>) -> io::Result<()> {
        let (repository, path) = (self.repository(place)?, place.shared("shallow"));
        let lock = Lock::take(&repository.dir, "shallow")?;
        let base = parse_shallow(self.base_content(&path).unwrap_or_default(), repository.format.hash);
        let objects = &repository.objects;
        let lacks_parent =
            |id: &Id| objects.commit(*id).is_some_and(|it| !it.parents.iter().all(|it| objects.has(*it)));
        let before = repository.shallow()?;
        let mut after = before.clone();
        after.retain(|id| own.contains(id) || !base.contains(id) || lacks_parent(id));
        after.extend(own.difference(&before).filter(|id| lacks_parent(id)));
        if after != before {
            let mut lines: Vec<_> = after.iter().map(|id| format!("{id}\n")).collect();
            lines.sort();
            if lines.is_empty() {
                repository.dir.remove("shallow")
            } else {
                lock.commit(lines.concat().as_bytes())
            }?;
        }
        let content = own.iter().map(|id| format!("{id}\n")).collect::<String>();
        self.settle(&path, Some(content.into())).is_stale = true;
        Ok(())
    }

    /// What doesn't pass goes on working in the box.
    fn push_state(&mut self, place: &Place) -> io::Result<()> {
        let Class::State(syntax) = place.class else { return Ok(()) };
        let path = place.path.as_str();
        if !self.is_boxs(place) {
            // Any command may leave these, and nothing depends on them.
            let is_note = syntax == Syntax::Fetched || place.name.ends_with("_EDITMSG");
            return if is_note { Ok(()) } else { self.ensure_boxs(place) };
        }
        let repository = self.repository(place)?;
        let text = self.read_copy(path, LARGEST_STATE)?;
        if place.name.to_ascii_lowercase().ends_with("autostash") {
            let old = self.host.read(path, LARGEST_CONFIG)?.unwrap_or_default();
            if let Some(id) =
                repository.format.hash.parse(old.trim_ascii()).filter(|_| text.as_ref() != Some(&old))
            {
                self.pin_stash(place, id)?;
            }
        }
        self.told.withheld.remove(path);
        let Some(text) = text else {
            self.host.remove_if_present(path)?;
            self.settle(path, None);
            return Ok(());
        };
        if matches!(syntax, Syntax::Ids | Syntax::Fetched | Syntax::Branch) && !text.is_empty() {
            self.import(place)?;
        }
        let passed = syntax.check(&text, repository.format.hash, |id| repository.objects.has(id));
        if passed.as_ref() != Some(&text) {
            self.told.withheld.insert(path.into());
        }
        if let Some(passed) = passed {
            Lock::take(&self.host, path)?.commit(&passed)?;
        }
        self.settle(path, None);
        Ok(())
    }

    /// Called once the box has removed the directory of a rebase, a cherry-pick or an `am`.
    pub(super) fn end_operation(&mut self, place: &Place) -> io::Result<()> {
        if self.host.has_dir(&place.path) && self.is_boxs(place) && !self.is_read_only(&place.path) {
            let autostash = self.locate(&super::place::join(&place.path, "autostash"));
            self.push(&autostash)?;
            self.host.remove_tree(&place.path)?;
            self.base.files.retain(|path, _| !super::place::is_within(path, &place.path));
        }
        Ok(())
    }
}

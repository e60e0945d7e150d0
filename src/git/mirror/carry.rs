//! Pushes all that the box changed, in git's own order: objects, then refs, then the index. Stopping at
//! any point leaves a whole repository, and repeating it finishes the rest.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use rustix::fs::FileType;

use super::place::{Place, is_within, parent};
use super::pull::{ALTERNATES, LONGEST_PATH};
use super::state::{Mirror, Report, list};
use crate::fuse::names::path_to_text;
use crate::git::errors::{is_conflict, is_refusal};
use crate::git::pins::DROPPED;
use crate::git::refs::Target;
use crate::git::repository::Format;
use crate::git::table::{Class, OPERATIONS, may_cross};
use crate::policy::protect::served::{HOST_LARGE_FILES, HOST_OBJECTS};

impl Mirror {
    /// All below a directory of the copy but the objects, parents first.
    pub(super) fn walk_copy(&mut self, top: &str) -> io::Result<Vec<(String, FileType)>> {
        let enter = |dir: &Path| {
            self.copy.open_up(dir);
            let is_store = ["objects", HOST_OBJECTS, HOST_LARGE_FILES].iter().any(|name| dir.ends_with(name))
                && dir.parent().is_some_and(|repository| self.host.has(repository.join("config")));
            !is_store && dir.as_os_str().len() < LONGEST_PATH
        };
        self.copy.open_up(top.as_ref());
        let found = self.copy.walk(top, enter)?.into_iter();
        let mut found: Vec<_> = found.map(|(path, kind)| (path_to_text(path), kind)).collect();
        found.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(found)
    }

    /// Nothing in the box may be alive.
    pub fn carry(&mut self) -> io::Result<()> {
        if self.is_live() {
            for (path, _) in self.walk_copy("")?.into_iter().filter(|(_, kind)| kind.is_file()) {
                let is_stale = self.base.files.get(&path).is_some_and(|known| known.is_stale);
                let place = self.locate(&path);
                // What is left was written through a mapping, or by a process that was killed.
                let is_whole = matches!(place.class, Class::Log | Class::State(_));
                if is_whole && !is_stale && self.is_changed(&path) {
                    self.push_or_warn(&place)?;
                }
                if path == place.shared("config") {
                    self.import(&place)?;
                }
            }
        } else {
            for git_dir in self.base.refs.keys().cloned().collect::<Vec<_>>() {
                self.carry_git_dir(&git_dir, false)?;
            }
        }
        self.adopt_all()?;
        let uncovered = self.uncover_changes();
        self.tolerate("index", uncovered)?;
        self.told.withheld.retain(|path| self.copy.has(path));
        self.drop_needless_pins()
    }

    pub fn adopt_all(&mut self) -> io::Result<()> {
        let mut dirs: Vec<_> =
            self.walk_copy("")?.into_iter().filter(|(path, _)| path.ends_with("/HEAD")).collect();
        dirs.sort_by_key(|(path, _)| path.matches('/').count());
        for (head, _) in dirs {
            // One that an earlier run left as it is now was looked at then.
            if self.is_changed(&head) {
                let adopted = self.adopt(parent(&head));
                self.tolerate(&head, adopted)?;
            }
        }
        Ok(())
    }

    /// Passes on only the errors that a later attempt may not meet.
    fn tolerate(&mut self, path: &str, result: io::Result<()>) -> io::Result<()> {
        match result {
            Err(error) if is_refusal(&error) || is_conflict(&error) => self.warn_refused(path, &error),
            other => other?,
        }
        Ok(())
    }

    fn push_or_warn(&mut self, place: &Place) -> io::Result<()> {
        let pushed = self.push(place);
        self.tolerate(&place.path, pushed)
    }

    /// Whether the copy still is the repository that the box was given.
    pub(super) fn is_intact(&mut self, place: &Place) -> io::Result<bool> {
        let host = self.repository(place)?.format;
        let own = self.copy_settings(&place.shared("config")).map(|settings| Format::of(&settings));
        Ok(own.is_ok_and(|own| (own.hash, own.is_reftable) == (host.hash, host.is_reftable))
            && self.copy.has(place.shared(ALTERNATES))
            && self.copy.has_dir(place.shared("refs"))
            && self.copy.has(place.sibling("HEAD")))
    }

    pub(super) fn carry_git_dir(&mut self, git_dir: &str, is_new: bool) -> io::Result<()> {
        let top = self.locate(git_dir);
        if top.git_dir != git_dir {
            self.warn(format!("{} is gone, so the box's changes to it didn't reach you", self.show(git_dir)));
            return Ok(());
        }
        if !self.copy.has_dir(git_dir) {
            return if top.is_linked_worktree() { self.remove_worktree(&top) } else { Ok(()) };
        }
        let mut paths: BTreeSet<_> = self.walk_copy(git_dir)?.into_iter().map(|(path, _)| path).collect();
        paths.extend(self.base.files.keys().filter(|path| is_within(path, git_dir)).cloned());
        let mut places: Vec<_> = paths.iter().map(|path| self.locate(path)).collect();
        places.retain(|place| place.git_dir == git_dir);
        self.import(&top)?;
        if !self.is_intact(&top)? {
            return self.keep_branches(&top);
        }
        let changed = |mirror: &Self, wanted: fn(Class) -> bool| {
            let is_due = |place: &&Place| wanted(place.class) && mirror.is_changed(&place.path);
            places.iter().filter(is_due).filter(|place| !mirror.copy.has_dir(&place.path)).collect::<Vec<_>>()
        };
        for place in changed(self, |class| matches!(class, Class::Config | Class::WorktreePath)) {
            self.push_or_warn(place)?;
        }
        let fits = match self.push_all_refs(&top) {
            Ok(fits) => fits,
            Err(error) => return self.tolerate(git_dir, Err(error)),
        };
        for place in changed(self, |class| matches!(class, Class::Sparse | Class::Index | Class::State(_))) {
            let is_hosts =
                self.base.files.get(&place.path).and_then(|it| it.source) != self.host.stamp(&place.path);
            if !fits && place.class == Class::Index {
                self.warn(format!(
                    "{} stays as it is, since HEAD is not where the box left it",
                    self.show(&place.path)
                ));
            } else if fits && (place.class == Class::Index || !is_hosts) {
                self.push_or_warn(place)?;
            }
        }
        for place in places.iter().filter(|place| fits && OPERATIONS.contains(&place.name.as_str())) {
            let has_files = || {
                self.host.list(&place.path).is_ok_and(|files| {
                    files.iter().any(|(name, _)| name == "head-name" || name == "todo" || name == "next")
                })
            };
            if !self.copy.has(&place.path) && !has_files() {
                self.end_operation(place)?;
            }
        }
        if is_new && self.is_live() {
            let is_refs =
                |class| matches!(class, Class::Ref | Class::PackedRefs | Class::Log | Class::TableList);
            places.iter().filter(|place| is_refs(place.class)).for_each(|place| self.mark_stale(&place.path));
        }
        Ok(())
    }

    /// For a copy that the box wrecked, or made anew: nothing of the host's changes.
    fn keep_branches(&mut self, top: &Place) -> io::Result<()> {
        if !top.is_linked_worktree() {
            self.warn(format!(
                "{}: the box removed or replaced its copy. Yours is as it was",
                self.show(&top.git_dir)
            ));
        }
        for (name, target) in self.copy_refs(top).unwrap_or_default().refs {
            let is_new =
                self.base.refs.get(&top.git_dir).and_then(|base| base.refs.get(&name)) != Some(&target);
            // A reftable can hold any name.
            let is_branch = name.starts_with("refs/heads/") && may_cross(&name);
            if let (Target::Object(id), true) = (target, is_new && is_branch) {
                self.keep(top, &name, id, None, "is of that copy")?;
            }
        }
        Ok(())
    }

    pub fn report(&mut self) -> Report {
        let told = std::mem::take(&mut self.told);
        let mut report = Report { warnings: told.warnings.into_iter().collect(), summary: Vec::new() };
        for path in told.withheld.iter().filter(|path| !path.ends_with(".backup") && !path.ends_with("/done"))
        {
            report.warnings.push(format!(
                "{} has commands or options that your git would obey, and they stay in the box",
                self.show(path)
            ));
        }
        let held =
            self.memory.held.iter().filter(|it| told.held.contains(&(it.git_dir.clone(), it.path.clone())));
        let held: Vec<_> = held.map(|it| self.show_on_host(&it.work_tree.join(it.relative_path()))).collect();
        if !held.is_empty() {
            report.warnings.push(format!(
                "{}: protected, so your index keeps your version, though the box staged or checked out another. \
                 Until you take it, a commit of yours undoes that: see `git diff --cached`, then `agentbox apply` \
                 or `git checkout HEAD -- PATH`",
                list(held)
            ));
        }
        if !told.pins.is_empty() {
            let names: BTreeSet<_> =
                told.pins.iter().map(|(.., of)| of.trim_start_matches("refs/")).collect();
            report.summary.push(format!(
                "git: the box rewound or deleted {}; the old tips are in `git for-each-ref {}`",
                list(names),
                DROPPED.trim_end_matches('/')
            ));
        }
        if !told.own.is_empty() {
            report
                .summary
                .push(format!("git: only boxes in this project have these changes: {}", list(told.own)));
        }
        report
    }
}

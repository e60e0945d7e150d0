//! Works out what an undo will do, and what it must leave.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::content::Content;
use super::git::{self, Tracker};
use super::guarded::Guarded;
use super::index;
use super::node::{Change, Node, RawPath, Subject, Unsaved, same};
use super::restore::DRAFT_NAME;
use super::scan::link_or_fifo;
use super::store::Store;
use super::timeline::Timeline;
use crate::text::printable_path;
use crate::workspace::files::{FileKind, Opener, Time};

/// Why something stays as it is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Left {
    ChangedSince,
    /// It belongs with something that changed.
    WithConflict,
    NeverSaved(Unsaved),
    TooLargeToKeep,
    MadeByTheBox,
    HoldsOtherFiles,
    CheckedOutElsewhere,
    ContentIsGone,
    RepositoryIsUnreadable,
}

impl Left {
    /// Whether the undo has failed for it.
    pub fn is_failure(self) -> bool {
        matches!(
            self,
            Self::ChangedSince | Self::WithConflict | Self::ContentIsGone | Self::RepositoryIsUnreadable
        )
    }
}

/// All that one subject has been.
#[derive(Default)]
struct History<'a> {
    /// Each change, with the position of its record.
    changes: Vec<(usize, &'a Change)>,
}

pub struct Plan {
    /// From the present state to the wanted one, in order.
    pub actions: Vec<Change>,
    pub left: BTreeMap<Subject, Left>,
}

/// Back to just before the record at `from`. `paths` are from the workspace; none means everything.
pub fn plan(timeline: &Timeline, store: &Store, from: usize, paths: &[PathBuf], now: Time) -> Result<Plan> {
    let blobs = git::Blobs::open(&timeline.header.repositories);
    let mut planner = Planner::new(timeline, store, &blobs);
    planner.choose(from, paths, now)?;
    // Each may find a reason to leave what the other depends on.
    planner.keep_the_tree_whole();
    planner.keep_repositories_whole();
    planner.keep_the_tree_whole();
    planner.note_closed_directories();
    Ok(Plan { actions: planner.actions.into_values().collect(), left: planner.left })
}

struct Planner<'a> {
    timeline: &'a Timeline,
    store: &'a Store,
    blobs: &'a git::Blobs,
    opener: Opener,
    guarded: Guarded<'a>,
    actions: BTreeMap<Subject, Change>,
    left: BTreeMap<Subject, Left>,
}

impl<'a> Planner<'a> {
    fn new(timeline: &'a Timeline, store: &'a Store, blobs: &'a git::Blobs) -> Self {
        Self {
            timeline,
            store,
            blobs,
            opener: Opener::default(),
            guarded: Guarded::of(timeline, store, blobs),
            actions: BTreeMap::new(),
            left: BTreeMap::new(),
        }
    }

    fn choose(&mut self, from: usize, paths: &[PathBuf], now: Time) -> Result<()> {
        let header = &self.timeline.header;
        let mut histories: BTreeMap<&Subject, History<'_>> = BTreeMap::new();
        for (position, record) in self.timeline.records.iter().enumerate() {
            for change in &record.changes {
                histories.entry(&change.subject).or_default().changes.push((position, change));
            }
        }
        for path in paths {
            let is_changed = histories.keys().any(|subject| header.path_of(subject).starts_with(path));
            ensure!(
                is_changed,
                "it changed nothing at {}: `agentbox diff --names` lists its changes",
                printable_path(path)
            );
        }
        let git_state = Tracker::new(&header.repositories).look(self.store, now, None);
        let elsewhere = git::branches_elsewhere(&header.repositories);
        for (subject, history) in &histories {
            let Some((_, first)) = history.changes.iter().find(|(position, _)| *position >= from) else {
                continue;
            };
            let (wanted, path) = (first.before.as_ref(), header.path_of(subject));
            let is_chosen = paths.is_empty() || paths.iter().any(|chosen| path.starts_with(chosen));
            let is_on_the_way =
                wanted.is_some_and(Node::is_dir) && paths.iter().any(|chosen| chosen.starts_with(&path));
            if !(is_chosen || is_on_the_way) {
                continue;
            }
            let present = match (subject.path(), &git_state) {
                (Some(path), _) => self.look(path, history),
                (None, Ok(state)) => state.get(subject).cloned(),
                (None, Err(_)) => {
                    self.left.insert((*subject).clone(), Left::RepositoryIsUnreadable);
                    continue;
                }
            };
            if same(present.as_ref(), wanted) || (!is_chosen && present.as_ref().is_some_and(Node::is_dir)) {
                continue;
            }
            let action = Change { subject: (*subject).clone(), before: present, after: wanted.cloned() };
            match self.judge(&action, history) {
                Ok(false) => {}
                _ if elsewhere.contains(subject) => {
                    _ = self.left.insert(action.subject, Left::CheckedOutElsewhere)
                }
                Ok(true) => self.add(action, history)?,
                Err(why) => _ = self.left.insert(action.subject, why),
            }
        }
        Ok(())
    }

    fn add(&mut self, mut action: Change, history: &History<'_>) -> Result<()> {
        let first = history.changes.first().and_then(|(_, change)| change.before.as_ref());
        let is_the_users =
            action.after.as_ref().is_none_or(|wanted| self.was_outside_the_run(wanted, history));
        if !self.blobs.can_provide(&action, self.store)? {
            self.left.insert(action.subject, Left::ContentIsGone);
        } else if is_the_users || index::make_safe(&self.timeline.header, self.store, first, &mut action)? {
            self.actions.insert(action.subject.clone(), action);
        } else {
            self.left.insert(action.subject, Left::MadeByTheBox);
        }
        Ok(())
    }

    /// The path's present state, in the form that the history has it in, if it does.
    fn look(&self, path: &Path, history: &History<'_>) -> Option<Node> {
        let header = &self.timeline.header;
        let place = self.opener.place(&header.workspace.join(path)).ok()?;
        let status = place.status()?;
        let last = history.changes.last().and_then(|(_, change)| change.after.as_ref());
        match status.kind {
            FileKind::Dir => Some(match last {
                Some(unsaved @ Node::UnsavedDir(_)) => unsaved.clone(),
                _ => Node::Dir { mode: status.mode },
            }),
            FileKind::File => {
                let file =
                    place.open().ok().filter(|_| status.size <= header.limits.run.max(header.limits.file));
                let content = file.and_then(|file| Content::of_file(header.hash, &file, status.size).ok());
                Some(content.map_or(Node::unsaved_file(Unsaved::Large, &status), |content| Node::File {
                    mode: status.mode,
                    content,
                }))
            }
            _ => link_or_fifo(&place, &status).or(Some(Node::unsaved_file(Unsaved::Unreadable, &status))),
        }
    }

    /// `Ok(false)` where there is nothing to do, and nothing to say.
    fn judge(&self, action: &Change, history: &History<'_>) -> Result<bool, Left> {
        let (present, wanted) = (action.before.as_ref(), action.after.as_ref());
        let last = history.changes.last().and_then(|(_, change)| change.after.as_ref());
        if git::follows_a_remote(action) {
            return Ok(false);
        }
        if present.is_some_and(Node::is_dir) && wanted.is_some_and(Node::is_dir) {
            return Ok(action.sides().all(|node| node.unsaved().is_none()));
        }
        if let Some(why) = wanted.and_then(Node::unsaved) {
            let is_as_wanted = wanted.is_some_and(|wanted| self.is_unsaved_version(&action.subject, wanted));
            return if is_as_wanted { Ok(false) } else { Err(Left::NeverSaved(why)) };
        }
        if !self.is_of_the_run(action, history) {
            // What the run put back as it found it is no business of an undo's.
            return if same(last, wanted) { Ok(false) } else { Err(Left::ChangedSince) };
        }
        match present {
            Some(Node::UnsavedDir(why)) => return Err(Left::NeverSaved(*why)),
            Some(Node::UnsavedFile { .. }) => return Err(Left::TooLargeToKeep),
            _ => {}
        }
        let (Some(path), Some(wanted)) = (action.subject.path(), wanted) else { return Ok(true) };
        if !self.was_outside_the_run(wanted, history) && self.guarded.has(path, wanted) {
            Err(Left::MadeByTheBox)
        } else {
            Ok(true)
        }
    }

    /// Whether the present state is one that the run or an undo left, so that replacing it loses nothing.
    fn is_of_the_run(&self, action: &Change, history: &History<'_>) -> bool {
        let mut states = history
            .changes
            .iter()
            .flat_map(|(_, change)| [&change.before, &change.after])
            .map(Option::as_ref);
        match (&action.subject, &action.before) {
            (Subject::Path(_), None) => true,
            (_, Some(Node::Dir { .. })) => states.any(|state| state.is_some_and(Node::is_dir)),
            (subject, present) => states.any(|state| {
                same(state, present.as_ref())
                    || state.is_some_and(|state| self.is_unsaved_version(subject, state))
            }),
        }
    }

    fn is_unsaved_version(&self, subject: &Subject, state: &Node) -> bool {
        let (Some(path), Node::UnsavedFile { why, .. }) = (subject.path(), state) else { return false };
        let status = self.opener.status(&self.timeline.header.workspace.join(path));
        status.is_some_and(|status| Node::unsaved_file(*why, &status) == *state)
    }

    /// Whether it was so before the run, or after its sweep.
    fn was_outside_the_run(&self, state: &Node, history: &History<'_>) -> bool {
        let exit = self.timeline.exit().unwrap_or(usize::MAX);
        let at_start = history.changes.first().map(|(_, change)| change);
        let later = history.changes.iter().filter(|(position, _)| *position > exit).map(|(_, change)| change);
        at_start.into_iter().chain(later).any(|change| change.before.as_ref() == Some(state))
    }

    /// A repository's state goes back whole or not at all.
    fn keep_repositories_whole(&mut self) {
        let repository_of = |subject: &Subject| match subject {
            Subject::Git(number, _) => Some((*number, PathBuf::new())),
            Subject::Path(path) => self.guarded.git_dir_around(path).map(|dir| (usize::MAX, dir.to_owned())),
        };
        let left = self.left.iter().filter(|(_, why)| **why != Left::CheckedOutElsewhere);
        let mut held = HashMap::<_, Left>::new();
        for (repository, why) in left.filter_map(|(subject, why)| Some((repository_of(subject)?, *why))) {
            // The last reason for a repository counts, and a failure before any other.
            if why.is_failure() || held.get(&repository).is_none_or(|earlier| !earlier.is_failure()) {
                held.insert(repository, why);
            }
        }
        for (subject, _) in self
            .actions
            .extract_if(.., |subject, _| repository_of(subject).is_some_and(|it| held.contains_key(&it)))
        {
            let why = repository_of(&subject).map(|it| held[&it]).filter(|why| !why.is_failure());
            self.left.insert(subject, why.unwrap_or(Left::WithConflict));
        }
    }

    /// Their owner must be let in to work in them. With their modes on record, an undo that is killed
    /// meanwhile can't lose those.
    fn note_closed_directories(&mut self) {
        // Dropping it gives them their modes back.
        self.opener = Opener::default();
        let paths = self.actions.keys().filter_map(Subject::path);
        let dirs: BTreeSet<_> = paths
            .flat_map(|path| path.ancestors().skip(1))
            .filter(|dir| *dir != "")
            .map(Path::to_owned)
            .collect();
        for dir in dirs {
            let status = self.opener.status(&self.timeline.header.workspace.join(&dir));
            if let Some(status) = status.filter(|status| status.is_dir() && status.mode & 0o700 != 0o700) {
                let (subject, node) = (Subject::Path(RawPath(dir)), Some(Node::Dir { mode: status.mode }));
                self.actions.entry(subject.clone()).or_insert(Change {
                    subject,
                    before: node.clone(),
                    after: node,
                });
            }
        }
    }

    /// A directory goes only with all that it holds, and nothing is made without its directory.
    fn keep_the_tree_whole(&mut self) {
        let workspace = &self.timeline.header.workspace;
        let at = |path: &Path| Subject::Path(RawPath(path.to_owned()));
        let paths: Vec<_> = self.actions.keys().filter_map(Subject::path).map(Path::to_owned).collect();
        for path in paths.iter().rev() {
            let Change { before, after, .. } = &self.actions[&at(path)];
            if !before.as_ref().is_some_and(Node::is_dir) || after.as_ref().is_some_and(Node::is_dir) {
                continue;
            }
            let why = if after.is_some() { Left::WithConflict } else { Left::HoldsOtherFiles };
            let goes = |name: &OsString| {
                name == DRAFT_NAME
                    || self.actions.get(&at(&path.join(name))).is_some_and(|it| it.after.is_none())
            };
            let staying: Vec<_> =
                self.opener.names(&workspace.join(path)).into_iter().filter(|name| !goes(name)).collect();
            if !staying.is_empty() {
                // Such as a branch that the user has added to a repository which the run made.
                let is_users = |name: &OsString| !self.left.contains_key(&at(&path.join(name)));
                let is_in_use = self.guarded.git_dir_around(path).is_some() && staying.iter().any(is_users);
                let why = if is_in_use { Left::ChangedSince } else { why };
                self.actions.remove(&at(path));
                self.left.insert(at(path), why);
            }
        }
        for (path, parent) in paths.iter().filter_map(|path| Some((path, path.parent()?))) {
            let has_parent = match self.actions.get(&at(parent)) {
                Some(action) => action.after.as_ref().is_some_and(Node::is_dir),
                None => self.opener.status(&workspace.join(parent)).is_some_and(|status| status.is_dir()),
            };
            if !has_parent && self.actions.get(&at(path)).is_some_and(|action| action.after.is_some()) {
                self.actions.remove(&at(path));
                self.left.insert(at(path), self.left.get(&at(parent)).copied().unwrap_or(Left::WithConflict));
            }
        }
    }
}

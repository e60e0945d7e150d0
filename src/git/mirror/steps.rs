//! Carries a deferred copy over between two steps, so that a checkpoint has git's state too.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use super::place::Place;
use super::state::{Known, Mirror};
use crate::fuse::Stamp;
use crate::git::refs::Snapshot;
use crate::git::table::OPERATIONS;

/// The copy's files, without the objects.
pub type Stamps = BTreeMap<String, Stamp>;

impl Mirror {
    /// Does nothing if the copy still has the `last` stamps. Returns whether the base has moved on.
    ///
    /// The box is alive, so a repository that is not whole may be in the making, and waits for the end.
    pub fn carry_step(&mut self, last: &mut Stamps) -> io::Result<bool> {
        let before = self.stamps()?;
        if before == *last {
            return Ok(false);
        }
        let mut whole = Vec::new();
        for git_dir in self.base.refs.keys().cloned().collect::<Vec<_>>() {
            let top = self.locate(&git_dir);
            if self.is_intact(&top)? {
                whole.extend(self.copy_refs(&top).ok().map(|refs| (top, refs)));
            }
        }
        let carried = whole.iter().try_for_each(|(top, _)| self.carry_git_dir(&top.git_dir, false));
        // A file that changed after it was read must not count as taken.
        for (path, known) in self.base.files.iter_mut().filter(|(_, known)| !known.is_dir) {
            let (then, now) = (before.get(path).copied(), self.copy.stamp(path));
            if then != now && known.copy == now {
                known.copy = then;
            }
        }
        for (top, earlier) in &whole {
            self.note_operations(top);
            self.note_agreed_refs(top, earlier)?;
            if let Ok(later) = self.copy_refs(top) {
                self.note_agreed_refs(top, &later)?;
            }
        }
        carried?;
        *last = before;
        Ok(!whole.is_empty())
    }

    /// Only a directory that the base knows is missed once the box removes it.
    fn note_operations(&mut self, top: &Place) {
        for path in OPERATIONS.map(|name| top.sibling(name)) {
            if self.host.has_dir(&path) && self.copy.has_dir(&path) {
                self.base.files.entry(path).or_insert(Known { is_dir: true, ..Known::default() });
            }
        }
    }

    /// A ref that moved on both sides keeps its base, and so stays in conflict.
    fn note_agreed_refs(&mut self, top: &Place, own: &Snapshot) -> io::Result<()> {
        let mut base = self.base.refs.get(&top.git_dir).cloned().unwrap_or_default();
        let differs = |name: &&String| {
            base.refs.get(*name) != own.refs.get(*name) || base.logs.get(*name) != own.logs.get(*name)
        };
        let names: BTreeSet<_> = base.refs.keys().chain(own.refs.keys()).filter(differs).cloned().collect();
        for name in names {
            if self.host_ref(top, &name)?.as_ref() == own.refs.get(&name) {
                base.refs.remove(&name);
                base.logs.remove(&name);
                base.refs.extend(own.refs.get(&name).map(|target| (name.clone(), target.clone())));
                base.logs.extend(own.logs.get(&name).map(|lines| (name, lines.clone())));
            }
        }
        self.base.refs.insert(top.git_dir.clone(), base);
        Ok(())
    }

    fn stamps(&mut self) -> io::Result<Stamps> {
        let files = self.walk_copy("")?.into_iter().filter(|(_, kind)| !kind.is_dir());
        Ok(files.filter_map(|(path, _)| self.copy.stamp(&path).map(|stamp| (path, stamp))).collect())
    }
}

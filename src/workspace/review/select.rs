//! Groups the changes into the items that a user says yes or no to.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::store::{PendingChange, Review, store};
use crate::git::index::Index;
use crate::workspace::files::{FileKind, Opener};
use crate::workspace::git::read;
use crate::workspace::report::ChangeKind;

/// A file, an empty directory, a directory's mode, or everything in one git directory.
pub struct Item {
    pub path: PathBuf,
    /// Printable, and from the workspace.
    pub name: String,
    pub(super) kind: ChangeKind,
    pub is_git_state: bool,
    /// Whether `apply` takes it only if it is named.
    pub is_protected: bool,
    /// Where it is in quarantine, if it is.
    pub(super) kept: Option<PathBuf>,
    /// Positions in the review's list.
    pub(super) changes: Vec<usize>,
}

impl Item {
    /// Whether it stands for the box's copies of git's directories, which are in no overlay.
    pub(super) fn is_git_copy(&self) -> bool {
        self.changes.is_empty()
    }

    /// Such as `modified src/main.rs`.
    pub fn headline(&self) -> String {
        let remark = match (self.is_protected, self.kept.is_some(), self.is_git_state) {
            (true, true, _) => " (in quarantine, and protected: applied only by name)",
            (true, ..) => " (protected: applied only by name)",
            (_, true, _) => " (in quarantine)",
            (.., true) => " (git's commits, branches and index)",
            _ => "",
        };
        format!("{} {}{remark}", self.kind.word(), self.name)
    }
}

impl Review {
    pub fn items(&self) -> Vec<Item> {
        let mut items = BTreeMap::new();
        for (position, change) in self.changes.iter().enumerate() {
            let is_protected = self.is_protected(change);
            let git_dir = self.git_state_of(&change.path).filter(|_| !is_protected);
            if git_dir.is_none() && self.is_implied(position) {
                continue;
            }
            let path = git_dir.unwrap_or(&change.path);
            let item = items.entry(path).or_insert_with(|| Item {
                path: path.to_owned(),
                name: self.show(path),
                kind: if path == &*change.path { change.kind() } else { ChangeKind::Modified },
                is_git_state: git_dir.is_some(),
                is_protected,
                kept: self.quarantined_entry(change).map(|_| self.content(change.layer, path)),
                changes: Vec::new(),
            });
            if path == &*change.path && !item.changes.is_empty() {
                item.kind = ChangeKind::Modified;
            }
            item.is_protected |= is_protected;
            item.changes.push(position);
        }
        let mut items: Vec<_> = items.into_values().collect();
        if !self.in_git.is_empty() {
            let start = &self.setting.start;
            let path =
                start.repository().map_or_else(|| start.workspace.join(".git"), |it| it.common_dir.0.clone());
            let (name, kind) = (self.show(&path), ChangeKind::Modified);
            items.insert(
                0,
                Item {
                    path,
                    name,
                    kind,
                    is_git_state: true,
                    is_protected: false,
                    kept: None,
                    changes: Vec::new(),
                },
            );
        }
        items
    }

    /// A directory that is made or removed along with the files in it is no item of its own.
    fn is_implied(&self, position: usize) -> bool {
        let change = &self.changes[position];
        let next = self.changes[position + 1..].iter().find(|next| next.path != change.path);
        change.is_dir()
            && change.kind() != ChangeKind::Modified
            && next.is_some_and(|next| next.path.starts_with(&*change.path))
    }

    /// The changes that make up these items, with what they need around them.
    pub(super) fn changes_for(&self, items: &[&Item]) -> BTreeSet<usize> {
        let mut chosen: BTreeSet<_> = items.iter().flat_map(|item| &item.changes).copied().collect();
        let paths: BTreeSet<_> = items.iter().map(|item| item.path.as_path()).collect();
        let parents: BTreeSet<_> = paths.iter().flat_map(|path| path.ancestors().skip(1)).collect();
        let additions =
            chosen.iter().map(|position| &self.changes[*position]).filter(|it| it.after.is_some());
        let needed: BTreeSet<_> = additions.flat_map(|change| change.path.ancestors().skip(1)).collect();
        for (position, change) in self.changes.iter().enumerate() {
            let is_wanted = match (change.kind(), change.is_dir()) {
                (ChangeKind::Added, true) | (ChangeKind::Deleted, false) => needed.contains(&*change.path),
                (ChangeKind::Deleted, true) => {
                    parents.contains(&*change.path) || paths.contains(&*change.path)
                }
                _ => false,
            };
            if is_wanted {
                chosen.insert(position);
            }
        }
        chosen
    }

    /// A link in place of a protected path's parent would supply that path.
    pub(super) fn is_protected(&self, change: &PendingChange) -> bool {
        let (start, path) = (&self.setting.start, &*change.path);
        let is_link = change.after.is_some_and(|after| after.kind == FileKind::Link);
        let bytes = path.as_os_str().as_encoded_bytes();
        let is_in =
            |dir: &Path| bytes.starts_with(dir.as_os_str().as_encoded_bytes()) && path.starts_with(dir);
        let reaches = |protected: &Path| is_in(protected) || (is_link && protected.starts_with(path));
        if self.quarantined_entry(change).is_some() {
            let is_offered = self.setting.is_held_only && start.offered.iter().any(|it| reaches(it));
            if !is_offered || path.iter().any(|name| name == ".git") {
                return true;
            }
        }
        let data = start.hold_except.iter().find(|dir| is_in(dir) && (change.is_dir() || path != &***dir));
        self.setting.protected.iter().any(|protected| {
            // `git sparse-checkout` makes this one, and its content is checked.
            let is_exempt = || protected.ends_with("config.worktree") && change.before.is_none();
            reaches(protected) && !is_exempt() && data.is_none_or(|dir| !dir.starts_with(&**protected))
        })
    }

    /// The git directory that a path lies in. Its files make sense only together.
    pub(super) fn git_state_of<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        let start = &self.setting.start;
        let inside =
            path.strip_prefix(&*start.workspace).ok().filter(|_| start.known(&start.workspace).is_none());
        let Some(inside) = inside else {
            return path.ancestors().find(|dir| start.repositories.iter().any(|it| *it.common_dir == **dir));
        };
        let depth = inside.iter().position(|name| name == ".git")?;
        path.ancestors().nth(inside.iter().count() - depth - 1)
    }

    pub(super) fn index_at_start(&self, opener: &Opener) -> Option<Index> {
        let hash = read::hash(opener, &self.setting.start.repository()?.common_dir);
        read::index(opener, &store(&self.run_dir).join("index"), hash)
    }

    pub(super) fn is_own_index(&self, path: &Path) -> bool {
        self.setting.start.repository().is_some_and(|repository| repository.git_dir.join("index") == path)
    }
}

//! An index entry can hide a file's change from `git status`, by its cached status or by a mark. Once the
//! box is dead, the entries that it wrote are compared with their files.

use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{OFlags, Stat};

use super::state::{Mirror, list};
use crate::fuse::{Dir, kind_of};
use crate::git::id::Hash;
use crate::git::index::{Entry, Index, LARGEST, rewrite};
use crate::git::lock::Lock;
use crate::git::table::Class;

/// A larger file is left for the user's git to read again.
const LARGEST_HASHED: i64 = 16 << 20;

impl Mirror {
    /// For a live run that was killed, and left no record of what it wrote. Any entry may be the box's, and
    /// any mark the user's.
    pub fn uncover_after_kill(&mut self) {
        for (path, _) in self.walk_copy("").unwrap_or_default() {
            let place = self.locate(&path);
            if place.class != Class::Index {
                continue;
            }
            let read = self.host.read(&path, LARGEST).ok().flatten();
            let Some(index) = read.and_then(|data| self.parse_index(&place, &data).ok()) else { continue };
            let tree = self.work_tree(&place).and_then(|tree| Dir::open(&tree).ok());
            let Some((tree, repository)) = tree.zip(self.repository(&place).ok()) else { continue };
            let is_sparse = self.is_sparse(&place);
            let hides = |entry: &&Entry| {
                let differs = |stat| !holds_staged(entry, &tree, &stat, repository.format.hash);
                let found = tree.status(entry.relative_path());
                found.map_or(entry.is_checked_out() || !is_sparse, differs)
            };
            let marked = index.entries.iter().filter(|entry| entry.is_marked() && !entry.is_gitlink());
            let hidden: Vec<_> = marked.filter(hides).map(|entry| &entry.path).collect();
            if !hidden.is_empty() {
                self.warn(format!(
                    "{}: changed, but git is told to overlook that. If not by you, undo it with \
                     `git update-index --no-skip-worktree PATH`, and again with `--no-assume-unchanged`",
                    list(hidden)
                ));
            }
            self.written.insert(path, index.entries.into_iter().map(|entry| (entry.path, false)).collect());
        }
        if let Err(error) = self.uncover_changes() {
            self.warn(format!("cannot check the index ({error}): `git read-tree HEAD` makes a new one"));
        }
    }

    /// Nothing in the box may be alive.
    pub(super) fn uncover_changes(&mut self) -> io::Result<()> {
        for (path, written) in std::mem::take(&mut self.written) {
            let place = self.locate(&path);
            let tree = self.work_tree(&place).and_then(|tree| Dir::open(&tree).ok());
            let Some((tree, dir)) = tree.zip(self.host.sub(&place.git_dir).ok()) else { continue };
            let (hash, is_sparse) = (self.repository(&place)?.format.hash, self.is_sparse(&place));
            // The user's git may hold the lock for as long as an editor is open, so look without it first.
            let mut lock = None;
            while let Some(data) = dir.read("index", LARGEST)? {
                let mut index = self.parse_index(&place, &data)?;
                let (mut is_changed, mut unmarked) = (!Index::is_sealed(&data, hash), Vec::new());
                for entry in index.entries.iter_mut().filter(|entry| entry.stage() == 0) {
                    let Some(&is_marked) = written.get(&entry.path) else { continue };
                    let is_left_out =
                        || is_sparse && !entry.is_checked_out() && !tree.has(entry.relative_path());
                    if is_marked && entry.is_marked() && !is_left_out() {
                        entry.unmark();
                        unmarked.push(entry.path.clone());
                    }
                    if entry.status != [0; 9] && !entry.is_gitlink() && !is_true(entry, &tree, hash) {
                        (entry.status, is_changed) = ([0; 9], true);
                    }
                }
                if !is_changed && unmarked.is_empty() {
                    break;
                }
                let Some(lock) = lock.take() else {
                    lock = Some(Lock::take(&dir, "index")?);
                    continue;
                };
                rewrite(&dir, lock, &index.encode(hash))?;
                if !unmarked.is_empty() {
                    self.warn(format!(
                        "{}: the box told git to overlook changes there, which is undone. If you want that, \
                         use `git update-index --skip-worktree PATH`",
                        list(unmarked)
                    ));
                }
                break;
            }
        }
        Ok(())
    }
}

/// Whether the file is as its cached status says, and holds the staged content.
fn is_true(entry: &Entry, tree: &Dir, hash: Hash) -> bool {
    let found = tree.status(entry.relative_path());
    found.is_some_and(|stat| entry.caches(&stat) && holds_staged(entry, tree, &stat, hash))
}

fn holds_staged(entry: &Entry, tree: &Dir, stat: &Stat, hash: Hash) -> bool {
    if stat.st_size > LARGEST_HASHED {
        return false;
    }
    let path = entry.relative_path();
    let mut content = Vec::with_capacity(stat.st_size as usize + 1);
    let read = if kind_of(stat).is_symlink() {
        tree.link_target(path).map(|target| content.extend(target.as_os_str().as_bytes()))
    } else {
        let file = tree.file(path, OFlags::RDONLY, 0);
        file.and_then(|file| file.take(stat.st_size as u64).read_to_end(&mut content)).map(drop)
    };
    read.is_ok() && hash.of_object("blob", &content) == entry.id
}

//! An index entry can hide a file's change from `git status`, by its cached status or by a mark. Once the
//! box is dead, the entries that it wrote are compared with their files.

use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;

use rustix::fs::OFlags;

use super::state::{Mirror, list};
use crate::fuse::{Dir, kind_of};
use crate::git::id::Hash;
use crate::git::index::{Entry, Index, LARGEST, rewrite};
use crate::git::lock::Lock;

/// A larger file is left for the user's git to read again.
const LARGEST_HASHED: i64 = 16 << 20;

impl Mirror {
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
    let path = entry.relative_path();
    let Some(stat) = tree.status(path).filter(|it| entry.caches(it) && it.st_size <= LARGEST_HASHED) else {
        return false;
    };
    let mut content = Vec::with_capacity(stat.st_size as usize + 1);
    let read = if kind_of(&stat).is_symlink() {
        tree.link_target(path).map(|target| content.extend(target.as_os_str().as_bytes()))
    } else {
        let file = tree.file(path, OFlags::RDONLY, 0);
        file.and_then(|file| file.take(stat.st_size as u64).read_to_end(&mut content)).map(drop)
    };
    read.is_ok() && hash.of_object("blob", &content) == entry.id
}

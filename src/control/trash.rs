//! Removes directory trees that the box wrote.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// A directory that trees are moved into, so that each vanishes from its place at once.
///
/// It is emptied by moving every subdirectory up to its top. So no depth is too great, and no path that
/// it uses passes through a name that the box chose. No live box may have a tree that is put here.
pub struct Trash {
    dir: PathBuf,
    next_name: u64,
}

impl Trash {
    /// For trees on the file system of `parent`. Only one may be in use there at a time.
    pub fn within(parent: &Path) -> Self {
        Self { dir: parent.join(".trash"), next_name: 0 }
    }

    /// An absent path is no error.
    pub fn put(&mut self, path: &Path) -> io::Result<()> {
        match fs::symlink_metadata(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            Ok(status) if !status.is_dir() => return fs::remove_file(path),
            status => status?,
        };
        fs::create_dir_all(&self.dir)?;
        fs::set_permissions(path, Permissions::from_mode(0o700))?;
        loop {
            self.next_name += 1;
            let target = self.dir.join(self.next_name.to_string());
            if !target.try_exists()? {
                return fs::rename(path, target);
            }
        }
    }

    /// Also finishes what an interrupted call left.
    pub fn empty(&mut self) -> io::Result<()> {
        loop {
            let trees: Vec<_> = match fs::read_dir(&self.dir) {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
                entries => entries?.collect::<io::Result<_>>()?,
            };
            if trees.is_empty() {
                return fs::remove_dir(&self.dir);
            }
            for tree in trees {
                for entry in fs::read_dir(tree.path())? {
                    self.put(&entry?.path())?;
                }
                fs::remove_dir(tree.path())?;
            }
        }
    }
}

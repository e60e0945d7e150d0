//! A file on the host that git ignores until it is renamed, and prunes if it never is.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::fuse::{Dir, is_absent};
use crate::git::lock::share;

pub struct Draft<'a> {
    dir: &'a Dir,
    /// `None` once it is in place.
    path: Option<PathBuf>,
}

impl<'a> Draft<'a> {
    pub fn new(dir: &'a Dir, parent: &Path) -> io::Result<(Self, File)> {
        let mut random = [0; 6];
        rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())?;
        let path = parent.join(format!("tmp_obj_{}", hex::encode(random)));
        let file = match dir.create(&path, 0o444) {
            Err(error) if is_absent(&error) => dir.make_dirs(parent).and_then(|()| dir.create(&path, 0o444)),
            file => file,
        }?;
        let draft = Self { dir, path: Some(path) };
        if dir.status("").is_some_and(|stat| stat.st_mode & 0o2000 != 0) {
            share(dir, &file, 0o444)?;
        }
        Ok((draft, file))
    }

    pub fn replace(mut self, target: &Path) -> io::Result<()> {
        self.path.iter().try_for_each(|path| self.dir.rename(path, target))?;
        self.path = None;
        Ok(())
    }

    /// Leaves a file that is there as it is.
    pub fn install(mut self, target: impl AsRef<Path>) -> io::Result<()> {
        let Some(path) = &self.path else { return Ok(()) };
        match self.dir.rename_new(path, target) {
            Ok(()) => self.path = None,
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        if let Some(path) = &self.path {
            let _ = self.dir.remove(path);
        }
    }
}

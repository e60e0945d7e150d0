//! Git's lock files on the host. The box never holds one: agentbox takes it for the moment of a change.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{Mode, OFlags};

use crate::fuse::Dir;
use crate::fuse::names::to_path;
use crate::text::printable_path;

const PATIENCE: Duration = Duration::from_secs(3);
/// A mode bit that git never sets. With `flock`, it shows a lock that a killed agentbox left.
const OURS: u32 = 0o1000;

pub struct Lock<'a> {
    dir: &'a Dir,
    /// `None` once it is the file.
    lock: Option<PathBuf>,
    target: PathBuf,
    pub file: File,
}

fn lock_path(target: &Path) -> PathBuf {
    target.with_added_extension("lock")
}

/// Whether anyone holds a path's lock. Removes one that a killed agentbox left.
pub fn is_held(dir: &Dir, target: &Path) -> bool {
    let path = lock_path(target);
    let Some(stat) = dir.status(&path) else { return false };
    let is_abandoned = |file: File| {
        // Its owner may be between making it and locking it.
        std::thread::sleep(Duration::from_millis(100));
        file.try_lock().is_ok()
            && dir.status(&path).is_some_and(|now| now.st_ctime_nsec == stat.st_ctime_nsec)
    };
    let is_stale = stat.st_mode & OURS != 0 && dir.file(&path, OFlags::RDWR, 0).is_ok_and(is_abandoned);
    !is_stale || dir.remove(&path).is_err()
}

/// Removes all that a killed agentbox left in a git directory, which would stop the user's git.
pub fn remove_abandoned(git_dir: &Dir) {
    let is_store = |dir: &Path| dir.ends_with("objects") && git_dir.has(dir.with_file_name("HEAD"));
    let found = git_dir.walk("", |dir| !is_store(dir) && !git_dir.has(dir.join(".git"))).unwrap_or_default();
    for (path, _) in found.iter().filter(|(path, _)| path.extension().is_some_and(|it| it == "lock")) {
        is_held(git_dir, &path.with_extension(""));
    }
}

/// The mode of a new file: as shared as its directory, if git was told to share that.
pub fn share(dir: &Dir, file: &File, mode: u32) -> io::Result<()> {
    let shared = dir.status("").map(|stat| stat.st_mode).filter(|mode| mode & 0o2000 != 0);
    let mode =
        shared.map_or(mode & 0o777, |dir_mode| dir_mode & if mode & 0o200 == 0 { 0o444 } else { 0o666 });
    Ok(rustix::fs::fchmod(file, Mode::from_raw_mode(mode))?)
}

impl<'a> Lock<'a> {
    pub fn take(dir: &'a Dir, target: impl AsRef<Path>) -> io::Result<Self> {
        let (target, deadline) = (target.as_ref(), Instant::now() + PATIENCE);
        let path = lock_path(target);
        loop {
            match dir.create(&path, 0o666 | OURS) {
                Ok(file) => {
                    let _ = file.try_lock();
                    return Ok(Self { dir, lock: Some(path), target: target.to_owned(), file });
                }
                // Git removes the directories that it finds empty.
                Err(error) if error.kind() == ErrorKind::NotFound && Instant::now() < deadline => {
                    dir.make_parents(&path)?;
                }
                Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
                Err(_) if Instant::now() > deadline => {
                    let path = printable_path(&to_path(&path));
                    let advice = format!("another git holds {path}: wait for it, or remove that file");
                    return Err(io::Error::new(ErrorKind::WouldBlock, advice));
                }
                Err(_) if is_held(dir, target) => std::thread::sleep(Duration::from_millis(2)),
                Err(_) => {}
            }
        }
    }

    /// Replaces the locked file.
    pub fn commit(self, content: &[u8]) -> io::Result<()> {
        (&self.file).write_all(content)?;
        self.commit_written()
    }

    pub fn commit_written(mut self) -> io::Result<()> {
        // A config may be for its owner's eyes alone.
        let kept = self.dir.status(&self.target).filter(|stat| crate::fuse::kind_of(stat).is_file());
        let mode = kept.map_or_else(|| rustix::fs::fstat(&self.file), Ok)?.st_mode;
        if kept.is_some() {
            rustix::fs::fchmod(&self.file, Mode::from_raw_mode(mode & 0o777 | OURS))?;
        }
        self.dir.rename(lock_path(&self.target), &self.target)?;
        self.lock = None;
        match kept {
            Some(_) => Ok(rustix::fs::fchmod(&self.file, Mode::from_raw_mode(mode & 0o777))?),
            None => share(self.dir, &self.file, mode),
        }
    }
}

impl Drop for Lock<'_> {
    fn drop(&mut self) {
        if let Some(path) = &self.lock {
            let _ = self.dir.remove(path);
        }
    }
}

//! Finds what changed in a tree since a time, on several threads if the tree is large.

use std::ffi::{CString, OsStr, OsString};
use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;

use rustix::fs::{FileType, RawDir};

use super::opener::Opener;
use super::status::{FileStatus, Time};

/// Twice what any program can name in one system call.
pub const LONGEST_PATH: usize = 8192;
/// The entries of one job, and how many one thread examines before others join it.
const BATCH: usize = 1024;
const MAX_THREADS: usize = 8;

#[derive(Default)]
pub struct Walk {
    /// Everything but directories that changed.
    pub files: Vec<(PathBuf, FileStatus)>,
    pub dirs: Vec<ChangedDir>,
    /// Whatever is named `.git`, changed or not. The walk enters none of them.
    pub dot_gits: Vec<PathBuf>,
    /// Directories of other names that git would take for its own, changed or not.
    pub bare_repositories: Vec<PathBuf>,
    /// Directories that are too deep, or that changed and can't be read.
    pub unexamined: Vec<PathBuf>,
    entries: usize,
}

pub struct ChangedDir {
    pub path: PathBuf,
    pub status: FileStatus,
    /// Sorted.
    pub names: Vec<OsString>,
}

enum WalkTask {
    List(PathBuf),
    Examine(Arc<(PathBuf, OwnedFd)>, Vec<CString>),
}

struct Walker<'a> {
    opener: &'a Opener,
    since: Time,
    skipped: &'a [PathBuf],
    /// The jobs that wait, and the number under way.
    queue: Mutex<(Vec<WalkTask>, usize)>,
    progress: Condvar,
}

pub fn walk(opener: &Opener, root: &Path, since: Time, skipped: &[PathBuf]) -> Walk {
    let queue = Mutex::new((vec![WalkTask::List(root.to_owned())], 0));
    let walker = Walker { opener, since, skipped, queue, progress: Condvar::new() };
    let mut found = walker.work(BATCH);
    if found.entries >= BATCH {
        let threads = thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        thread::scope(|scope| {
            let spawn = |_| thread::Builder::new().spawn_scoped(scope, || walker.work(usize::MAX)).ok();
            let helpers: Vec<_> = (1..threads).filter_map(spawn).collect();
            found.absorb(walker.work(usize::MAX));
            for helper in helpers {
                found.absorb(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            }
        });
    }
    found
}

impl Walk {
    fn absorb(&mut self, other: Self) {
        self.files.extend(other.files);
        self.dirs.extend(other.dirs);
        self.dot_gits.extend(other.dot_gits);
        self.bare_repositories.extend(other.bare_repositories);
        self.unexamined.extend(other.unexamined);
    }
}

impl Walker<'_> {
    fn work(&self, most_entries: usize) -> Walk {
        let (mut found, mut next) = (Walk::default(), Vec::new());
        let mut buffer = Vec::with_capacity(32 << 10);
        while found.entries < most_entries {
            let Some(job) = self.take_job() else { break };
            match job {
                WalkTask::List(path) => {
                    let listed = self.list(&path, buffer.spare_capacity_mut(), &mut found, &mut next);
                    if listed.is_err()
                        && self.opener.status(&path).is_some_and(|it| it.changed_since(self.since))
                    {
                        found.unexamined.push(path);
                    }
                }
                WalkTask::Examine(dir, names) => self.examine(&dir, &names, &mut found, &mut next),
            }
            let mut queue = self.queue.lock().unwrap_or_else(PoisonError::into_inner);
            // Waking costs a system call, and threads wait only on an empty queue.
            let others_may_wait = queue.0.is_empty();
            queue.0.append(&mut next);
            queue.1 -= 1;
            if others_may_wait {
                self.progress.notify_all();
            }
        }
        found
    }

    fn take_job(&self) -> Option<WalkTask> {
        let queue = self.queue.lock().ok()?;
        let mut queue = self.progress.wait_while(queue, |(jobs, busy)| jobs.is_empty() && *busy > 0).ok()?;
        let job = queue.0.pop()?;
        queue.1 += 1;
        Some(job)
    }

    fn list(
        &self,
        path: &Path,
        buffer: &mut [MaybeUninit<u8>],
        found: &mut Walk,
        next: &mut Vec<WalkTask>,
    ) -> io::Result<()> {
        if self.skipped.iter().any(|skipped| skipped.as_os_str() == path.as_os_str()) {
            return Ok(());
        }
        if path.as_os_str().len() > LONGEST_PATH {
            return Err(ErrorKind::InvalidFilename.into());
        }
        let dir = Arc::new((path.to_owned(), self.opener.open_dir(path)?));
        let status = FileStatus::of(&dir.1)?;
        let mut names = status.changed_since(self.since).then(Vec::new);
        let (mut batch, mut shape) = (Vec::new(), GitShape::default());
        let mut entries = RawDir::new(&dir.1, buffer);
        while let Some(entry) = entries.next() {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if name == "." || name == ".." {
                continue;
            }
            found.entries += 1;
            shape.note(name);
            if let Some(names) = &mut names {
                names.push(name.to_owned());
            }
            if name.eq_ignore_ascii_case(".git") {
                found.dot_gits.push(path.join(name));
            } else if entry.file_type() == FileType::Directory {
                next.push(WalkTask::List(path.join(name)));
            } else {
                batch.push(entry.file_name().to_owned());
            }
            if batch.len() == BATCH {
                next.push(WalkTask::Examine(dir.clone(), std::mem::take(&mut batch)));
            }
        }
        self.examine(&dir, &batch, found, next);
        if shape.is_git_dir(&dir.1) {
            found.bare_repositories.push(path.to_owned());
        }
        if let Some(mut names) = names {
            names.sort_unstable();
            found.dirs.push(ChangedDir { path: path.to_owned(), status, names });
        }
        Ok(())
    }

    fn examine(
        &self,
        dir: &(PathBuf, OwnedFd),
        names: &[CString],
        found: &mut Walk,
        next: &mut Vec<WalkTask>,
    ) {
        for name in names {
            let Ok(status) = FileStatus::at(&dir.1, name.as_c_str()) else { continue };
            let path = || dir.0.join(OsStr::from_bytes(name.to_bytes()));
            // Some file systems don't say in a listing which entries are directories.
            if status.is_dir() {
                next.push(WalkTask::List(path()));
            } else if status.changed_since(self.since) {
                found.files.push((path(), status));
            }
        }
    }
}

/// The names by which git knows a git directory.
#[derive(Default)]
struct GitShape {
    head: bool,
    objects: bool,
    refs: bool,
    commondir: bool,
}

impl GitShape {
    fn note(&mut self, name: &OsStr) {
        self.head |= name.eq_ignore_ascii_case("HEAD");
        self.objects |= name.eq_ignore_ascii_case("objects");
        self.refs |= name.eq_ignore_ascii_case("refs");
        self.commondir |= name.eq_ignore_ascii_case("commondir");
    }

    /// The look-ups use git's own spelling, which finds another only where the file system folds case.
    fn is_git_dir(&self, dir: &OwnedFd) -> bool {
        let has = |name: &str| FileStatus::at(dir, name).is_ok();
        self.head
            && (self.commondir || (self.objects && self.refs))
            && FileStatus::at(dir, "HEAD").is_ok_and(|head| !head.is_dir())
            && (has("commondir") || (has("objects") && has("refs")))
    }
}

//! The sealed store: a tmpfs that only the supervisor can write, and that ends with the run.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, Stat};
use rustix::io::Errno;

use super::trampoline;
use crate::box_paths::SEALED_DIR;
use crate::fd::{descriptor_path, open_exact};
use crate::hash::read_hashed;
use crate::jail::root::{STORE_MIRROR, STORE_SEALED};
use crate::lock;

pub const MAX_FILE_SIZE: u64 = 2 << 30;
/// Above these, the copies used longest ago are dropped. Running programs keep theirs.
const MAX_BYTES: u64 = 2 << 30;
const MAX_COPIES: usize = 1024;
const MAX_ALIASES: usize = 1024;

/// Changes whenever a file's content does, once the file system's clock has ticked.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Version {
    identity: (u64, u64),
    size: i64,
    changed: (i64, i64),
}

impl Version {
    pub fn of(stat: &Stat) -> Self {
        let changed = (stat.st_ctime, stat.st_ctime_nsec as i64);
        Self { identity: crate::fd::identity(stat), size: stat.st_size, changed }
    }
}

struct StoredCopy {
    /// `None` if the source may have changed unnoticed, so that the copy is never reused as it is.
    version: Option<Version>,
    sha256: Arc<str>,
    inode: u64,
    size: u64,
    used: u64,
}

#[derive(Default)]
struct Index {
    /// By path in the store.
    entries: HashMap<PathBuf, StoredCopy>,
    /// Paths that some thread is copying to, so that the others wait for that copy.
    busy: HashSet<PathBuf>,
    aliases: HashSet<PathBuf>,
    alias_order: VecDeque<PathBuf>,
    clock: u64,
}

pub struct Store {
    writable: OwnedFd,
    mirror: OwnedFd,
    pub device: u64,
    index: Mutex<Index>,
    copy_ended: Condvar,
}

/// A copy on the executable mount.
pub struct Sealed {
    pub file: OwnedFd,
    pub sha256: Arc<str>,
}

/// A finished copy that has no name yet, so that nothing can run it.
pub struct Draft {
    file: OwnedFd,
    pub sha256: Arc<str>,
    pub size: u64,
    version: Option<Version>,
}

/// The right to fill one path of the mirror.
pub struct Claim<'a> {
    store: &'a Store,
    place: PathBuf,
}

pub enum Lookup<'a> {
    Found(Sealed),
    Missing(Claim<'a>),
}

impl Store {
    pub fn new(writable: BorrowedFd<'_>, mirror: BorrowedFd<'_>) -> io::Result<Self> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::CLOEXEC;
        let path = Path::new(STORE_SEALED).join(trampoline::NAME);
        File::from(rustix::fs::openat(writable, path, flags, Mode::RUSR | Mode::XUSR)?)
            .write_all(&trampoline::image())?;
        Ok(Self {
            device: rustix::fs::fstat(writable)?.st_dev,
            writable: writable.try_clone_to_owned()?,
            mirror: mirror.try_clone_to_owned()?,
            index: Mutex::default(),
            copy_ended: Condvar::new(),
        })
    }

    fn index(&self) -> MutexGuard<'_, Index> {
        lock(&self.index)
    }

    /// The copy of the file at `path`, if the file is unchanged. Waits while another thread copies it.
    pub fn look_up(&self, path: &Path, source: &Stat) -> io::Result<Lookup<'_>> {
        let place = Path::new(STORE_MIRROR).join(path.strip_prefix("/").unwrap_or(path));
        let waited = self.copy_ended.wait_while(self.index(), |index| index.busy.contains(&place));
        let index = &mut *waited.unwrap_or_else(PoisonError::into_inner);
        index.clock += 1;
        if let Some(entry) =
            index.entries.get_mut(&place).filter(|entry| entry.version == Some(Version::of(source)))
        {
            entry.used = index.clock;
            return self.open(path, &entry.sha256).map(Lookup::Found);
        }
        index.busy.insert(place.clone());
        Ok(Lookup::Missing(Claim { store: self, place }))
    }

    fn open(&self, path: &Path, sha256: &Arc<str>) -> io::Result<Sealed> {
        Ok(Sealed { file: open_exact(&self.mirror, path, OFlags::RDONLY)?, sha256: Arc::clone(sha256) })
    }

    pub fn hash_of(&self, sealed: &Stat) -> Option<Arc<str>> {
        let index = self.index();
        index
            .entries
            .values()
            .find(|entry| entry.inode == sealed.st_ino)
            .map(|entry| Arc::clone(&entry.sha256))
    }

    /// Copies a file, hashing the very bytes that are written.
    pub fn draft(&self, source: &File) -> io::Result<Draft> {
        let before = settled_stat(source)?;
        let length = before.as_ref().unwrap_or_else(|stat| stat).st_size.unsigned_abs();
        if length > MAX_FILE_SIZE {
            return Err(Errno::FBIG.into());
        }
        self.make_room(length)?;
        let flags = OFlags::WRONLY | OFlags::TMPFILE | OFlags::CLOEXEC;
        let mut copy = File::from(rustix::fs::openat(&self.writable, ".", flags, Mode::RUSR | Mode::XUSR)?);
        let (sha256, size) = read_hashed(source, length, |bytes| copy.write_all(bytes))?;

        let after = Version::of(&rustix::fs::fstat(source)?);
        let version = before.ok().map(|stat| Version::of(&stat)).filter(|version| *version == after);
        // The kernel runs no file that is open for writing.
        let file = rustix::fs::open(descriptor_path(&copy), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        Ok(Draft { file, sha256, size, version })
    }

    /// Gives a copy a path in the box, and returns it.
    pub fn publish(&self, draft: Draft, name: &OsStr) -> io::Result<PathBuf> {
        let relative = Path::new(&draft.sha256[..32]).join(name);
        self.install(&mut self.index(), &Path::new(STORE_SEALED).join(&relative), draft)?;
        Ok(Path::new(SEALED_DIR).join(relative))
    }

    /// A path in the box that ends in `name` and leads to the caller's own descriptor `number`.
    /// The kernel names a process after the path that it was started by.
    pub fn alias(&self, number: u64, name: &OsStr) -> io::Result<PathBuf> {
        let relative = Path::new(trampoline::ALIASES).join(number.to_string()).join(name);
        let place = Path::new(STORE_SEALED).join(&relative);
        let mut index = self.index();
        if !index.aliases.contains(&place) {
            self.make_parents(&mut index, &place)?;
            rustix::fs::symlinkat(format!("/proc/self/fd/{number}"), &self.writable, &place)?;
            index.aliases.insert(place.clone());
            index.alias_order.push_back(place);
        }
        if let Some(oldest) =
            (index.alias_order.len() > MAX_ALIASES).then(|| index.alias_order.pop_front()).flatten()
        {
            index.aliases.remove(&oldest);
            self.unlink(&oldest);
        }
        Ok(Path::new(SEALED_DIR).join(relative))
    }

    fn install(&self, index: &mut Index, place: &Path, draft: Draft) -> io::Result<()> {
        index.clock += 1;
        let used = index.clock;
        if let Some(same) = index.entries.get_mut(place).filter(|entry| entry.sha256 == draft.sha256) {
            (same.version, same.used) = (draft.version, used);
            return Ok(());
        }
        // What was a directory in the box may be a file now.
        let replaced: Vec<PathBuf> =
            index.entries.keys().filter(|old| old.starts_with(place)).cloned().collect();
        replaced.iter().for_each(|old| self.remove(index, old));
        self.make_parents(index, place)?;
        rustix::fs::linkat(
            CWD,
            descriptor_path(&draft.file),
            &self.writable,
            place,
            AtFlags::SYMLINK_FOLLOW,
        )?;
        let inode = rustix::fs::fstat(&draft.file)?.st_ino;
        let entry =
            StoredCopy { version: draft.version, sha256: draft.sha256, inode, size: draft.size, used };
        index.entries.insert(place.to_owned(), entry);
        Ok(())
    }

    fn make_parents(&self, index: &mut Index, place: &Path) -> io::Result<()> {
        let parents: Vec<&Path> =
            place.ancestors().skip(1).filter(|parent| parent.parent().is_some()).collect();
        if let Some(file) = parents.iter().find(|parent| index.entries.contains_key(**parent)) {
            self.remove(index, file);
        }
        parents.iter().rev().try_for_each(|parent| {
            match rustix::fs::mkdirat(&self.writable, *parent, Mode::RWXU) {
                Ok(()) | Err(Errno::EXIST) => Ok(()),
                Err(errno) => Err(errno.into()),
            }
        })
    }

    fn make_room(&self, size: u64) -> io::Result<()> {
        let capacity = rustix::fs::fstatvfs(&self.writable)?;
        let budget = MAX_BYTES.min(capacity.f_blocks * capacity.f_frsize / 2);
        let index = &mut *self.index();
        let mut total: u64 = index.entries.values().map(|entry| entry.size).sum();
        while total + size > budget || index.entries.len() >= MAX_COPIES {
            let Some((oldest, entry)) = index.entries.iter().min_by_key(|(_, entry)| entry.used) else {
                break;
            };
            total -= entry.size;
            self.remove(index, &oldest.clone());
        }
        Ok(())
    }

    fn remove(&self, index: &mut Index, place: &Path) {
        index.entries.remove(place);
        self.unlink(place);
    }

    /// Takes along the directories that this leaves empty, but not the store's own two.
    fn unlink(&self, place: &Path) {
        let _ = rustix::fs::unlinkat(&self.writable, place, AtFlags::empty());
        let mut parents = place.ancestors().skip(1).filter(|parent| parent.components().count() > 1);
        let _ =
            parents.try_for_each(|parent| rustix::fs::unlinkat(&self.writable, parent, AtFlags::REMOVEDIR));
    }
}

impl Claim<'_> {
    pub fn fill(self, path: &Path, draft: Draft) -> io::Result<Sealed> {
        let sha256 = Arc::clone(&draft.sha256);
        let mut index = self.store.index();
        self.store.install(&mut index, &self.place, draft)?;
        self.store.open(path, &sha256)
    }

    /// Whether the copy that this replaces has the same content.
    pub fn repeats(&self, draft: &Draft) -> bool {
        self.store.index().entries.get(&self.place).is_some_and(|entry| entry.sha256 == draft.sha256)
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.store.index().busy.remove(&self.place);
        self.store.copy_ended.notify_all();
    }
}

/// `Err` if the file changed within the clock's present tick: another write might leave its time as it is.
fn settled_stat(file: &File) -> io::Result<Result<Stat, Stat>> {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::RealtimeCoarse);
    let stat = rustix::fs::fstat(file)?;
    let (seconds, nanoseconds) = Version::of(&stat).changed;
    // A file system that keeps whole seconds has a longer tick.
    let settles = if nanoseconds == 0 { (seconds + 2, 0) } else { (seconds, nanoseconds) };
    Ok(if settles < (now.tv_sec, now.tv_nsec) { Ok(stat) } else { Err(stat) })
}

//! A directory held by descriptor. Every path is resolved beneath it, through no link.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, RawDir, RenameFlags, ResolveFlags, Stat};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::names::to_path;

pub type Listing = Vec<(OsString, FileType)>;

pub struct Dir(OwnedFd);

/// Changes whenever a file is written or replaced.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp(u64, i64, (i64, u64), (i64, u64));

impl Stamp {
    pub fn of(stat: &Stat) -> Self {
        let (modified, changed) = ((stat.st_mtime, stat.st_mtime_nsec), (stat.st_ctime, stat.st_ctime_nsec));
        Self(stat.st_ino, stat.st_size, modified, changed)
    }

    /// One that stays the same when the file is renamed.
    pub fn of_content(stat: &Stat) -> Self {
        Self(stat.st_ino, stat.st_size, (stat.st_mtime, stat.st_mtime_nsec), (0, 0))
    }
}

pub fn kind_of(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

pub fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

/// All of a file, wherever its offset stands.
pub fn read_whole(file: &File, limit: u64) -> io::Result<Vec<u8>> {
    let size = file.metadata()?.len();
    if size > limit {
        return Err(Errno::FBIG.into());
    }
    let (size, mut content) = (size as usize, Vec::new());
    content.reserve_exact(size);
    while content.len() < size {
        let offset = content.len() as u64;
        match rustix::io::pread(file, rustix::buffer::spare_capacity(&mut content), offset) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(content)
}

impl AsFd for Dir {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Dir {
    /// Opens an absolute path that has no link in it.
    pub fn open(path: &Path) -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(Self(rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?))
    }

    fn resolve(&self, path: &Path, flags: OFlags, mode: u32) -> io::Result<OwnedFd> {
        let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
        let mode = if flags.contains(OFlags::CREATE) { Mode::from_raw_mode(mode) } else { Mode::empty() };
        let (flags, how) =
            (flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, ResolveFlags::NO_SYMLINKS | ResolveFlags::BENEATH);
        Ok(rustix::fs::openat2(&self.0, &*to_path(path), flags, mode, how)?)
    }

    pub fn sub(&self, path: impl AsRef<Path>) -> io::Result<Self> {
        self.resolve(path.as_ref(), OFlags::PATH | OFlags::DIRECTORY, 0).map(Self)
    }

    /// Calls `act` with the directory that holds a path, and the last name.
    fn at<T>(
        &self,
        path: &Path,
        act: impl FnOnce(BorrowedFd<'_>, &OsStr) -> rustix::io::Result<T>,
    ) -> io::Result<T> {
        let path = to_path(path);
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        if parent.as_os_str().is_empty() {
            return Ok(act(self.as_fd(), name)?);
        }
        Ok(act(self.sub(parent)?.as_fd(), name)?)
    }

    /// Opens a regular file.
    pub fn file(&self, path: impl AsRef<Path>, flags: OFlags, mode: u32) -> io::Result<File> {
        let file = self.resolve(path.as_ref(), flags | OFlags::NONBLOCK | OFlags::NOCTTY, mode)?;
        if flags.contains(OFlags::CREATE | OFlags::EXCL) {
            return Ok(file.into());
        }
        match kind_of(&rustix::fs::fstat(&file)?) {
            FileType::RegularFile => Ok(file.into()),
            FileType::Directory => Err(Errno::ISDIR.into()),
            _ => Err(Errno::NXIO.into()),
        }
    }

    /// Makes a file where nothing is.
    pub fn create(&self, path: impl AsRef<Path>, mode: u32) -> io::Result<File> {
        self.file(path, OFlags::RDWR | OFlags::CREATE | OFlags::EXCL, mode)
    }

    pub fn status(&self, path: impl AsRef<Path>) -> Option<Stat> {
        if path.as_ref().as_os_str().is_empty() {
            return rustix::fs::fstat(&self.0).ok();
        }
        self.at(path.as_ref(), |dir, name| rustix::fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW)).ok()
    }

    pub fn stamp(&self, path: impl AsRef<Path>) -> Option<Stamp> {
        self.status(path).as_ref().map(Stamp::of)
    }

    pub fn has(&self, path: impl AsRef<Path>) -> bool {
        self.status(path).is_some()
    }

    pub fn has_dir(&self, path: impl AsRef<Path>) -> bool {
        self.status(path).is_some_and(|stat| kind_of(&stat).is_dir())
    }

    /// A regular file's content, or `None` where there is no file.
    pub fn read(&self, path: impl AsRef<Path>, limit: u64) -> io::Result<Option<Vec<u8>>> {
        match self.file(path, OFlags::RDONLY, 0) {
            Err(error) if is_absent(&error) || error.kind() == ErrorKind::IsADirectory => Ok(None),
            file => read_whole(&file?, limit).map(Some),
        }
    }

    pub fn link_target(&self, path: &Path) -> io::Result<PathBuf> {
        let target = self.at(path, |dir, name| rustix::fs::readlinkat(dir, name, Vec::new()))?;
        Ok(OsString::from_vec(target.into_bytes()).into())
    }

    /// Sorted, and empty where there is no directory.
    pub fn list(&self, path: impl AsRef<Path>) -> io::Result<Listing> {
        let dir = match self.resolve(path.as_ref(), OFlags::RDONLY | OFlags::DIRECTORY, 0) {
            Err(error) if is_absent(&error) => return Ok(Vec::new()),
            dir => dir?,
        };
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let (mut entries, mut listing) = (RawDir::new(&dir, &mut buffer), Listing::new());
        while let Some(entry) = entries.next() {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            let kind = match entry.file_type() {
                // Some file systems don't say in a listing.
                FileType::Unknown => rustix::fs::statat(&dir, name, AtFlags::SYMLINK_NOFOLLOW)
                    .map_or(FileType::Unknown, |stat| kind_of(&stat)),
                kind => kind,
            };
            if name != "." && name != ".." {
                listing.push((name.to_owned(), kind));
            }
        }
        listing.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        Ok(listing)
    }

    /// All below a directory, parents first, without entering the directories that `enter` refuses.
    pub fn walk(
        &self,
        top: impl AsRef<Path>,
        enter: impl Fn(&Path) -> bool,
    ) -> io::Result<Vec<(PathBuf, FileType)>> {
        let (mut found, mut pending) = (Vec::new(), vec![top.as_ref().to_owned()]);
        while let Some(dir) = pending.pop() {
            for (name, kind) in self.list(&dir)? {
                let path = dir.join(name);
                if kind.is_dir() && enter(&path) {
                    pending.push(path.clone());
                }
                found.push((path, kind));
            }
        }
        Ok(found)
    }

    /// A new directory is shared as its parent is, whatever the umask.
    pub fn make_dir(&self, path: impl AsRef<Path>) -> io::Result<()> {
        self.at(path.as_ref(), |dir, name| {
            let mode = Mode::from_raw_mode(rustix::fs::fstat(dir)?.st_mode & 0o2777 | 0o700);
            rustix::fs::mkdirat(dir, name, mode)?;
            if mode.contains(Mode::SGID) {
                let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
                rustix::fs::fchmod(rustix::fs::openat(dir, name, flags, Mode::empty())?, mode)?;
            }
            Ok(())
        })
    }

    pub fn make_dirs(&self, path: impl AsRef<Path>) -> io::Result<()> {
        let path = path.as_ref();
        let missing = path.ancestors().take_while(|dir| !self.has_dir(dir)).collect::<Vec<_>>();
        missing.into_iter().rev().try_for_each(|dir| match self.make_dir(dir) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists && self.has_dir(dir) => Ok(()),
            made => made,
        })
    }

    pub fn make_parents(&self, path: impl AsRef<Path>) -> io::Result<()> {
        path.as_ref().parent().map_or(Ok(()), |parent| self.make_dirs(parent))
    }

    pub fn make_link(&self, path: &Path, target: &Path) -> io::Result<()> {
        self.at(path, |dir, name| rustix::fs::symlinkat(target, dir, name))
    }

    pub fn hard_link(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.at(from, |dir, name| {
            Ok(self.at(to, |new_dir, new| rustix::fs::linkat(dir, name, new_dir, new, AtFlags::empty())))
        })?
    }

    /// Removes anything but a directory.
    pub fn remove(&self, path: impl AsRef<Path>) -> io::Result<()> {
        self.at(path.as_ref(), |dir, name| rustix::fs::unlinkat(dir, name, AtFlags::empty()))
    }

    pub fn remove_if_present(&self, path: impl AsRef<Path>) -> io::Result<()> {
        match self.remove(path) {
            Err(error) if is_absent(&error) || error.kind() == ErrorKind::IsADirectory => Ok(()),
            removed => removed,
        }
    }

    /// Runs `unlink`, which removes or replaces a file. A large one takes milliseconds to free, which another
    /// thread then spends.
    pub fn free_later<T>(&self, path: impl AsRef<Path>, unlink: impl FnOnce() -> T) -> T {
        let is_large = self.status(&path).is_some_and(|stat| stat.st_size > 512 << 10);
        let held = if is_large { self.resolve(path.as_ref(), OFlags::PATH, 0).ok() } else { None };
        let result = unlink();
        if let Some(file) = held {
            let _ = std::thread::Builder::new().spawn(move || drop(file));
        }
        result
    }

    pub fn remove_dir(&self, path: impl AsRef<Path>) -> io::Result<()> {
        self.at(path.as_ref(), |dir, name| rustix::fs::unlinkat(dir, name, AtFlags::REMOVEDIR))
    }

    /// Gives the owner full access to a directory, whatever mode the box left on it.
    pub fn open_up(&self, path: &Path) {
        if let Ok(dir) = self.sub(path)
            && dir.status("").is_some_and(|stat| stat.st_mode & 0o700 != 0o700)
        {
            let _ = rustix::fs::chmod(crate::fd::descriptor_path(&dir), Mode::RWXU);
        }
    }

    pub fn remove_tree(&self, path: impl AsRef<Path>) -> io::Result<()> {
        let path = path.as_ref();
        if !self.has_dir(path) {
            return self.remove_if_present(path);
        }
        self.open_up(path);
        let enter = |dir: &Path| {
            self.open_up(dir);
            true
        };
        for (inner, kind) in self.walk(path, enter)?.into_iter().rev() {
            if kind.is_dir() { self.remove_dir(inner) } else { self.remove_if_present(inner) }?;
        }
        self.remove_dir(path)
    }

    pub fn rename(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> io::Result<()> {
        self.rename_with(from.as_ref(), to.as_ref(), RenameFlags::empty())
    }

    /// Moves a path to the same one in another directory.
    pub fn move_to(&self, path: impl AsRef<Path>, other: &Self) -> io::Result<()> {
        self.at(path.as_ref(), |dir, name| {
            Ok(other.at(path.as_ref(), |new_dir, _| rustix::fs::renameat(dir, name, new_dir, name)))
        })?
    }

    /// Fails if something has the new name.
    pub fn rename_new(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> io::Result<()> {
        let (from, to) = (from.as_ref(), to.as_ref());
        match self.rename_with(from, to, RenameFlags::NOREPLACE) {
            // NFS takes no flag.
            Err(error) if error.kind() == ErrorKind::InvalidInput && !self.has(to) => self.rename(from, to),
            Err(error) if error.kind() == ErrorKind::InvalidInput => Err(Errno::EXIST.into()),
            renamed => renamed,
        }
    }

    fn rename_with(&self, from: &Path, to: &Path, flags: RenameFlags) -> io::Result<()> {
        self.at(from, |dir, name| {
            Ok(self.at(to, |new_dir, new| rustix::fs::renameat_with(dir, name, new_dir, new, flags)))
        })?
    }

    /// Puts a file with this content at a path in one step.
    pub fn replace(&self, path: impl AsRef<Path>, content: &[u8], mode: u32) -> io::Result<()> {
        let path = path.as_ref();
        self.make_parents(path)?;
        let draft = path.with_file_name(format!("agentbox-{}.lock", std::process::id()));
        self.remove_if_present(&draft)?;
        let written = self.create(&draft, mode).and_then(|mut file| file.write_all(content));
        written.and_then(|()| self.rename(&draft, path)).inspect_err(|_| _ = self.remove(&draft))
    }
}

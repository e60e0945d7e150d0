//! Opens absolute paths that have no link in them, whatever modes the box left on the way.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use rustix::fs::{CWD, Mode, OFlags, RawDir, ResolveFlags};
use rustix::io::Errno;

use super::status::{FileKind, FileStatus};
use crate::fd::descriptor_path;

/// A directory that is held open, so that paths below it mean the same files after it is renamed.
#[derive(Debug, Clone)]
pub struct Anchor {
    /// The name by which its files are asked for.
    path: PathBuf,
    dir: Arc<OwnedFd>,
}

impl Anchor {
    pub fn open(path: &Path) -> io::Result<Self> {
        Self::open_as(path, path)
    }

    /// Opens the directory at `location`, to answer for `path`.
    pub fn open_as(location: &Path, path: &Path) -> io::Result<Self> {
        Ok(Self::new(open_linkless(CWD, location, OFlags::PATH | OFlags::DIRECTORY)?, path))
    }

    pub fn new(dir: OwnedFd, path: &Path) -> Self {
        Self { path: path.to_owned(), dir: Arc::new(dir) }
    }

    /// Where a path is now, for calls that take no descriptor.
    pub fn locate(&self, path: &Path) -> PathBuf {
        match (path.strip_prefix(&self.path), descriptor_path(&self.dir).read_link()) {
            (Ok(below), Ok(location)) => location.iter().chain(below).collect(),
            _ => path.to_owned(),
        }
    }
}

/// Gives the owner the permissions that a directory lacks, and takes them back when dropped.
#[derive(Default)]
pub struct Opener {
    anchor: Option<Anchor>,
    widened: Mutex<Vec<(PathBuf, u32)>>,
}

/// A name in an open directory.
pub struct Place {
    pub dir: OwnedFd,
    pub name: OsString,
}

impl Opener {
    pub fn anchored(anchor: &Anchor) -> Self {
        Self { anchor: Some(anchor.clone()), widened: Mutex::default() }
    }

    /// See [`Anchor::locate`].
    pub fn locate(&self, path: &Path) -> PathBuf {
        self.anchor.as_ref().map_or_else(|| path.to_owned(), |anchor| anchor.locate(path))
    }

    /// The directory from which a path is resolved, and the rest of the path.
    fn start_of<'p>(&self, path: &'p Path) -> (BorrowedFd<'_>, &'p Path) {
        let anchored =
            self.anchor.as_ref().and_then(|it| Some((it.dir.as_fd(), path.strip_prefix(&it.path).ok()?)));
        anchored.unwrap_or((CWD, path))
    }

    fn open_path(&self, path: &Path, flags: OFlags) -> Result<OwnedFd, Errno> {
        match self.start_of(path) {
            (anchor, rest) if rest.as_os_str().is_empty() => rustix::io::fcntl_dupfd_cloexec(anchor, 0),
            (start, rest) => open_linkless(start, rest, flags),
        }
    }

    /// Opens a directory for listing and searching.
    pub fn open_dir(&self, path: &Path) -> io::Result<OwnedFd> {
        let (start, rest) = self.start_of(path);
        let attempt = || open_linkless(start, &rest.join("."), OFlags::RDONLY | OFlags::DIRECTORY);
        match attempt() {
            Err(Errno::ACCESS) => {
                self.widen_down_to(path)?;
                Ok(attempt()?)
            }
            opened => Ok(opened?),
        }
    }

    pub fn place(&self, path: &Path) -> io::Result<Place> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
        Ok(Place { dir: self.open_dir(parent)?, name: name.to_owned() })
    }

    /// A place whose entry can be made, removed and renamed.
    pub fn writable_place(&self, path: &Path) -> io::Result<Place> {
        let place = self.place(path)?;
        self.widen(path.parent().unwrap_or(path), &place.dir, 0o200);
        Ok(place)
    }

    /// `None` also where a link stands among the parents.
    pub fn status(&self, path: &Path) -> Option<FileStatus> {
        match self.open_path(path, OFlags::PATH) {
            Ok(file) => FileStatus::of(file).ok(),
            Err(Errno::ACCESS) => self.place(path).ok()?.status(),
            Err(_) => None,
        }
    }

    /// Opens a regular file for reading.
    pub fn open(&self, path: &Path) -> io::Result<File> {
        match self.open_path(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY) {
            Ok(file) if FileStatus::of(&file)?.kind == FileKind::File => Ok(file.into()),
            Ok(_) => Err(io::Error::other("it is not a regular file")),
            Err(Errno::ACCESS) => self.place(path)?.open(),
            Err(error) => Err(error.into()),
        }
    }

    /// A regular file of at most this size.
    pub fn read(&self, path: &Path, limit: u64) -> io::Result<Vec<u8>> {
        read_at_most(&self.open(path)?, limit)
    }

    pub fn names(&self, dir: &Path) -> Vec<OsString> {
        self.open_dir(dir).and_then(names).unwrap_or_default()
    }

    fn widen_down_to(&self, target: &Path) -> io::Result<()> {
        let anchor = self.anchor.as_ref().filter(|anchor| target.starts_with(&anchor.path));
        let mut path = anchor.map_or_else(|| "/".into(), |anchor| anchor.path.clone());
        let mut dir = self.open_path(&path, OFlags::PATH)?;
        if anchor.is_some() {
            self.widen(&path, &dir, if path == target { 0o500 } else { 0o100 });
        }
        for name in target.iter().skip(path.iter().count()) {
            dir = open_step(&dir, Path::new(name), OFlags::PATH | OFlags::DIRECTORY)?;
            path.push(name);
            self.widen(&path, &dir, if path == target { 0o500 } else { 0o100 });
        }
        Ok(())
    }

    fn widen(&self, path: &Path, dir: &OwnedFd, needed: u32) {
        let Ok(FileStatus { mode, .. }) = FileStatus::of(dir) else { return };
        if mode & needed != needed
            && set_mode(dir, mode | needed).is_ok()
            && let Ok(mut widened) = self.widened.lock()
        {
            widened.push((path.to_owned(), mode));
        }
    }
}

impl Drop for Opener {
    fn drop(&mut self) {
        let Ok(mut widened) = self.widened.get_mut().map(std::mem::take) else { return };
        // Children before their parents, and each directory's first mode last.
        widened.sort_by(|a, b| a.0.cmp(&b.0));
        for (path, mode) in widened.iter().rev() {
            if let Ok(dir) = self.open_path(path, OFlags::PATH | OFlags::DIRECTORY) {
                let _ = set_mode(&dir, *mode);
            }
        }
    }
}

impl Place {
    pub fn status(&self) -> Option<FileStatus> {
        FileStatus::at(&self.dir, &self.name).ok()
    }

    /// Opens a regular file for reading, even one of mode 000.
    pub fn open(&self) -> io::Result<File> {
        let handle = self.handle()?;
        let status = FileStatus::of(&handle)?;
        if status.kind != FileKind::File {
            return Err(io::Error::other("it is not a regular file"));
        }
        match File::open(descriptor_path(&handle)) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                set_mode(&handle, status.mode | 0o400).map_err(|_| error)?;
                let file = File::open(descriptor_path(&handle));
                set_mode(&handle, status.mode)?;
                file
            }
            file => file,
        }
    }

    pub fn link_target(&self) -> io::Result<PathBuf> {
        let target = rustix::fs::readlinkat(&self.dir, &self.name, Vec::new())?;
        Ok(OsString::from_vec(target.into_bytes()).into())
    }

    pub fn set_dir_mode(&self, mode: u32) -> io::Result<()> {
        set_mode(&open_step(&self.dir, Path::new(&self.name), OFlags::PATH | OFlags::DIRECTORY)?, mode)
    }

    pub fn sibling(&self, name: impl Into<OsString>) -> io::Result<Self> {
        Ok(Self { dir: self.dir.try_clone()?, name: name.into() })
    }

    /// A name in the directory that is at this place.
    pub fn child(&self, name: impl Into<OsString>) -> io::Result<Self> {
        let dir = open_step(&self.dir, Path::new(&self.name), OFlags::RDONLY | OFlags::DIRECTORY)?;
        Ok(Self { dir, name: name.into() })
    }

    pub fn rename_to(&self, other: &Self) -> io::Result<()> {
        Ok(rustix::fs::renameat(&self.dir, &self.name, &other.dir, &other.name)?)
    }

    /// Makes a file for this user alone, where nothing is.
    pub fn create(&self) -> io::Result<File> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        Ok(rustix::fs::openat(&self.dir, &self.name, flags, Mode::from_raw_mode(0o600))?.into())
    }

    /// Removes anything but a directory.
    pub fn unlink(&self) -> io::Result<()> {
        Ok(rustix::fs::unlinkat(&self.dir, &self.name, rustix::fs::AtFlags::empty())?)
    }

    pub fn remove_dir(&self) -> io::Result<()> {
        Ok(rustix::fs::unlinkat(&self.dir, &self.name, rustix::fs::AtFlags::REMOVEDIR)?)
    }

    fn handle(&self) -> io::Result<OwnedFd> {
        Ok(open_step(&self.dir, Path::new(&self.name), OFlags::PATH)?)
    }
}

/// All of a file, wherever its offset stands.
pub fn read_at_most(mut file: &File, limit: u64) -> io::Result<Vec<u8>> {
    let size = file.metadata()?.len();
    if size > limit {
        return Err(ErrorKind::FileTooLarge.into());
    }
    io::Seek::rewind(&mut file)?;
    let mut content = Vec::with_capacity(usize::try_from(size).unwrap_or(0));
    file.take(limit).read_to_end(&mut content)?;
    Ok(content)
}

/// The names in a directory that was just opened.
pub fn names(dir: impl AsFd) -> io::Result<Vec<OsString>> {
    let mut buffer = [MaybeUninit::uninit(); 16 << 10];
    let (mut entries, mut names) = (RawDir::new(dir, &mut buffer), Vec::new());
    while let Some(entry) = entries.next() {
        match entry?.file_name().to_bytes() {
            b"." | b".." => {}
            name => names.push(OsStr::from_bytes(name).to_owned()),
        }
    }
    Ok(names)
}

fn open_step(dir: impl AsFd, path: &Path, flags: OFlags) -> Result<OwnedFd, Errno> {
    let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    rustix::fs::openat2(dir, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

/// Also opens paths longer than `PATH_MAX`, a piece at a time.
fn open_linkless(start: BorrowedFd<'_>, path: &Path, flags: OFlags) -> Result<OwnedFd, Errno> {
    const PIECE: usize = 4000;
    let (mut rest, mut dir) = (path.as_os_str().as_bytes(), None::<OwnedFd>);
    loop {
        let base = dir.as_ref().map_or(start, AsFd::as_fd);
        let cut = rest.get(..PIECE).and_then(|piece| memchr::memrchr(b'/', piece)).filter(|cut| *cut > 0);
        let Some(cut) = cut else { return open_step(base, Path::new(OsStr::from_bytes(rest)), flags) };
        let piece = Path::new(OsStr::from_bytes(&rest[..cut]));
        dir = Some(open_step(base, piece, OFlags::PATH | OFlags::DIRECTORY)?);
        rest = &rest[cut + 1..];
    }
}

/// `fchmod` doesn't take an `O_PATH` descriptor.
fn set_mode(handle: &OwnedFd, mode: u32) -> io::Result<()> {
    Ok(rustix::fs::chmod(descriptor_path(handle), Mode::from_raw_mode(mode))?)
}

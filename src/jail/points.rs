//! Makes paths in directories that an earlier box wrote, without following its links.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;

use crate::fd::open_exact;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Directory,
    File,
}

impl Shape {
    pub fn of(fd: impl AsFd) -> io::Result<Self> {
        let is_directory = FileType::from_raw_mode(rustix::fs::fstat(fd)?.st_mode).is_dir();
        Ok(if is_directory { Self::Directory } else { Self::File })
    }
}

/// Opens `path` below `root` as `O_PATH`, making it and its parents as needed.
pub fn make(root: BorrowedFd<'_>, path: &Path, shape: Shape) -> io::Result<OwnedFd> {
    open(root, path, shape).or_else(|_| make_absent(root, path, shape))
}

/// The same, and quicker where the path is likely to be absent.
pub fn make_absent(root: BorrowedFd<'_>, path: &Path, shape: Shape) -> io::Result<OwnedFd> {
    let (parent, name) = make_parent(root, path)?;
    let open = || open(parent.as_fd(), Path::new(name), shape);
    let create = || match shape {
        Shape::Directory => rustix::fs::mkdirat(&parent, name, Mode::from_raw_mode(0o755)),
        Shape::File => rustix::fs::mknodat(&parent, name, FileType::RegularFile, Mode::RUSR | Mode::WUSR, 0),
    };
    let mut made = create();
    if made == Err(Errno::EXIST) && open().is_err_and(|errno| errno == Errno::NOTDIR) {
        clear(&parent, name)?;
        made = create();
    }
    // Another run in this project may be making the same path.
    if made != Err(Errno::EXIST) {
        made?;
    }
    Ok(open()?)
}

/// `NOTDIR` if something else is there.
fn open(root: BorrowedFd<'_>, path: &Path, shape: Shape) -> Result<OwnedFd, Errno> {
    if shape == Shape::Directory {
        return open_exact(root, path, OFlags::PATH | OFlags::DIRECTORY);
    }
    let found = open_exact(root, path, OFlags::PATH)?;
    let is_file = FileType::from_raw_mode(rustix::fs::fstat(&found)?.st_mode).is_file();
    if is_file { Ok(found) } else { Err(Errno::NOTDIR) }
}

pub fn make_link(root: BorrowedFd<'_>, path: &Path, content: &Path) -> io::Result<()> {
    let (parent, name) = make_parent(root, path)?;
    let is_right = || {
        let found = rustix::fs::readlinkat(&parent, name, Vec::new());
        found.is_ok_and(|found| found.as_bytes() == content.as_os_str().as_encoded_bytes())
    };
    match rustix::fs::symlinkat(content, &parent, name) {
        Err(Errno::EXIST) if is_right() => Ok(()),
        Err(Errno::EXIST) => {
            clear(&parent, name)?;
            Ok(rustix::fs::symlinkat(content, &parent, name)?)
        }
        result => Ok(result?),
    }
}

pub fn make_parent<'a>(root: BorrowedFd<'_>, path: &'a Path) -> io::Result<(OwnedFd, &'a OsStr)> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
    Ok((make(root, parent, Shape::Directory)?, name))
}

/// Frees a name. Only a link is removed: anything else may hold data, and is kept beside it.
fn clear(parent: &OwnedFd, name: &OsStr) -> io::Result<()> {
    let stat = rustix::fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)?;
    if FileType::from_raw_mode(stat.st_mode).is_symlink() {
        return Ok(rustix::fs::unlinkat(parent, name, AtFlags::empty())?);
    }
    Ok(rustix::fs::renameat(parent, name, parent, format!("displaced-{}", stat.st_ino))?)
}

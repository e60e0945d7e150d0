//! Opening and naming files by descriptor.

use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, ResolveFlags, Stat};
use rustix::process::{Resource, Rlimit};

/// Opens a path below `root` without following any link. With `O_PATH`, a final link is itself opened.
pub fn open_exact(root: impl AsFd, path: &Path, flags: OFlags) -> rustix::io::Result<OwnedFd> {
    let resolve = ResolveFlags::NO_SYMLINKS | ResolveFlags::IN_ROOT;
    open_resolving(root, path, flags | OFlags::NOFOLLOW, resolve)
}

/// Opens a path as a process whose root is `root` would, but through no link of /proc.
pub fn open_in_root(root: impl AsFd, path: &Path, flags: OFlags) -> rustix::io::Result<OwnedFd> {
    open_resolving(root, path, flags, ResolveFlags::NO_MAGICLINKS | ResolveFlags::IN_ROOT)
}

fn open_resolving(
    root: impl AsFd,
    path: &Path,
    flags: OFlags,
    how: ResolveFlags,
) -> rustix::io::Result<OwnedFd> {
    const ATTEMPTS: usize = 1000;
    let mode = if flags.contains(OFlags::CREATE) { Mode::RUSR | Mode::WUSR } else { Mode::empty() };
    let attempt = || rustix::fs::openat2(&root, path, flags | OFlags::CLOEXEC, mode, how);
    // The kernel gives up on `..` whenever anything on the machine is renamed meanwhile.
    let settled =
        (0..ATTEMPTS).map(|_| attempt()).find(|result| !matches!(result, Err(rustix::io::Errno::AGAIN)));
    settled.unwrap_or_else(attempt)
}

/// The path by which this process can name one of its descriptors.
pub fn descriptor_path(fd: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd()).into()
}

pub type FileId = (u64, u64);

pub fn identity(stat: &Stat) -> FileId {
    (stat.st_dev, stat.st_ino)
}

pub fn write_file(directory: impl AsFd, path: &str, content: &str) -> io::Result<()> {
    let file = rustix::fs::openat(directory, path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
    std::fs::File::from(file).write_all(content.as_bytes())
}

/// For a process that holds many connections.
pub fn raise_limit() {
    let limit = rustix::process::getrlimit(Resource::Nofile);
    let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}

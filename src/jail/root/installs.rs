//! Links the host's installed programs into the private home's directory of the same path.

use std::collections::HashSet;
use std::ffi::{CString, OsStr};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{AtFlags, Dir, Mode, OFlags};
use rustix::io::Errno;

use crate::fd::open_in_root;
use crate::jail::points::{self, Shape};
use crate::policy::plan::{Mount, MountKind};
use crate::text::printable_path;

/// `mounted` has the root of each of the mounts.
pub fn link_all(root: BorrowedFd<'_>, mounts: &[Mount], mounted: &[Option<OwnedFd>]) -> Result<()> {
    for (mount, host) in mounts.iter().zip(mounted) {
        if let (MountKind::Beside(directory), Some(host)) = (&mount.kind, host) {
            link(root, directory, &mount.target, host).with_context(|| {
                format!("cannot link your programs into the box's {}", printable_path(directory))
            })?;
        }
    }
    Ok(())
}

/// `host` is the root of the mount at `beside`. What the box has installed under a name stays.
fn link(root: BorrowedFd<'_>, directory: &Path, beside: &Path, host: &OwnedFd) -> io::Result<()> {
    let private = points::make(root, directory, Shape::Directory)?;
    let content_for = |name: &CString| -> PathBuf {
        Path::new("..").join(beside.file_name().unwrap_or_default()).join(OsStr::from_bytes(name.as_bytes()))
    };
    let (wanted, mut present) = (names_in(host)?, names_in(&private)?);
    present.retain(|name| {
        let Ok(content) = rustix::fs::readlinkat(&private, name, Vec::new()) else { return true };
        let is_ours = content.as_bytes() == content_for(name).as_os_str().as_bytes();
        let is_dangling = || {
            let path = directory.join(OsStr::from_bytes(name.as_bytes()));
            open_in_root(root, &path, OFlags::PATH).is_err_and(|errno| errno == Errno::NOENT)
        };
        // The host has removed the program since, or the version that another link led to.
        let is_stale = if is_ours { !wanted.contains(name) } else { wanted.contains(name) && is_dangling() };
        !is_stale || rustix::fs::unlinkat(&private, name, AtFlags::empty()).is_err()
    });
    for name in wanted.difference(&present) {
        match rustix::fs::symlinkat(content_for(name), &private, name) {
            // Another run in this project may be making the same link.
            Ok(()) | Err(Errno::EXIST) => {}
            Err(errno) => return Err(errno.into()),
        }
    }
    Ok(())
}

/// Without hidden ones, such as an installer's lock file, which must be the box's own.
fn names_in(directory: impl AsFd) -> io::Result<HashSet<CString>> {
    let opened = rustix::fs::openat(directory, ".", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
    let mut names = HashSet::new();
    for entry in Dir::new(opened)? {
        let name = entry?.file_name().to_owned();
        if !name.as_bytes().starts_with(b".") {
            names.insert(name);
        }
    }
    Ok(names)
}

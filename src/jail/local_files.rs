//! Mounts the harness's own version of a project's settings file, which tools neither see nor change.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result};
use rustix::fs::{FileType, Mode, OFlags};
use rustix::mount::MountAttrFlags;

use super::mounts::{self, READ_ONLY};
use super::points::{self, Shape};
use crate::fd::{FileId, identity, open_exact};
use crate::policy::plan::LocalFile;
use crate::text::printable_path;

/// Comes after the guards. Returns the files that it has mounted.
pub fn mount_all(root: BorrowedFd<'_>, files: &[LocalFile]) -> Result<Vec<FileId>> {
    let mount = |file: &LocalFile| -> io::Result<Option<FileId>> {
        let Some(point) = mount_point(root, file) else { return Ok(None) };
        let source = points::make(root, &file.for_harness, Shape::File)?;
        // As a mount point it can't be replaced, which would leave the other mount with the old file.
        mounts::attach(mounts::copy(&source, "", MountAttrFlags::empty())?, &source, "")?;
        mounts::attach(mounts::copy(&source, "", MountAttrFlags::empty())?, point, "")?;
        Ok(Some(identity(&rustix::fs::fstat(source)?)))
    };
    let describe = |file: &LocalFile| format!("cannot mount {} (harness.local)", printable_path(&file.path));
    files.iter().filter_map(|file| mount(file).with_context(|| describe(file)).transpose()).collect()
}

/// Runs in the tools' namespace, before the harness's home is hidden there.
pub fn cover_for_tools(root: BorrowedFd<'_>, files: &[LocalFile]) -> io::Result<()> {
    let id = |fd: &OwnedFd| rustix::fs::fstat(fd).map(|stat| identity(&stat));
    for file in files {
        if let Ok(target) = open_exact(root, &file.path, OFlags::PATH)
            && let Ok(own) = open_exact(root, &file.for_harness, OFlags::PATH)
            && id(&target)? == id(&own)?
        {
            let cover = mounts::copy(open_exact(root, &file.for_tools, OFlags::PATH)?, "", READ_ONLY)?;
            mounts::attach(cover, target, "")?;
        }
    }
    Ok(())
}

/// An absent file is in a held directory, which by now is an overlay or read-only, so nothing is made
/// among the host's files. What is made is a socket: git passes over those, whatever is mounted on them.
fn mount_point(root: BorrowedFd<'_>, file: &LocalFile) -> Option<OwnedFd> {
    if let Ok(found) = open_exact(root, &file.path, OFlags::PATH) {
        return FileType::from_raw_mode(rustix::fs::fstat(&found).ok()?.st_mode).is_file().then_some(found);
    }
    let parent = open_exact(root, file.path.parent()?, OFlags::PATH).ok()?;
    rustix::fs::mknodat(parent.as_fd(), file.path.file_name()?, FileType::Socket, Mode::RUSR, 0).ok()?;
    open_exact(root, &file.path, OFlags::PATH).ok()
}

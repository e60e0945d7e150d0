//! Keeps the copies in the private home up to date.
//!
//! The box may change a copy, as `npm config set` does. Its version lasts until the host's changes, and
//! is then kept beside the new copy. The home is hostile, so no link in it is followed.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{AtFlags, Mode, OFlags, RenameFlags};
use rustix::io::Errno;

use super::compile::Setup;
use crate::fd::open_exact;
use crate::hash::sha256_hex;
use crate::policy::plan::MountKind;
use crate::run::Run;
use crate::stored::{self, StoredPath};
use crate::text::printable_path;

/// In the project's directory: the hash of each copy as it was last written.
const RECORD: &str = "settings.json";
const MAX_READ: u64 = 4 << 20;

/// `root` is the box's, before CMD starts.
pub fn open(run: &Run, root: BorrowedFd<'_>, setup: Setup) -> Result<()> {
    name_missing_caches(run, root);
    let project = run.policy.dirs.project(&run.policy.workspace);
    let path = project.join(RECORD);
    let is_kept = !run.policy.mode.ephemeral;
    if setup.files.is_empty() && !(is_kept && path.exists()) {
        return Ok(());
    }
    // Another run of this project may be doing the same.
    let _lock = File::open(&project).inspect(|directory| drop(directory.lock()));
    // Without the record, each file that differs counts as the box's own, and is kept.
    let before: Vec<(StoredPath, String)> =
        if is_kept { stored::load(&path).unwrap_or_default() } else { Vec::new() };
    let mut record: BTreeMap<PathBuf, String> =
        before.iter().map(|(it, hash)| (it.0.clone(), hash.clone())).collect();

    record.retain(|target, hash| {
        let is_in_sight = run.plan.mount_over(target).is_some_and(|mount| mount.kind.is_private());
        let is_wanted = setup.files.iter().any(|(wanted, _)| wanted == target);
        !is_in_sight || is_wanted || withdraw(root, target, hash).is_err()
    });
    for (target, content) in &setup.files {
        let (hash, name) = (sha256_hex(content), printable_path(target));
        let kept = update(root, target, content, &hash, record.get(target)).with_context(|| {
            format!("cannot copy your settings to {name} in the private home; --ephemeral starts without that home")
        })?;
        if let Some(kept) = kept {
            run.notice(format!("your {name} replaces the box's own, which is now {kept}"));
        }
        record.insert(target.clone(), hash);
    }
    let after: Vec<_> = record.into_iter().map(|(target, hash)| (StoredPath(target), hash)).collect();
    if is_kept && after != before { stored::save(&path, &after) } else { Ok(()) }
}

/// Init goes on without a cache that it can't mount.
fn name_missing_caches(run: &Run, root: BorrowedFd<'_>) {
    for mount in &run.plan.mounts {
        let MountKind::Cache { source, .. } = &mount.kind else { continue };
        let device =
            |path: &Path| Some(rustix::fs::fstat(open_exact(root, path, OFlags::PATH).ok()?).ok()?.st_dev);
        if device(&mount.target) == mount.target.parent().and_then(device) {
            run.notice(format!(
                "the cache {} is left out: no overlay can be made of it and the state directory; \
                 move XDG_STATE_HOME to a local disk, or set settings.caches = \"none\"",
                printable_path(source)
            ));
        }
    }
}

/// `None` if nothing is there, and an empty string for anything but a file that can be read.
fn hash_in_box(root: BorrowedFd<'_>, path: &Path) -> Option<String> {
    let file = match open_exact(root, path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY) {
        Err(Errno::NOENT) => return None,
        opened => opened.ok().map(File::from).filter(|file| file.metadata().is_ok_and(|it| it.is_file())),
    };
    let mut content = Vec::new();
    let read = file.and_then(|file| file.take(MAX_READ).read_to_end(&mut content).ok());
    Some(read.map(|_| sha256_hex(content)).unwrap_or_default())
}

/// Removes a copy that is no longer wanted, unless the box has made it its own.
fn withdraw(root: BorrowedFd<'_>, path: &Path, hash: &str) -> io::Result<()> {
    if hash_in_box(root, path).as_deref() == Some(hash) {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        rustix::fs::unlinkat(open_exact(root, parent, OFlags::PATH)?, name, AtFlags::empty())?;
    }
    Ok(())
}

/// Returns the new name of the box's own version, if that had to make way.
fn update(
    root: BorrowedFd<'_>,
    path: &Path,
    content: &[u8],
    hash: &str,
    last: Option<&String>,
) -> io::Result<Option<String>> {
    let present = hash_in_box(root, path);
    if present.as_deref() == Some(hash) || (present.is_some() && last.is_some_and(|last| last == hash)) {
        return Ok(None);
    }
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
    let (parent, name) = (directory(root, parent)?, name.to_string_lossy());
    let is_boxs_own = hash_in_box(root, path).is_some_and(|present| Some(&present) != last);
    let kept = if is_boxs_own { Some(set_aside(&parent, &name)?) } else { None };
    let draft = format!("{name}.{}.draft", std::process::id());
    let _ = rustix::fs::unlinkat(&parent, &draft, AtFlags::empty());
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    File::from(rustix::fs::openat(&parent, &draft, flags, Mode::RUSR | Mode::WUSR)?).write_all(content)?;
    rustix::fs::renameat(&parent, &draft, &parent, &*name)?;
    Ok(kept)
}

fn set_aside(parent: &OwnedFd, name: &str) -> io::Result<String> {
    let inode = rustix::fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)?.st_ino;
    let rename = |kept: String| {
        rustix::fs::renameat_with(parent, name, parent, &kept, RenameFlags::NOREPLACE).map(|()| kept)
    };
    Ok(rename(format!("{name}.box")).or_else(|_| rename(format!("{name}.box-{inode}")))?)
}

/// Makes a directory and its parents. Whatever else has one's name is set aside.
fn directory(root: BorrowedFd<'_>, path: &Path) -> io::Result<OwnedFd> {
    let open = || open_exact(root, path, OFlags::PATH | OFlags::DIRECTORY);
    if let Ok(found) = open() {
        return Ok(found);
    }
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
    let parent = directory(root, parent)?;
    if rustix::fs::mkdirat(&parent, name, Mode::RWXU) == Err(Errno::EXIST) && open().is_err() {
        set_aside(&parent, &name.to_string_lossy())?;
        rustix::fs::mkdirat(&parent, name, Mode::RWXU)?;
    }
    Ok(open()?)
}

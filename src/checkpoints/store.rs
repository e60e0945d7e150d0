//! A project's saved contents, one file each, shared by its runs.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

use super::content::Content;
use crate::git::id::Hash;
use crate::state::create_private_dir;
use crate::text::printable_path;
use crate::workspace::files::transfer::copy_content;

/// In a project's directory.
pub const STORE_DIR: &str = "checkpoints";
/// In the store: the contents.
pub const OBJECTS_DIR: &str = "objects";
/// In the store: the last run's last snapshot, which spares the next run from reading every file.
pub const CACHE_FILE: &str = "snapshot";
/// In the store. Its users share a lock on it, and its time is that of the last collection of garbage.
pub const LOCK_FILE: &str = "lock";

/// Bytes that may still be used.
pub struct Budget(AtomicU64);

impl Budget {
    pub fn new(bytes: u64) -> Self {
        Self(bytes.into())
    }

    pub fn left(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub fn allows(&self, size: u64) -> bool {
        disk_size(size) <= self.left()
    }

    pub fn spend(&self, size: u64) -> io::Result<()> {
        let spent = self.0.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(disk_size(size)));
        spent.map(drop).map_err(|_| ErrorKind::StorageFull.into())
    }
}

/// Even the smallest file takes a block.
pub fn disk_size(size: u64) -> u64 {
    size.max(1).div_ceil(4096).saturating_mul(4096)
}

pub struct Store {
    pub dir: PathBuf,
    pub budget: Budget,
    /// What the budget was at first.
    room: u64,
    objects: PathBuf,
    _in_use: File,
}

impl Store {
    pub fn open(project: &Path) -> Result<Self> {
        let dir = project.join(STORE_DIR);
        let objects = dir.join(OBJECTS_DIR);
        let failed = || format!("cannot lock {}", printable_path(&dir));
        loop {
            create_private_dir(&dir)?;
            // `clean` may remove an empty store at any moment until we hold it.
            let in_use = match open_lock(&dir.join(LOCK_FILE)) {
                Err(error) if error.kind() == ErrorKind::NotFound && !dir.exists() => continue,
                opened => opened.with_context(failed)?,
            };
            in_use.lock_shared().with_context(failed)?;
            if in_use.metadata()?.nlink() > 0 {
                create_private_dir(&objects)?;
                return Ok(Self {
                    dir,
                    budget: Budget::new(u64::MAX),
                    room: u64::MAX,
                    objects,
                    _in_use: in_use,
                });
            }
        }
    }

    /// Also to half of the disk's free space: the log must never lack room for a checkpoint's sake.
    pub fn limit_to(&mut self, bytes: u64) {
        self.set_room(bytes.min(crate::paths::free_space(&self.objects) / 2));
    }

    pub fn set_room(&mut self, bytes: u64) {
        (self.budget, self.room) = (Budget::new(bytes), bytes);
    }

    /// The bytes that were added since the room was set.
    pub fn stored(&self) -> u64 {
        self.room - self.budget.left()
    }

    pub fn path(&self, content: &Content) -> PathBuf {
        self.objects.join(content.file_name())
    }

    /// A power cut can leave a file short.
    pub fn has(&self, content: &Content) -> bool {
        fs::metadata(self.path(content)).is_ok_and(|status| status.len() == content.size)
    }

    /// Returns the name of the copy, since the file may be changing.
    pub fn add_file(&self, hash: Hash, file: &File, largest: u64) -> io::Result<Content> {
        let size_of = |file: &File| match file.metadata()?.len() {
            size if size > largest => Err(io::Error::from(ErrorKind::FileTooLarge)),
            size => Ok(size),
        };
        self.budget.spend(size_of(file)?)?;
        let draft = NamedTempFile::new_in(&self.objects)?;
        copy(file, draft.as_file())?;
        let content = Content::of_file(hash, draft.as_file(), size_of(draft.as_file())?)?;
        draft.persist(self.path(&content))?;
        Ok(content)
    }

    /// `content` must be the name of these bytes.
    pub fn add_bytes(&self, content: &Content, bytes: &[u8]) -> io::Result<()> {
        if !self.has(content) {
            self.budget.spend(content.size)?;
            let mut draft = NamedTempFile::new_in(&self.objects)?;
            draft.write_all(bytes)?;
            draft.persist(self.path(content))?;
        }
        Ok(())
    }

    /// Drops a damaged copy.
    pub fn forget(&self, content: &Content) {
        let _ = fs::remove_file(self.path(content));
    }

    /// Fails unless the saved bytes still have this name.
    pub fn verified(&self, content: &Content) -> io::Result<File> {
        let file = File::open(self.path(content))?;
        if Content::of_file(content.hash(), &file, file.metadata()?.len())? != *content {
            return Err(io::Error::other("its saved copy is damaged"));
        }
        Ok(file)
    }

    pub fn read(&self, content: &Content) -> io::Result<Vec<u8>> {
        crate::workspace::files::read_at_most(&self.verified(content)?, content.size)
    }

    /// Makes these files of the state directory survive a power cut.
    pub fn flush(&self, files: &[PathBuf]) -> io::Result<()> {
        /// Beyond this, one flush of the whole file system is quicker.
        const MAX_ONE_BY_ONE: usize = 100;
        if files.len() > MAX_ONE_BY_ONE {
            return Ok(rustix::fs::syncfs(File::open(&self.objects)?)?);
        }
        files.iter().chain([&self.objects]).try_for_each(|path| File::open(path)?.sync_all())
    }
}

/// By reflink where the file system has it.
pub fn copy(from: &File, to: &File) -> io::Result<()> {
    rustix::fs::ioctl_ficlone(to, from).or_else(|_| copy_content(from, to))
}

/// Writable, since an exclusive lock on NFS needs that.
pub fn open_lock(path: &Path) -> io::Result<File> {
    File::options().read(true).append(true).create(true).open(path)
}

//! What is known about a file without reading it.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, SystemTime};

use rustix::fs::{AtFlags, FileType, StatxFlags, StatxTimestamp};
use serde::{Deserialize, Serialize};

const SECOND: i64 = 1_000_000_000;

/// Nanoseconds since 1970.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(i64);

impl Time {
    pub const MIN: Self = Self(i64::MIN);

    /// A time that no later change of any file is stamped before. It changes `scratch`'s times.
    ///
    /// Stamps come from a clock that lags by up to a tick, so the present time would be too late.
    /// Since Linux 6.13, changing a file whose stamp was just read moves that clock to the present,
    /// which also sets the changes of the last tick apart.
    pub fn mark(scratch: &File) -> io::Result<Self> {
        FileStatus::of(scratch)?;
        scratch.set_modified(SystemTime::now())?;
        let stamp = FileStatus::of(scratch)?.changed;
        // A file server's clock may be ahead of ours.
        let ours = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        Ok(stamp.min(Self(i64::try_from(ours).unwrap_or(i64::MAX))))
    }

    /// Like `mark`, but on older kernels it waits for the next tick, so that no earlier change counts.
    pub fn exact_mark(scratch: &File) -> io::Result<Self> {
        let first = Self::mark(scratch)?;
        for _ in 0..20 {
            if Self::mark(scratch)? > first {
                break;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        Self::mark(scratch)
    }

    pub fn is_since(self, mark: Self) -> bool {
        // Some file systems round down to one or two seconds.
        let slack = if self.0 % SECOND == 0 { 2 * SECOND } else { 0 };
        self.0.saturating_add(slack) >= mark.0
    }
}

impl From<StatxTimestamp> for Time {
    fn from(stamp: StatxTimestamp) -> Self {
        Self(stamp.tv_sec.saturating_mul(SECOND).saturating_add(stamp.tv_nsec.into()))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FileKind {
    File,
    Dir,
    Link,
    /// A FIFO, socket or device.
    Special,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileStatus {
    pub kind: FileKind,
    pub mode: u32,
    pub inode: u64,
    pub links: u32,
    pub size: u64,
    pub modified: Time,
    /// The one time that the box can't set.
    pub changed: Time,
    pub born: Option<Time>,
}

impl FileStatus {
    pub fn of(file: impl AsFd) -> io::Result<Self> {
        Self::at(file, c"")
    }

    pub fn at(dir: impl AsFd, name: impl rustix::path::Arg) -> io::Result<Self> {
        let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT | AtFlags::EMPTY_PATH;
        let raw = rustix::fs::statx(dir, name, flags, StatxFlags::BASIC_STATS | StatxFlags::BTIME)?;
        let kind = match FileType::from_raw_mode(raw.stx_mode.into()) {
            FileType::RegularFile => FileKind::File,
            FileType::Directory => FileKind::Dir,
            FileType::Symlink => FileKind::Link,
            _ => FileKind::Special,
        };
        Ok(Self {
            kind,
            mode: u32::from(raw.stx_mode) & 0o7777,
            inode: raw.stx_ino,
            links: raw.stx_nlink,
            size: raw.stx_size,
            modified: raw.stx_mtime.into(),
            changed: raw.stx_ctime.into(),
            born: (raw.stx_mask & StatxFlags::BTIME.bits() != 0).then(|| raw.stx_btime.into()),
        })
    }

    pub fn is_dir(&self) -> bool {
        self.kind == FileKind::Dir
    }

    pub fn changed_since(&self, mark: Time) -> bool {
        self.changed.is_since(mark)
    }

    /// Inode numbers are reused at once, so the time of birth counts too.
    pub fn is_same_file(&self, other: &Self) -> bool {
        (self.kind, self.inode, self.born) == (other.kind, other.inode, other.born)
    }
}

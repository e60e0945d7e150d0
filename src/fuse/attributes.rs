//! A file's status in the form that FUSE gives the kernel.

use std::time::{Duration, SystemTime};

use fuser::{FileAttr, INodeNo};
use rustix::fs::{FileType, Stat};

use super::dir::kind_of;

pub fn file_type(kind: FileType) -> fuser::FileType {
    match kind {
        FileType::Directory => fuser::FileType::Directory,
        FileType::Symlink => fuser::FileType::Symlink,
        _ => fuser::FileType::RegularFile,
    }
}

pub fn attributes(number: u64, stat: &Stat) -> FileAttr {
    let time = |seconds: i64, nanoseconds: u64| {
        let since = Duration::new(seconds.max(0).unsigned_abs(), nanoseconds as u32 % 1_000_000_000);
        SystemTime::UNIX_EPOCH.checked_add(since).unwrap_or(SystemTime::UNIX_EPOCH)
    };
    let modified = time(stat.st_mtime, stat.st_mtime_nsec);
    FileAttr {
        ino: INodeNo(number),
        size: stat.st_size.unsigned_abs(),
        blocks: stat.st_blocks.unsigned_abs(),
        atime: modified,
        mtime: modified,
        ctime: time(stat.st_ctime, stat.st_ctime_nsec),
        crtime: modified,
        kind: file_type(kind_of(stat)),
        perm: (stat.st_mode & 0o777) as u16,
        nlink: 1,
        // The box has no name for any other owner.
        uid: *OWNER,
        gid: *GROUP,
        rdev: 0,
        blksize: 1 << 17,
        flags: 0,
    }
}

static OWNER: std::sync::LazyLock<u32> = std::sync::LazyLock::new(|| rustix::process::geteuid().as_raw());
static GROUP: std::sync::LazyLock<u32> = std::sync::LazyLock::new(|| rustix::process::getegid().as_raw());

/// With number 0, this tells the kernel that a name is absent, in a way that it can keep.
pub const ABSENT: FileAttr = FileAttr {
    ino: INodeNo(0),
    size: 0,
    blocks: 0,
    atime: SystemTime::UNIX_EPOCH,
    mtime: SystemTime::UNIX_EPOCH,
    ctime: SystemTime::UNIX_EPOCH,
    crtime: SystemTime::UNIX_EPOCH,
    kind: fuser::FileType::RegularFile,
    perm: 0,
    nlink: 0,
    uid: 0,
    gid: 0,
    rdev: 0,
    blksize: 0,
    flags: 0,
};

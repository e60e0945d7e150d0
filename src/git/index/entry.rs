//! One entry of the index.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::Stat;
use serde::{Deserialize, Serialize};

use crate::git::id::Id;

const ASSUME_UNCHANGED: u16 = 0x8000;
const STAGE: u16 = 0x3000;
const SKIP_WORKTREE: u16 = 0x4000;
const INTENT_TO_ADD: u16 = 0x2000;
/// Places in an entry's status.
const CHANGED: usize = 0;
const MODIFIED: usize = 2;
const SIZE: usize = 8;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub path: Vec<u8>,
    pub mode: u32,
    pub id: Id,
    /// The file's times, device, inode, owner, group and size, when git last read it.
    pub status: [u32; 9],
    /// Without the name's length and the mark of extended flags.
    pub flags: u16,
    pub extended_flags: u16,
}

impl Entry {
    pub const FLAGS: u16 = ASSUME_UNCHANGED | STAGE;
    pub const EXTENDED_FLAGS: u16 = SKIP_WORKTREE | INTENT_TO_ADD;
    pub const LINK: u32 = 0o120000;
    pub const GITLINK: u32 = 0o160000;
    /// In a sparse index, it stands for a whole tree.
    pub const DIRECTORY: u32 = 0o040000;

    pub fn new(path: Vec<u8>, mode: u32, id: Id) -> Self {
        Self { path, mode, id, status: [0; 9], flags: 0, extended_flags: 0 }
    }

    pub fn relative_path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.path))
    }

    /// Not 0 for the sides of a conflict.
    pub fn stage(&self) -> u16 {
        (self.flags & STAGE) >> 12
    }

    /// Whether it is another repository, which `git status` enters.
    pub fn is_gitlink(&self) -> bool {
        self.mode == Self::GITLINK
    }

    pub fn is_checked_out(&self) -> bool {
        self.extended_flags & SKIP_WORKTREE == 0
    }

    pub fn set_checked_out(&mut self, is_checked_out: bool) {
        self.extended_flags &= !SKIP_WORKTREE;
        self.extended_flags |= if is_checked_out { 0 } else { SKIP_WORKTREE };
    }

    /// Whether git is told not to look at its file.
    pub fn is_marked(&self) -> bool {
        self.flags & ASSUME_UNCHANGED != 0 || !self.is_checked_out()
    }

    pub fn unmark(&mut self) {
        self.flags &= !ASSUME_UNCHANGED;
        self.set_checked_out(true);
    }

    /// Whether its status is this one, of which git keeps the low bits.
    pub fn caches(&self, stat: &Stat) -> bool {
        [CHANGED, MODIFIED, SIZE].map(|at| self.status[at])
            == [stat.st_ctime, stat.st_mtime, stat.st_size].map(|number| number as u32)
    }

    /// Whether a commit would hold it.
    pub fn is_settled(&self) -> bool {
        self.stage() == 0 && self.extended_flags & INTENT_TO_ADD == 0
    }

    /// Whether its object must exist.
    pub fn is_stored(&self) -> bool {
        self.extended_flags & INTENT_TO_ADD == 0
    }

    /// For a newer index than the one written at this time, which git would trust although the file may
    /// have changed within the same second. A size of 0 makes git read the file.
    pub fn doubted_since(&self, written: i64) -> Self {
        let mut entry = self.clone();
        if i64::from(entry.status[MODIFIED]) >= written {
            entry.status[SIZE] = 0;
        }
        entry
    }

    /// All but its path and the cached status, which `git status` alone rewrites.
    pub fn staged(&self) -> (u32, Id, u16, u16) {
        (self.mode, self.id, self.flags, self.extended_flags)
    }

    /// Whether git would take it from a tree.
    pub fn is_valid(&self) -> bool {
        [0o100644, 0o100755, Self::LINK, Self::GITLINK].contains(&self.mode)
            && is_valid_path(&self.path, self.mode == Self::LINK)
    }
}

/// Whether a commit would get the same from both, each all the entries of one path.
pub fn same_content(a: &[Entry], b: &[Entry]) -> bool {
    let content = |entry: &Entry| (entry.mode, entry.id, entry.stage(), entry.is_stored());
    a.iter().map(content).eq(b.iter().map(content))
}

/// Whether both stage the same. `git status` alone rewrites entries, for their cached times.
pub fn stage_the_same(a: &[Entry], b: &[Entry]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.path == b.path && a.staged() == b.staged())
}

/// Git's `verify_path`, with its protections for NTFS and HFS+.
pub fn is_valid_path(path: &[u8], is_link: bool) -> bool {
    let is_ignored = |c: &char| matches!(c, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}' | '\u{feff}');
    let is_reserved = |part: &[u8]| {
        if part.first().is_none_or(|first| first.is_ascii() && !b".gG".contains(first)) {
            return false;
        }
        let name: String = String::from_utf8_lossy(part).chars().filter(|c| !is_ignored(c)).collect();
        let name =
            name.split(':').next().unwrap_or_default().trim_end_matches([' ', '.']).to_ascii_lowercase();
        let is_modules = name == ".gitmodules" || name.starts_with("gitmod~") || name.starts_with("gi7eba~");
        name == ".git" || name == "git~1" || (is_link && is_modules)
    };
    path.len() < 4096
        && path.split(|byte| *byte == b'/').all(|part| !matches!(part, b"" | b"." | b".."))
        && !path.split(|byte| b"/\\".contains(byte)).any(is_reserved)
}

//! A file that the box wants to run or load.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use rustix::fs::{Access, FileType, Mode, OFlags, Stat, StatVfsMountFlags};
use rustix::io::{Errno, Result};

use super::caller::{errno_of, path_of};
use crate::fd::{descriptor_path, identity, open_exact};
use crate::run::Run;
use crate::shebang::HEAD_SIZE;
use crate::tier::Tier;

pub const ELF_MAGIC: &[u8] = b"\x7fELF";

pub struct Program {
    pub fd: OwnedFd,
    pub stat: Stat,
    pub on_executable_mount: bool,
}

impl Program {
    pub fn new(fd: OwnedFd) -> Result<Self> {
        let stat = rustix::fs::fstat(&fd)?;
        let on_executable_mount = !rustix::fs::fstatvfs(&fd)?.f_flag.contains(StatVfsMountFlags::NOEXEC);
        Ok(Self { fd, stat, on_executable_mount })
    }

    pub fn is_regular(&self) -> bool {
        FileType::from_raw_mode(self.stat.st_mode).is_file()
    }

    /// What `access(X_OK)` would say if the mount were executable.
    pub fn has_execute_permission(&self) -> bool {
        let is_ours = self.stat.st_uid == rustix::process::geteuid().as_raw();
        self.is_regular() && self.stat.st_mode & if is_ours { 0o100 } else { 0o011 } != 0
    }

    pub fn permits(&self, access: Access) -> Result<()> {
        rustix::fs::access(descriptor_path(&self.fd), access)
    }

    /// Its real path and the same file opened by it, if that is how this tier reaches it. It isn't
    /// for a deleted file, a memfd, or a file of the host's that only came in as a standard stream.
    pub fn in_view(&self, run: &Run, view: Tier) -> Option<(PathBuf, Self)> {
        let path = path_of(&self.fd).ok()?;
        let found = open_exact(run.jail.root(view), &path, OFlags::PATH).and_then(Self::new).ok()?;
        (identity(&found.stat) == identity(&self.stat)).then_some((path, found))
    }

    /// Only a regular file with content: nothing of /proc, and nothing whose opening could wait.
    pub fn open_for_reading(&self) -> Result<File> {
        if !self.is_regular() || self.stat.st_size == 0 {
            return Err(Errno::NOEXEC);
        }
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        rustix::fs::open(descriptor_path(&self.fd), flags, Mode::empty()).map(File::from)
    }

    pub fn head(&self) -> Result<Vec<u8>> {
        let mut head = vec![0; HEAD_SIZE];
        let length = self.open_for_reading()?.read_at(&mut head, 0).map_err(|error| errno_of(&error))?;
        head.truncate(length);
        Ok(head)
    }
}

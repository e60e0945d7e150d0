//! The arguments of an exec.

use std::os::fd::RawFd;

/// The kernel's limit on arguments and environment together.
pub const MAX_LIST_BYTES: usize = 6 << 20;

/// The arguments of `execveat`.
pub struct Call {
    /// Which argument of the real call is the path.
    pub path_index: usize,
    pub directory: RawFd,
    pub path: u64,
    pub argv: u64,
    pub envp: u64,
    pub flags: libc::c_int,
}

impl Call {
    pub fn new(path_index: usize, [directory, path, argv, envp, flags]: [u64; 5]) -> Self {
        Self { path_index, directory: directory as RawFd, path, argv, envp, flags: flags as libc::c_int }
    }
}

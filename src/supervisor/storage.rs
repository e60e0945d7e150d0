//! Watches what the box stores outside the workspace: its private homes, and its temporary files.

use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::fs::{AtFlags, FileType};

use crate::jail::protocol::Handle;
use crate::paths::{free_space, resolve};
use crate::retention::HOMES;
use crate::run::{Run, Service};
use crate::status::KILLED;
use crate::text::size;
use crate::workspace::files::walk::LONGEST_PATH;
use crate::workspace::files::{Opener, names};

const INTERVAL: Duration = Duration::from_millis(500);
/// The homes are measured each time that their disk has lost this part of their limit.
const PARTS: u64 = 16;

pub struct Storage {
    run: Arc<Run>,
    /// Of the state directory's disk, before the command started.
    free: u64,
    was_full: Arc<AtomicBool>,
}

impl Storage {
    pub fn new(run: &Arc<Run>) -> Self {
        Self { run: Arc::clone(run), free: free_space(&run.dir), was_full: Arc::default() }
    }

    /// What the user should hear at exit.
    pub fn finish(self) -> Option<String> {
        let status = rustix::fs::fstatvfs(self.run.jail.standard(Handle::Temporary)).ok()?;
        (self.was_full.load(Ordering::Relaxed) || status.f_bavail == 0).then(|| {
            format!(
                "the box's temporary directories filled their {}: raise limits.temporary if the work needs more",
                size(status.f_blocks * status.f_frsize)
            )
        })
    }
}

impl Service for Storage {
    fn sockets(&self) -> Vec<BorrowedFd<'_>> {
        Vec::new()
    }

    fn start(&mut self) -> Result<()> {
        let (run, free, was_full) = (Arc::clone(&self.run), self.free, Arc::clone(&self.was_full));
        let thread = std::thread::Builder::new().name("storage".into()).stack_size(256 << 10);
        thread
            .spawn(move || watch(&run, free, &was_full))
            .map(drop)
            .context("cannot start a thread for limits.home")
    }
}

/// Returns only after it has stopped the run.
fn watch(run: &Run, mut most_free: u64, was_full: &AtomicBool) {
    let limit = run.policy.limits.home.value;
    loop {
        std::thread::sleep(INTERVAL);
        if rustix::fs::fstatvfs(run.jail.standard(Handle::Temporary)).is_ok_and(|it| it.f_bavail == 0) {
            was_full.store(true, Ordering::Relaxed);
        }
        let free = free_space(&run.dir);
        most_free = most_free.max(free);
        if most_free - free < limit / PARTS {
            continue;
        }
        most_free = free;
        let project = resolve(&run.policy.dirs.project(&run.policy.workspace));
        if disk_usage(HOMES.map(|home| project.join(home)).into()) > limit {
            let reason = format!(
                "stopped, since this project's private homes hold over {}: raise limits.home, \
                 or delete files from ~ in a box",
                size(limit)
            );
            return run.stop(KILLED, reason);
        }
    }
}

/// In bytes. A file with several names counts in equal parts under each.
fn disk_usage(mut directories: Vec<PathBuf>) -> u64 {
    let (opener, mut total) = (Opener::default(), 0_u64);
    while let Some(path) = directories.pop() {
        let Ok(dir) = opener.open_dir(&path) else { continue };
        for name in names(dir.as_fd()).unwrap_or_default() {
            let Ok(status) = rustix::fs::statat(&dir, &name, AtFlags::SYMLINK_NOFOLLOW) else { continue };
            let bytes = u64::try_from(status.st_blocks).unwrap_or(0).saturating_mul(512);
            if !FileType::from_raw_mode(status.st_mode).is_dir() {
                total = total
                    .saturating_add(bytes / (usize::try_from(status.st_nlink).unwrap_or(1) as u64).max(1));
            } else if path.as_os_str().len() < LONGEST_PATH {
                total = total.saturating_add(bytes);
                directories.push(path.join(name));
            }
        }
    }
    total
}

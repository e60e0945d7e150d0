//! Approximate limits, by reading the box's own `/proc`.

use std::fs;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use super::breach::{Breach, field};
use crate::fd::descriptor_path;
use crate::jail::protocol::Handle;
use crate::policy::Limits;
use crate::run::Run;

pub struct Poller {
    proc: OwnedFd,
    temporary: OwnedFd,
}

/// The time between two looks: short, but a large box mustn't cost more than a tenth of a core.
pub fn pause(last_look: Duration) -> Duration {
    (last_look * 10).clamp(Duration::from_millis(50), Duration::from_millis(500))
}

impl Poller {
    /// Before CMD starts, while the box's paths are still ours.
    pub fn new(run: &Run) -> Result<Self> {
        let root = run.jail.root(run.policy.top_tier());
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let proc = openat2(root, "proc", flags, Mode::empty(), ResolveFlags::IN_ROOT)?;
        if let Some(count) = run.policy.limits.processes {
            brake_forks(run, count);
        }
        Ok(Self { proc, temporary: run.jail.standard(Handle::Temporary).try_clone_to_owned()? })
    }

    pub fn breach(&self, limits: &Limits) -> Result<Option<Breach>> {
        let too_many = |count: u64| limits.processes.filter(|limit| count > *limit).map(Breach::Processes);
        let mut processes = Vec::new();
        for entry in fs::read_dir(descriptor_path(&self.proc))? {
            let entry = entry?;
            // Init is ours, so it doesn't count.
            if entry
                .file_name()
                .to_str()
                .and_then(|name| name.parse::<u32>().ok())
                .is_some_and(|pid| pid != 1)
            {
                processes.push(entry.path());
            }
            // A fork bomb leaves us little time to run: don't finish the list first.
            if let Some(breach) = too_many(processes.len() as u64) {
                return Ok(Some(breach));
            }
        }
        let usages: Vec<_> = processes.into_iter().filter_map(Usage::read).collect();
        if let Some(breach) = too_many(usages.iter().map(|usage| usage.threads).sum()) {
            return Ok(Some(breach));
        }
        // Resident sizes are cheap to read but count shared pages many times, so they only raise suspicion.
        let exceeded = |limit: &u64| {
            self.total(usages.iter().map(|usage| usage.resident)) > *limit
                && self.total(usages.iter().map(Usage::proportional)) > *limit
        };
        Ok(limits.memory.filter(exceeded).map(Breach::Memory))
    }

    /// In bytes. Shared memory is mostly mapped temporary files, so the two aren't added.
    fn total(&self, sizes: impl Iterator<Item = Size>) -> u64 {
        let (private, shared) = sizes.fold((0, 0), |sum, size| (sum.0 + size.private, sum.1 + size.shared));
        let status = rustix::fs::fstatvfs(&self.temporary);
        let files = status.map_or(0, |status| (status.f_blocks - status.f_bfree) * status.f_frsize);
        private * 1024 + (shared * 1024).max(files)
    }
}

/// Has the kernel refuse forks well past the limit, which bounds a bomb between two looks. It counts
/// within the box's user namespace, and exempts root.
fn brake_forks(run: &Run, limit: u64) {
    let present = getrlimit(Resource::Nproc).current.unwrap_or(u64::MAX);
    let cap = Some(limit.saturating_mul(2).saturating_add(64).min(present));
    if let Some(init) = Pid::from_raw(run.jail.init_pid().cast_signed()) {
        let _ = prlimit(Some(init), Resource::Nproc, Rlimit { current: cap, maximum: cap });
    }
}

/// In KiB.
#[derive(Clone, Copy, Default)]
struct Size {
    private: u64,
    shared: u64,
}

impl Size {
    fn parse(text: &str, [anonymous, swapped, shared]: [&str; 3]) -> Option<Self> {
        let private = field(text, anonymous)? + field(text, swapped).unwrap_or(0);
        Some(Self { private, shared: field(text, shared)? })
    }
}

struct Usage {
    /// The directory of a thread that has the process's memory.
    dir: PathBuf,
    threads: u64,
    resident: Size,
}

impl Usage {
    /// `None` if the process is gone.
    fn read(process: PathBuf) -> Option<Self> {
        let read = |dir: PathBuf| {
            let status = String::from_utf8_lossy(&fs::read(dir.join("status")).ok()?).into_owned();
            Some((
                dir,
                field(&status, "Threads:")?,
                Size::parse(&status, ["RssAnon:", "VmSwap:", "RssShmem:"]),
            ))
        };
        let mut found = read(process)?;
        if found.2.is_none() {
            // The first thread has exited, and any others still hold the memory.
            let threads = fs::read_dir(found.0.join("task")).ok()?;
            found = threads
                .filter_map(|thread| read(thread.ok()?.path()))
                .find(|found| found.2.is_some())
                .unwrap_or(found);
        }
        let (dir, threads, resident) = found;
        Some(Self { dir, threads, resident: resident.unwrap_or_default() })
    }

    fn proportional(&self) -> Size {
        match fs::read_to_string(self.dir.join("smaps_rollup")) {
            Ok(text) => Size::parse(&text, ["Pss_Anon:", "SwapPss:", "Pss_Shmem:"]).unwrap_or(self.resident),
            Err(error)
                if error.kind() != std::io::ErrorKind::PermissionDenied && !self.dir.join("exe").exists() =>
            {
                Size::default()
            }
            Err(_) => self.resident,
        }
    }
}

//! Approximate limits, by reading the box's own `/proc`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use rustix::fs::{Mode, OFlags, ResolveFlags, fstatfs, openat2};
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use super::breach::{Breach, field};
use crate::fd::descriptor_path;
use crate::policy::Limits;
use crate::run::Run;

/// The box's writable directories that may be held in memory.
const SCRATCH: [&str; 3] = ["tmp", "var/tmp", "dev/shm"];

pub struct Poller {
    proc: OwnedFd,
    /// One directory of each such file system.
    scratch: Vec<File>,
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
        let open = |path| openat2(root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT);
        let mut scratch = BTreeMap::new();
        for dir in SCRATCH.into_iter().filter_map(|path| open(path).ok()).map(File::from) {
            // A grant can put the host's own directory there, and what that holds is not the box's.
            let is_granted = |path| {
                fs::metadata(Path::new("/").join(path))
                    .is_ok_and(|host| dir.metadata().is_ok_and(|own| own.dev() == host.dev()))
            };
            if fstatfs(&dir)?.f_type == libc::TMPFS_MAGIC && !SCRATCH.into_iter().any(is_granted) {
                scratch.insert(dir.metadata()?.dev(), dir);
            }
        }
        if let Some(count) = run.policy.limits.processes {
            brake_forks(run, count);
        }
        Ok(Self { proc: open("proc")?, scratch: scratch.into_values().collect() })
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

    /// In bytes. Shared memory is mostly mapped scratch files, so the two aren't added.
    fn total(&self, sizes: impl Iterator<Item = Size>) -> u64 {
        let (private, shared) = sizes.fold((0, 0), |sum, size| (sum.0 + size.private, sum.1 + size.shared));
        let file_systems = self.scratch.iter().filter_map(|dir| rustix::fs::fstatvfs(dir).ok());
        let files = file_systems.map(|status| (status.f_blocks - status.f_bfree) * status.f_frsize).sum();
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

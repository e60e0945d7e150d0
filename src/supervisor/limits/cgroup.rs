//! Exact limits, in a cgroup v2 of the box's own.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{Access, access};

use super::breach::{Breach, field};
use crate::policy::Limits;
use crate::run::Run;
use crate::runs::{CGROUP_LINK, remove_cgroup};

const MOUNT: &str = "/sys/fs/cgroup";

/// The largest number that `pids.max` takes.
const MAX_PIDS: u64 = 1 << 22;

/// Where the box's cgroup can go.
pub struct Parent {
    parent: PathBuf,
    /// The cap of the cgroup that the box leaves.
    pids_max: Option<u64>,
}

/// A cgroup that holds processes can't have limited children, so the box's goes beside ours. Only the
/// root is exempt.
pub fn find_place() -> Result<Parent> {
    let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let own =
        membership.lines().find_map(|line| line.strip_prefix("0::/")).filter(|own| !own.starts_with(".."));
    let own = Path::new(MOUNT).join(own.context("this process is in no cgroup v2")?);
    let read = |name| fs::read_to_string(own.join(name)).unwrap_or_default();
    let controllers = read("cgroup.controllers");
    ensure!(
        ["memory", "pids"]
            .iter()
            .all(|wanted| controllers.split_ascii_whitespace().any(|name| name == *wanted)),
        "cgroup v2 doesn't offer this process the memory and pids controllers"
    );
    let is_root = !own.join("cgroup.type").exists();
    let parent = if is_root { Some(&*own) } else { own.parent().filter(|parent| parent.starts_with(MOUNT)) };
    let writable = |dir: &&Path| {
        [dir, &*dir.join("cgroup.procs")].iter().all(|path| access(*path, Access::WRITE_OK).is_ok())
    };
    let parent = parent.filter(writable).context(
        "this user can't make a cgroup here (with systemd, start with `systemd-run --user --scope agentbox run …`)",
    )?;
    for cap in ["memory.max", "memory.high", "cpu.max", "io.max", "cpuset.cpus"] {
        let value = read(cap);
        ensure!(
            value.trim().is_empty() || value.starts_with("max"),
            "a new cgroup would escape this one's {cap}"
        );
    }
    Ok(Parent { parent: parent.to_owned(), pids_max: read("pids.max").trim().parse().ok() })
}

pub struct Cgroup {
    memory_events: File,
    pids_events: File,
    _dir: Removal,
}

/// Removes the cgroup of the run with this directory when it is dropped.
struct Removal(PathBuf);

impl Drop for Removal {
    fn drop(&mut self) {
        remove_cgroup(&self.0);
    }
}

impl Cgroup {
    /// Moves init, and so all that it will start, into a new cgroup with the run's limits.
    pub fn confine(run: &Run) -> Result<Self> {
        let Parent { parent, pids_max } = find_place()?;
        let dir = parent.join(format!("agentbox-{}", run.id));
        std::os::unix::fs::symlink(&dir, run.dir.join(CGROUP_LINK))?;
        let removal = Removal(run.dir.clone());
        fs::create_dir(&dir)?;
        if !dir.join("memory.max").exists() || !dir.join("pids.max").exists() {
            fs::write(parent.join("cgroup.subtree_control"), "+memory +pids")?;
        }
        let set = |name: &str, value: u64| fs::write(dir.join(name), value.to_string());
        let limits = &run.policy.limits;
        if let Some(bytes) = limits.memory {
            set("memory.max", bytes)?;
            if dir.join("memory.swap.max").exists() {
                set("memory.swap.max", 0)?;
            }
        }
        // Init is ours, so it doesn't count.
        let with_init = limits.processes.map(|count| count.saturating_add(1));
        set("pids.max", with_init.into_iter().chain(pids_max).fold(MAX_PIDS, u64::min))?;
        let open = |name| File::open(dir.join(name));
        let cgroup =
            Self { memory_events: open("memory.events")?, pids_events: open("pids.events")?, _dir: removal };
        set("cgroup.procs", run.jail.init_pid().into())?;
        Ok(cgroup)
    }

    /// Each has `POLLPRI` from a change until it is next read.
    pub fn event_files(&self) -> impl Iterator<Item = &File> {
        [&self.memory_events, &self.pids_events].into_iter()
    }

    pub fn breach(&self, limits: &Limits) -> Result<Option<Breach>> {
        let happened = |file: &File, event| -> Result<bool> {
            let mut text = [0; 512];
            let length = file.read_at(&mut text, 0)?;
            Ok(field(&String::from_utf8_lossy(&text[..length]), event).is_some_and(|count| count > 0))
        };
        let (memory, processes) =
            (happened(&self.memory_events, "oom")?, happened(&self.pids_events, "max")?);
        let memory = limits.memory.filter(|_| memory).map(Breach::Memory);
        Ok(memory.or(limits.processes.filter(|_| processes).map(Breach::Processes)))
    }
}

//! Exact limits, in a cgroup v2 of the box's own.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{Access, access};

use super::breach::{Breach, field};
use crate::policy::Limits;
use crate::runs::{CGROUP_LINK, Registration, remove_cgroup};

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
pub fn find_parent() -> Result<Parent> {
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
    dir: PathBuf,
    pids_max: Option<u64>,
    memory_events: File,
    pids_events: File,
    _removal: Removal,
}

/// Removes the cgroup of the run with this directory when it is dropped.
struct Removal(PathBuf);

impl Drop for Removal {
    fn drop(&mut self) {
        remove_cgroup(&self.0);
    }
}

impl Cgroup {
    /// Moves init, and so all that it will start, into a new cgroup, which has no limits yet.
    pub fn create(
        Parent { parent, pids_max }: Parent,
        registration: &Registration,
        init: u32,
    ) -> Result<Self> {
        let dir = parent.join(format!("agentbox-{}", registration.id));
        std::os::unix::fs::symlink(&dir, registration.dir.join(CGROUP_LINK))?;
        let removal = Removal(registration.dir.clone());
        fs::create_dir(&dir)?;
        if !dir.join("memory.max").exists() || !dir.join("pids.max").exists() {
            fs::write(parent.join("cgroup.subtree_control"), "+memory +pids")?;
        }
        let (memory_events, pids_events) =
            (File::open(dir.join("memory.events"))?, File::open(dir.join("pids.events"))?);
        fs::write(dir.join("cgroup.procs"), init.to_string())?;
        Ok(Self { dir, pids_max, memory_events, pids_events, _removal: removal })
    }

    pub fn limit(&self, limits: &Limits) -> Result<()> {
        let set = |name: &str, value: u64| fs::write(self.dir.join(name), value.to_string());
        if let Some(bytes) = limits.memory {
            set("memory.max", bytes)?;
            if self.dir.join("memory.swap.max").exists() {
                set("memory.swap.max", 0)?;
            }
        }
        // Init is ours, so it doesn't count.
        let with_init = limits.processes.map(|count| count.saturating_add(1));
        Ok(set("pids.max", with_init.into_iter().chain(self.pids_max).fold(MAX_PIDS, u64::min))?)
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
        Ok(match (limits.memory, limits.processes) {
            (Some(bytes), _) if memory => Some(Breach::Memory(bytes)),
            (_, Some(count)) if processes => Some(Breach::Processes(count)),
            _ => None,
        })
    }
}

//! The facts that a diagnosis rests on.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::fs::{FsWord, statfs};
use rustix::io::Errno;

use super::trial::{Trial, TrialResult};

const WSL2: &str = "microsoft";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Container {
    Docker,
    Podman,
    Kubernetes,
}

#[derive(Debug, Clone)]
pub struct Machine {
    /// As `uname -r` prints it.
    pub kernel: String,
    pub own_path: PathBuf,
    pub in_a_box: bool,
    pub container: Option<Container>,
    pub namespaces: TrialResult,
    pub listener: TrialResult,
    pub trace: TrialResult,
    pub landlock: Result<i64, Errno>,
    /// Whether something outside already filters this process's system calls.
    pub filtered: bool,
    pub apparmor_restricts: bool,
    /// The sysctl that forbids one of our namespaces, with a value that would allow it.
    pub forbidding_sysctl: Option<String>,
    pub yama_scope: Option<u64>,
    /// The file of root certificates, if the machine has one.
    pub roots: Option<&'static Path>,
    pub has_fuse: bool,
    /// Of the current directory.
    pub on_windows_drive: bool,
}

impl Machine {
    pub fn inspect() -> Self {
        let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
        Self {
            kernel: kernel(),
            own_path: std::env::current_exe().unwrap_or_else(|_| "agentbox".into()),
            in_a_box: crate::control::client::in_box(),
            container: container(),
            namespaces: Trial::Namespaces.outcome(),
            listener: Trial::Listener.outcome(),
            trace: Trial::Trace.outcome(),
            landlock: crate::sys::features::landlock_abi(),
            filtered: status.lines().any(|line| line == "Seccomp:\t2"),
            apparmor_restricts: sysctl("kernel.apparmor_restrict_unprivileged_userns") == Some(1),
            forbidding_sysctl: forbidding_sysctl(),
            yama_scope: sysctl("kernel.yama.ptrace_scope"),
            roots: crate::egress::system_bundle_path(),
            has_fuse: crate::fuse::is_available(),
            on_windows_drive: is_on_windows_drive(Path::new(".")),
        }
    }

    /// WSL1 writes `Microsoft`, and has no Linux kernel.
    pub fn is_wsl1(&self) -> bool {
        self.kernel.contains("Microsoft")
    }

    pub fn is_wsl2(&self) -> bool {
        self.kernel.contains(WSL2)
    }
}

/// WSL2 mounts them with 9p.
pub fn is_on_windows_drive(path: &Path) -> bool {
    const V9FS_MAGIC: FsWord = 0x0102_1997;
    statfs(path).is_ok_and(|status| status.f_type == V9FS_MAGIC) && kernel().contains(WSL2)
}

fn kernel() -> String {
    fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default().trim().to_owned()
}

fn sysctl(name: &str) -> Option<u64> {
    fs::read_to_string(Path::new("/proc/sys").join(name.replace('.', "/"))).ok()?.trim().parse().ok()
}

fn forbidding_sysctl() -> Option<String> {
    let counts = ["user", "mnt", "pid", "net", "ipc", "uts", "cgroup"];
    let counts = counts.map(|kind| (format!("user.max_{kind}_namespaces"), 15000));
    let mut settings = counts.into_iter().chain([("kernel.unprivileged_userns_clone".to_owned(), 1)]);
    settings.find(|(name, _)| sysctl(name) == Some(0)).map(|(name, value)| format!("{name}={value}"))
}

fn container() -> Option<Container> {
    if std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() {
        Some(Container::Kubernetes)
    } else if Path::new("/run/.containerenv").exists() {
        Some(Container::Podman)
    } else {
        Path::new("/.dockerenv").exists().then_some(Container::Docker)
    }
}

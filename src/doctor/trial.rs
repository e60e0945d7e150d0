//! The steps of a box's set-up, each tried alone in a child process, since none can be undone.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::{fs, io};

use clap::ValueEnum;
use nix::errno::Errno;
use nix::sched::{CloneFlags, unshare};
use nix::sys::ptrace;
use nix::unistd::Pid;
use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_change};
use rustix::process::{getegid, geteuid};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Trial {
    Namespaces,
    /// The part of `Namespaces` that needs the new pid namespace's first process.
    Proc,
    Listener,
    Trace,
    /// Waits for the end of its input.
    Idle,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    Start,
    UserNamespace,
    IdMaps,
    OtherNamespaces,
    Mount,
    PivotRoot,
    MountProc,
    Filter,
    Trace,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub step: Step,
    pub errno: i32,
}

pub type TrialResult = Result<(), Failure>;

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let action = match self.step {
            Step::Start => "start agentbox's own binary",
            Step::UserNamespace => "create a user namespace",
            Step::IdMaps => "map this user into a user namespace",
            Step::OtherNamespaces => "create mount, pid and network namespaces",
            Step::Mount => "mount in a user namespace",
            Step::PivotRoot => "change to a new root",
            Step::MountProc => "mount a fresh /proc",
            Step::Filter => "install a seccomp listener",
            Step::Trace => "trace a child process",
        };
        write!(f, "cannot {action} ({})", Errno::from_raw(self.errno).desc())
    }
}

impl Trial {
    /// Runs the trial in a child process.
    pub(super) fn outcome(self) -> TrialResult {
        let output = at(Step::Start, self.command().output())?;
        // Some outer filters kill where others refuse.
        let killed = output.status.signal() == Some(libc::SIGSYS);
        let step = if killed { self.first_step() } else { Step::Start };
        serde_json::from_slice(&output.stdout).unwrap_or(Err(Failure { step, errno: libc::EPERM }))
    }

    /// The child's side: returns what it must print.
    pub fn perform(self) -> String {
        let outcome = match self {
            Self::Namespaces => enter_namespaces(),
            Self::Proc => mount_proc_and_pivot(),
            Self::Listener => at(Step::Filter, take_listener()),
            Self::Trace => trace_child(),
            Self::Idle => at(Step::Start, io::copy(&mut io::stdin(), &mut io::sink())).map(drop),
        };
        serde_json::json!(outcome).to_string()
    }

    fn first_step(self) -> Step {
        match self {
            Self::Namespaces => Step::UserNamespace,
            Self::Proc => Step::MountProc,
            Self::Listener => Step::Filter,
            Self::Trace => Step::Trace,
            Self::Idle => Step::Start,
        }
    }

    fn command(self) -> Command {
        let mut command = Command::new("/proc/self/exe");
        let name = self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default();
        command.args(["doctor", "--trial", &name]).stdin(Stdio::null()).stdout(Stdio::piped());
        command
    }
}

fn at<T>(step: Step, result: Result<T, impl Into<io::Error>>) -> Result<T, Failure> {
    result.map_err(|error| Failure { step, errno: error.into().raw_os_error().unwrap_or(libc::EIO) })
}

fn enter_namespaces() -> TrialResult {
    let (uid, gid) = (geteuid(), getegid());
    at(Step::UserNamespace, unshare(CloneFlags::CLONE_NEWUSER))?;
    // As root of the namespace, the child that tries /proc keeps its capabilities.
    at(Step::IdMaps, fs::write("/proc/self/setgroups", "deny"))?;
    at(Step::IdMaps, fs::write("/proc/self/uid_map", format!("0 {uid} 1")))?;
    at(Step::IdMaps, fs::write("/proc/self/gid_map", format!("0 {gid} 1")))?;
    let others = CloneFlags::CLONE_NEWNS
        | CloneFlags::CLONE_NEWPID
        | CloneFlags::CLONE_NEWNET
        | CloneFlags::CLONE_NEWIPC
        | CloneFlags::CLONE_NEWUTS
        | CloneFlags::CLONE_NEWCGROUP;
    at(Step::OtherNamespaces, unshare(others))?;
    let private = MountPropagationFlags::REC | MountPropagationFlags::PRIVATE;
    at(Step::Mount, mount_change("/", private))?;
    Trial::Proc.outcome()
}

fn mount_proc_and_pivot() -> TrialResult {
    // Anywhere else, the mounts below would cover somebody's files.
    if std::process::id() != 1 {
        return Err(Failure { step: Step::Start, errno: libc::EINVAL });
    }
    at(Step::Mount, unshare(CloneFlags::CLONE_NEWNS))?;
    at(Step::Mount, mount("tmpfs", "/dev", "tmpfs", MountFlags::empty(), None))?;
    at(Step::MountProc, crate::jail::root::new_proc())?;
    at(Step::PivotRoot, rustix::process::pivot_root("/dev", "/dev"))
}

fn take_listener() -> io::Result<()> {
    rustix::thread::set_no_new_privs(true)?;
    let code = (libc::BPF_RET | libc::BPF_K) as u16;
    let allow_all = libc::sock_filter { code, jt: 0, jf: 0, k: libc::SECCOMP_RET_ALLOW };
    crate::sys::seccomp::install_with_listener(&[allow_all]).map(drop)
}

fn trace_child() -> TrialResult {
    let mut child = at(Step::Start, Trial::Idle.command().stdin(Stdio::piped()).spawn())?;
    let seized = ptrace::seize(Pid::from_raw(child.id().cast_signed()), ptrace::Options::empty());
    let _ = child.kill();
    let _ = child.wait();
    at(Step::Trace, seized)
}

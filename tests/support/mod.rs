//! Runs the real binary in a scratch home and workspace.
#![allow(dead_code, reason = "each test binary uses its own part")]

use std::ffi::OsStr;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs};

use rustix::event::{PollFd, PollFlags, Timespec};

pub const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin";

/// For one command. It only keeps a broken test from holding up the suite.
const DEADLINE: Duration = Duration::from_secs(900);

pub fn binary() -> PathBuf {
    env::var_os("AGENTBOX_TEST_BINARY").map_or_else(|| env!("CARGO_BIN_EXE_agentbox").into(), PathBuf::from)
}

/// A file that `tests/setup` installs, such as `conda/bin/go`.
pub fn tool(relative: &str) -> PathBuf {
    let tools = env::var_os("AGENTBOX_TEST_TOOLS").unwrap_or_else(|| "/var/tmp/agentbox-test-tools".into());
    let path = Path::new(&tools).join(relative);
    assert!(path.exists(), "{} is missing: run tests/setup", path.display());
    path
}

pub struct Sandbox {
    _scratch: tempfile::TempDir,
    /// Holds the other two, and whatever a test keeps outside the box.
    pub root: PathBuf,
    pub home: PathBuf,
    pub workspace: PathBuf,
    flags: Vec<String>,
    env: Vec<(String, String)>,
}

impl Sandbox {
    pub fn new() -> Self {
        let scratch = tempfile::Builder::new().prefix("agentbox-test-").tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        let (home, workspace) = (root.join("home"), root.join("project"));
        fs::create_dir(&home).unwrap();
        fs::create_dir(&workspace).unwrap();
        Self { _scratch: scratch, root, home, workspace, flags: Vec::new(), env: Vec::new() }
    }

    /// Sets the policy file of every later `run`, dropping earlier flags.
    pub fn policy(&mut self, toml: &str) -> &mut Self {
        let path = self.write("../policy.toml", toml);
        self.flags = vec!["--policy".into(), path.display().to_string()];
        self
    }

    /// Adds flags to every later `run`.
    pub fn flags(&mut self, flags: &[&str]) -> &mut Self {
        self.flags.extend(flags.iter().map(ToString::to_string));
        self
    }

    /// Sets a variable on the host.
    pub fn env(&mut self, name: &str, value: impl AsRef<OsStr>) -> &mut Self {
        self.env.push((name.into(), value.as_ref().to_str().unwrap().into()));
        self
    }

    /// `~/x` is in the scratch home; other relative paths start at the workspace.
    pub fn path(&self, path: &str) -> PathBuf {
        match (path.strip_prefix("~/"), path.strip_prefix("../")) {
            (Some(rest), _) => self.home.join(rest),
            (_, Some(rest)) => self.root.join(rest),
            _ => self.workspace.join(path),
        }
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    pub fn write_executable(&self, path: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.write(path, content);
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        path
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    /// A program on the host, in the workspace, with only the scratch environment.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("HOME", &self.home).env("PATH", SYSTEM_PATH).env("LANG", "C.UTF-8");
        command.envs(self.env.iter().cloned()).current_dir(&self.workspace).stdin(Stdio::null());
        command
    }

    /// `agentbox ARGS…`
    pub fn agentbox(&self, args: &[&str]) -> Outcome {
        outcome(self.command(binary()).args(args))
    }

    /// `agentbox run FLAGS -- ARGV…`, not yet started.
    pub fn boxed(&self, argv: &[&str]) -> Command {
        let mut command = self.command(binary());
        command.arg("run").args(&self.flags).arg("--").args(argv);
        command
    }

    pub fn run(&self, argv: &[&str]) -> Outcome {
        outcome(&mut self.boxed(argv))
    }

    /// A shell script in a box.
    pub fn sh(&self, script: &str) -> Outcome {
        self.run(&["sh", "-c", script])
    }

    /// The same script with no box, for set-up and controls.
    pub fn unboxed(&self, script: &str) -> Outcome {
        outcome(self.command("sh").args(["-c", script]))
    }

    /// Starts a script in a box, with its stdin and stdout piped.
    pub fn start(&self, script: &str) -> Background {
        let mut command = self.boxed(&["sh", "-c", script]);
        Background(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap())
    }

    /// The latest run's audit events of one kind.
    pub fn events(&self, kind: &str) -> Vec<serde_json::Value> {
        let log = self.agentbox(&["log", "--json"]).ok();
        let events = log.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
        events.filter(|event| event["kind"] == kind).collect()
    }
}

impl Drop for Sandbox {
    /// A harness may outlive its terminal, and must not outlive its test.
    fn drop(&mut self) {
        for run in fs::read_dir(self.home.join(".local/state/agentbox/live")).into_iter().flatten().flatten()
        {
            let _ = self.command(binary()).arg("stop").arg(run.file_name()).current_dir("/").output();
        }
    }
}

/// A child that is killed when the test ends.
pub struct Background(pub Child);

impl Background {
    /// The next line of its stdout, without the newline; empty at the end.
    pub fn line(&mut self) -> String {
        use std::io::Read;
        let (stdout, mut line, mut byte) = (self.0.stdout.as_mut().unwrap(), Vec::new(), [0]);
        loop {
            await_readable(&*stdout, "a line");
            if stdout.read(&mut byte).unwrap() == 0 || byte == *b"\n" {
                break;
            }
            line.push(byte[0]);
        }
        String::from_utf8_lossy(&line).into_owned()
    }

    pub fn send(&mut self, line: &str) {
        use std::io::Write;
        writeln!(self.0.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    /// Closes its stdin and returns its exit status.
    pub fn wait(&mut self) -> i32 {
        drop(self.0.stdin.take());
        eventually("it exits", || self.0.try_wait().unwrap().is_some());
        status_code(self.0.wait().unwrap())
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[derive(Debug)]
pub struct Outcome {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// Asserts success and returns stdout without its last newlines.
    #[track_caller]
    pub fn ok(&self) -> String {
        assert_eq!(self.code, 0, "\n--- stdout\n{}\n--- stderr\n{}", self.stdout, self.stderr);
        self.stdout.trim_end().to_owned()
    }

    /// Asserts a failure whose output has this text.
    #[track_caller]
    pub fn fails_with(&self, text: &str) -> &Self {
        assert_ne!(self.code, 0, "{self:#?}");
        assert!(self.stderr.contains(text) || self.stdout.contains(text), "no {text:?} in {self:#?}");
        self
    }

    #[track_caller]
    pub fn exits(&self, code: i32) -> &Self {
        assert_eq!(self.code, code, "{self:#?}");
        self
    }
}

pub fn outcome(command: &mut Command) -> Outcome {
    let (_running, ended) = std::sync::mpsc::channel::<()>();
    let name = format!("{command:?}");
    std::thread::spawn(move || {
        if ended.recv_timeout(DEADLINE) == Err(std::sync::mpsc::RecvTimeoutError::Timeout) {
            let _ = rustix::io::write(std::io::stderr(), format!("{name} didn't end\n").as_bytes());
            std::process::exit(101);
        }
    });
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Outcome { code: status_code(output.status), stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

#[track_caller]
fn await_readable(source: impl std::os::fd::AsFd, what: &str) {
    let deadline = Timespec::try_from(DEADLINE).unwrap();
    let poll = || rustix::event::poll(&mut [PollFd::new(&source, PollFlags::IN)], Some(&deadline));
    assert_eq!(rustix::io::retry_on_intr(poll), Ok(1), "gave up waiting for {what}");
}

/// Negative if the process itself died of a signal.
fn status_code(status: std::process::ExitStatus) -> i32 {
    status.code().unwrap_or_else(|| -status.signal().unwrap())
}

/// Polls until the condition holds. The deadline only keeps a broken test from hanging.
#[track_caller]
pub fn eventually(what: &str, condition: impl FnMut() -> bool) {
    eventually_within(90, what, condition);
}

#[track_caller]
pub fn eventually_within(seconds: u64, what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(seconds);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// The dynamic loader, which can be asked to run a file.
pub fn loader() -> &'static str {
    if cfg!(target_arch = "aarch64") { "/lib/ld-linux-aarch64.so.1" } else { "/lib64/ld-linux-x86-64.so.2" }
}

/// A Perl program that takes its process tree's only seccomp listener, then runs its arguments.
pub fn listener_taker() -> String {
    format!(
        r#"my $allow = pack("SCCL", 6, 0, 0, 0x7fff0000);
        syscall({}, 38, 1, 0, 0, 0);
        my $fd = syscall({}, 1, 8, pack("Sx6P", 1, $allow));
        $fd >= 0 or die "seccomp: $!";
        exit(system(@ARGV) >> 8)"#,
        libc::SYS_prctl,
        libc::SYS_seccomp
    )
}

/// The host's processes that have this text in their command line.
pub fn processes_named(marker: &str) -> Vec<u32> {
    let pids =
        fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let has_marker = |pid: &u32| {
        fs::read(format!("/proc/{pid}/cmdline"))
            .is_ok_and(|line| String::from_utf8_lossy(&line).contains(marker))
    };
    pids.filter(has_marker).collect()
}

pub fn send_signal(pid: u32, signal: nix::sys::signal::Signal) {
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid as i32), signal).unwrap();
}

/// An argument for `sleep` that no other process has.
pub fn unique_duration() -> String {
    static NEXT: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);
    format!("300.{:07}{:03}", std::process::id(), NEXT.fetch_add(1, std::sync::atomic::Ordering::Relaxed))
}

//! A program that runs outside the box on its behalf: a host command, the reviewer, a secret's command.

mod resolve;

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open};

pub use self::resolve::NotFound;

use crate::lock;
use crate::policy::plan::Environment;
use crate::text::printable_path;

/// Made by [`HostProgram::resolve`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HostProgram {
    path: PathBuf,
    args: Vec<String>,
    env: Environment,
}

/// One call's input and bounds.
#[derive(Debug, Clone, Copy)]
pub struct Call<'a> {
    /// In place of the arguments that the program was resolved with.
    pub args: Option<&'a [String]>,
    pub stdin: &'a [u8],
    pub timeout: Duration,
    /// In bytes, for stdout and stderr together.
    pub max_output: usize,
    /// The program is killed when the other end of this pipe or socket closes.
    pub cancel: Option<BorrowedFd<'a>>,
}

impl Default for Call<'_> {
    fn default() -> Self {
        Self { args: None, stdin: &[], timeout: Duration::from_secs(30), max_output: 1 << 20, cancel: None }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum End {
    /// 128+N for signal N.
    Exited(u8),
    TimedOut,
    TooMuchOutput,
    Cancelled,
}

pub struct Output {
    pub end: End,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

/// The process groups of the programs that run now; `None` once the run is over.
static GROUPS: Mutex<Option<Vec<Pid>>> = Mutex::new(Some(Vec::new()));

/// Kills every program that still runs, and starts no more.
pub fn end_all() {
    for group in lock(&GROUPS).take().into_iter().flatten() {
        let _ = kill_process_group(group, Signal::KILL);
    }
}

impl HostProgram {
    /// The arguments that it was resolved with.
    pub fn args(&self) -> &[String] {
        &self.args
    }

    /// Runs it in `/` and waits, on this thread alone. Its process group is dead when this returns.
    pub fn run(&self, call: Call<'_>) -> Result<Output> {
        let mut output = Output { end: End::Cancelled, stdout: Vec::new(), stderr: Vec::new() };
        let mut child =
            self.spawn(&call).with_context(|| format!("cannot start {}", printable_path(&self.path)))?;
        let cut_short = collect(&mut child, &call, &mut output);
        // Until the leader is reaped, the group's number can't come to mean another.
        let group = Pid::from_child(&child);
        let _ = kill_process_group(group, Signal::KILL);
        if let Some(groups) = lock(&GROUPS).as_mut() {
            groups.retain(|other| *other != group);
        }
        let status = child.wait()?;
        let code = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1);
        output.end = cut_short?.unwrap_or(End::Exited(code as u8));
        Ok(output)
    }

    /// Starts it with one more argument and leaves it to itself, as a browser must outlive the run.
    pub fn launch(&self, argument: &str) -> Result<()> {
        let mut command = Command::new(&self.path);
        command.args(&self.args).arg(argument).env_clear().envs(&self.env).current_dir("/");
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        crate::sys::detach::detach(&mut command, None);
        let mut child =
            command.spawn().with_context(|| format!("cannot start {}", printable_path(&self.path)))?;
        std::thread::Builder::new().spawn(move || child.wait())?;
        Ok(())
    }

    fn spawn(&self, call: &Call<'_>) -> Result<Child> {
        // A file rather than a pipe, so that a program which doesn't read can't block us.
        let mut stdin = File::from(rustix::fs::memfd_create("stdin", rustix::fs::MemfdFlags::CLOEXEC)?);
        stdin.write_all(call.stdin)?;
        stdin.rewind()?;
        let mut command = Command::new(&self.path);
        command.arg0(&self.path).args(call.args.unwrap_or(&self.args));
        command.env_clear().envs(&self.env).current_dir("/");
        command.stdin(stdin).stdout(Stdio::piped()).stderr(Stdio::piped());
        crate::sys::detach::detach(&mut command, Some(Signal::KILL));
        let mut groups = lock(&GROUPS);
        let Some(groups) = groups.as_mut() else { bail!("the run has ended") };
        let child = command.spawn()?;
        groups.push(Pid::from_child(&child));
        Ok(child)
    }
}

/// Reads output until the program exits, or returns the bound that it met first.
fn collect(child: &mut Child, call: &Call<'_>, output: &mut Output) -> io::Result<Option<End>> {
    let started = Instant::now();
    let exit = pidfd_open(Pid::from_child(child), PidfdFlags::empty())?;
    let mut pipes = Vec::new();
    let ends = [child.stdout.take().map(OwnedFd::from), child.stderr.take().map(OwnedFd::from)];
    for (pipe, buffer) in ends.into_iter().flatten().zip([&mut output.stdout, &mut output.stderr]) {
        rustix::io::ioctl_fionbio(&pipe, true)?;
        pipes.push((File::from(pipe), buffer));
    }
    let mut room = call.max_output;
    loop {
        let Some(left) = call.timeout.checked_sub(started.elapsed()) else { return Ok(Some(End::TimedOut)) };
        let mut waits = vec![PollFd::new(&exit, PollFlags::IN)];
        waits.extend(call.cancel.as_ref().map(|cancel| PollFd::new(cancel, PollFlags::empty())));
        waits.extend(pipes.iter().map(|(pipe, _)| PollFd::new(pipe, PollFlags::IN)));
        match poll(&mut waits, Timespec::try_from(left).ok().as_ref()) {
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        if call.cancel.is_some() && !waits[1].revents().is_empty() {
            return Ok(Some(End::Cancelled));
        }
        let exited = !waits[0].revents().is_empty();
        let mut overflowed = false;
        pipes.retain_mut(|(pipe, buffer)| {
            let before = buffer.len();
            let read = pipe.take((room as u64).saturating_add(1)).read_to_end(buffer);
            overflowed |= buffer.len() - before > room;
            buffer.truncate(before.saturating_add(room));
            room -= buffer.len() - before;
            read.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
        });
        if overflowed || exited {
            return Ok(overflowed.then_some(End::TooMuchOutput));
        }
    }
}

//! Init's children, and their job control.

use std::collections::HashSet;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use nix::sched::CloneFlags;
use rustix::process::{Pid, Signal, WaitOptions};

use super::state::Init;
use crate::jail::protocol::{ChildCommand, ChildEvent, Spawn};
use crate::jail::{channel, file_server};
use crate::status::OWN_FAILURE;
use crate::sys::process::SingleThreaded;

struct Child {
    pid: Pid,
    socket: UnixStream,
    /// Init's controlling terminal, for CMD. Other jobs lead sessions of their own.
    terminal: Option<OwnedFd>,
}

#[derive(Default)]
pub struct Jobs {
    jobs: Vec<Child>,
    /// While the box is frozen, the processes that were stopped before, and stay so afterwards.
    frozen: Option<HashSet<Pid>>,
}

impl Jobs {
    pub fn sockets(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.jobs.iter().map(|job| job.socket.as_fd())
    }

    pub fn start(&mut self, init: &Init, spawn: &Spawn, fds: Vec<OwnedFd>) {
        let Ok([socket, stdin, stdout, stderr, held]) = <[OwnedFd; 5]>::try_from(fds) else { return };
        let (socket, held) = (UnixStream::from(socket), UnixStream::from(held));
        let streams = [stdin, stdout, stderr];
        let start = || -> io::Result<(Pid, Option<OwnedFd>)> {
            // CMD gets a parent in its own session: the kernel doesn't stop an orphaned job on Ctrl-Z.
            let attachment = spawn.terminal.filter(|_| spawn.is_cmd);
            let terminal = attachment.map(|attachment| streams[attachment.stream].try_clone()).transpose()?;
            terminal.as_ref().map(rustix::process::ioctl_tiocsctty).transpose()?;
            let child = || super::child::main(init, spawn, &socket, &streams, &held);
            if spawn.serves_files {
                return Ok((file_server::fork(init.root.sysctls.as_fd(), child)?, terminal));
            }
            Ok((SingleThreaded::check()?.fork(CloneFlags::empty(), child)?, terminal))
        };
        match start() {
            Ok((pid, terminal)) => self.jobs.push(Child { pid, socket, terminal }),
            Err(error) => {
                let _ = channel::send(
                    &socket,
                    &ChildEvent::Failed(format!("cannot start a process: {error}")),
                    &[],
                );
            }
        }
    }

    pub fn reap(&mut self) {
        while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED)
        {
            let Some(index) = self.jobs.iter().position(|job| job.pid == pid) else { continue };
            if let Some(signal) = status.stopping_signal() {
                if self.frozen.as_ref().is_none_or(|stopped_before| stopped_before.contains(&pid)) {
                    let _ = channel::send(&self.jobs[index].socket, &ChildEvent::Stopped(signal), &[]);
                }
                continue;
            }
            let code = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
            let event = ChildEvent::Exited(code.and_then(|code| code.try_into().ok()).unwrap_or(OWN_FAILURE));
            let _ = channel::send(&self.jobs.remove(index).socket, &event, &[]);
        }
    }

    pub fn handle_command(&mut self, index: usize) {
        let job = &self.jobs[index];
        match channel::receive(&job.socket) {
            Ok((ChildCommand::Signal { number, whole_group }, _)) => {
                let send = if whole_group {
                    rustix::process::kill_process_group
                } else {
                    rustix::process::kill_process
                };
                let _ = Signal::from_named_raw(number).map(|signal| send(job.pid, signal));
            }
            Ok((ChildCommand::Freeze, _)) => self.freeze(),
            Ok((ChildCommand::Thaw, _)) => thaw(&mut self.frozen),
            Ok((ChildCommand::Continue { foreground }, _)) => {
                if let Some(terminal) = &job.terminal {
                    let group = if foreground { job.pid } else { rustix::process::getpid() };
                    let _ = rustix::termios::tcsetpgrp(terminal, group);
                }
                thaw(&mut self.frozen);
                let _ = rustix::process::kill_process_group(job.pid, Signal::CONT);
            }
            // Whoever entered the box has gone.
            Err(_) => {
                let _ = rustix::process::kill_process_group(self.jobs.remove(index).pid, Signal::HUP);
            }
        }
    }

    fn freeze(&mut self) {
        self.frozen.get_or_insert_with(|| processes().filter(|&pid| is_stopped(pid)).collect());
        stop_group_leaders();
        let _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(-1), nix::sys::signal::Signal::SIGSTOP);
    }
}

/// A shell leads a group. It must stop before its job does, or it would take the terminal back.
fn stop_group_leaders() {
    let deadline = Instant::now() + Duration::from_millis(500);
    for pid in processes().filter(|&pid| !pid.is_init() && rustix::process::getpgid(Some(pid)) == Ok(pid)) {
        let stop = || rustix::process::kill_process(pid, Signal::STOP).is_ok();
        while stop() && matches!(state(pid), Some(b'R' | b'S')) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_micros(200));
        }
    }
}

/// Children first, so that a shell never finds its job stopped. A fork that was under way at the freeze
/// gives a child that is born stopped, and only a signal to its whole group reaches that one in time.
fn thaw(frozen: &mut Option<HashSet<Pid>>) {
    let Some(stopped_before) = frozen.take() else { return };
    let group_of = |pid: Pid| rustix::process::getpgid(Some(pid)).ok();
    let mixed: HashSet<_> = stopped_before.iter().copied().filter_map(group_of).chain([Pid::INIT]).collect();
    let paused: Vec<_> = processes().filter(|pid| !stopped_before.contains(pid)).collect();
    let mut groups = HashSet::new();
    let targets = paused.into_iter().filter_map(|pid| match group_of(pid).filter(|it| !mixed.contains(it)) {
        Some(group) => groups.insert(group).then_some((group, true)),
        None => Some((pid, false)),
    });
    for (id, is_group) in targets.collect::<Vec<_>>().into_iter().rev() {
        let send = if is_group { rustix::process::kill_process_group } else { rustix::process::kill_process };
        let _ = send(id, Signal::CONT);
    }
}

fn processes() -> impl Iterator<Item = Pid> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
}

fn is_stopped(pid: Pid) -> bool {
    state(pid) == Some(b'T')
}

fn state(pid: Pid) -> Option<u8> {
    let stat = std::fs::read(format!("/proc/{pid}/stat")).unwrap_or_default();
    stat.rsplit(|&byte| byte == b')').next()?.get(1).copied()
}

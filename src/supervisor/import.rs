//! Starts the harness before CMD, to have it take in the host's conversations.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::spawn;
use crate::exec::ExecState;
use crate::harness::imports::{Import, TIME_LIMIT, last_line, name_loss};
use crate::jail::channel;
use crate::jail::protocol::{ChildCommand, ChildEvent, Spawn};
use crate::run::Service;
use crate::status::KILLED;

/// So much is kept of the end of its output.
const TAIL: usize = 64 << 10;

/// Returns the services that are still to be started. An import that fails is named, and CMD starts
/// all the same.
pub fn run_all<'a, 's>(
    state: &Arc<ExecState>,
    imports: Vec<Import>,
    services: &'a mut [&'s mut dyn Service],
) -> Result<&'a mut [&'s mut dyn Service]> {
    if imports.is_empty() {
        return Ok(services);
    }
    services.iter_mut().try_for_each(|service| service.start())?;
    for import in imports {
        if let Err(error) = take_in(state, &import).and_then(|()| import.mark_done()) {
            name_loss(&state.run, &error);
        }
    }
    Ok(&mut [])
}

fn take_in(state: &Arc<ExecState>, import: &Import) -> Result<()> {
    let ((stdin, input), (output, stdout)) = (io::pipe()?, io::pipe()?);
    let spawn = Spawn { is_cmd: true, serves_files: false, terminal: None };
    let child = spawn::spawn(state, spawn, [stdin.as_fd(), stdout.as_fd(), stdout.as_fd()])?;
    drop((stdin, stdout));
    let job = spawn::release(state, child, &spawn::importer(&state.run, &import.importer))?;
    let ended = converse(&job, import, input, output);
    if ended.is_err() {
        let _ = channel::send(&job, &ChildCommand::Signal { number: libc::SIGKILL, whole_group: true }, &[]);
    }
    let (status, said) = ended?;
    ensure!(status == 0, "the harness couldn't take them in: status {status}, {}", last_line(&said));
    Ok(())
}

/// Returns the exit status, and the end of the output.
fn converse(
    job: &UnixStream,
    import: &Import,
    input: io::PipeWriter,
    output: io::PipeReader,
) -> Result<(u8, Vec<u8>)> {
    rustix::io::ioctl_fionbio(&input, true)?;
    // It is never read, so the signal goes on to CMD.
    let endings = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT]);
    let interruption = SignalFd::with_flags(&endings, SfdFlags::SFD_CLOEXEC)?;
    let (deadline, until) = (Instant::now() + TIME_LIMIT, import.importer.until.as_bytes());
    let (mut input, mut output, mut unsent, mut said) =
        (Some(input), Some(output), &import.input[..], Vec::new());
    loop {
        if unsent.is_empty() && memchr::memmem::find(&said, until).is_some() {
            input = None;
        }
        let left = deadline.checked_duration_since(Instant::now()).context("taking them in took too long")?;
        let mut polled = vec![PollFd::new(&interruption, PollFlags::IN), PollFd::new(job, PollFlags::IN)];
        polled.extend(output.iter().map(|pipe| PollFd::new(pipe, PollFlags::IN)));
        polled.extend(
            input.iter().filter(|_| !unsent.is_empty()).map(|pipe| PollFd::new(pipe, PollFlags::OUT)),
        );
        rustix::io::retry_on_intr(|| poll(&mut polled, Timespec::try_from(left).ok().as_ref()))?;
        let ready: Vec<bool> = polled.iter().map(|fd| !fd.revents().is_empty()).collect();
        ensure!(!ready[0], "the start was interrupted");

        if let Some(pipe) = output.as_mut().filter(|_| ready[2]) {
            let mut chunk = [0; TAIL];
            let count = pipe.read(&mut chunk)?;
            said.drain(..said.len().saturating_sub(TAIL));
            said.extend(&chunk[..count]);
            if count == 0 {
                output = None;
            }
        }
        match input.as_mut().map_or(Ok(0), |pipe| pipe.write(unsent)) {
            Ok(count) => unsent = &unsent[count..],
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            // Its status will say why it didn't read.
            Err(_) => input = None,
        }
        if ready[1] {
            match channel::receive(job) {
                Ok((ChildEvent::Exited(status), _)) => return Ok((status, said)),
                Ok(_) => {}
                Err(_) => return Ok((KILLED, said)),
            }
        }
    }
}

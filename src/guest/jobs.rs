//! Runs a stand-in's command in the guest's box, and carries its streams, signals and exit status.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags};
use rustix::pty::OpenptFlags;

use crate::exec::ExecState;
use crate::jail::channel;
use crate::jail::protocol::{Attachment, ChildCommand, ChildEvent, Spawn};
use crate::lock;
use crate::status::KILLED;
use crate::supervisor::{open_terminal_in_box, spawn};
use crate::tier::Tier;
use crate::vm::frame::MAX_PAYLOAD;
use crate::vm::link::Stream;
use crate::vm::messages::{self, Job, JobCommand, JobEvent, MAX_JOB, MAX_MESSAGE, Role, TERMINAL};
use crate::vm::splice::{copy, in_background};
use crate::vm::tty;

/// What is still carried after a job has ended, should something in the box keep writing.
const LAST_CHUNKS: usize = 256;

pub struct Jobs {
    state: Arc<ExecState>,
    count: AtomicU32,
    /// Our ends of the jobs' streams, by job and index, until their stand-ins come for them.
    waiting: Mutex<HashMap<(u32, usize), End>>,
}

struct End {
    file: File,
    /// Reads its end when the job has ended.
    ended: PipeReader,
    /// A terminal's slave, held open so that the master never reads a hang-up.
    _slave: Option<OwnedFd>,
}

impl Jobs {
    pub fn new(state: &Arc<ExecState>) -> Self {
        Self { state: Arc::clone(state), count: AtomicU32::new(0), waiting: Mutex::default() }
    }

    /// `finish` is called when CMD has ended, before the host hears of it.
    pub fn run(&self, control: Stream, finish: impl FnOnce()) -> io::Result<()> {
        let job: Job = messages::receive(&control, MAX_JOB)?;
        let (number, (ended, alive)) = (self.count.fetch_add(1, Ordering::Relaxed), io::pipe()?);
        let (reports, master) = match self.start(&job, number, &ended) {
            Ok(started) => started,
            Err(error) => return messages::send(&control, &JobEvent::Failed(format!("{error:#}"))),
        };
        messages::send(&control, &JobEvent::Started(number))?;
        let (control, init) = (Arc::new(control), reports.try_clone()?);
        let commands = Arc::clone(&control);
        in_background(move || {
            while messages::receive(&*commands, MAX_MESSAGE)
                .is_ok_and(|command| carry_out(command, &init, master.as_ref()).is_ok())
            {}
            // Init takes this for a hang-up.
            let _ = init.shutdown(Shutdown::Write);
        });
        let status = loop {
            match channel::receive(&reports) {
                Ok((ChildEvent::Exited(status), _)) => break status,
                Ok((ChildEvent::Stopped(signal), _)) => {
                    messages::send(&*control, &JobEvent::Stopped(signal))?
                }
                Ok(_) => {}
                Err(_) => break KILLED,
            }
        };
        if job.role == Role::Cmd {
            finish();
        }
        drop(alive);
        messages::send(&*control, &JobEvent::Exited(status))
    }

    /// Returns the socket on which init reports, and the terminal's master.
    fn start(&self, job: &Job, number: u32, ended: &PipeReader) -> Result<(UnixStream, Option<OwnedFd>)> {
        let (mut theirs, mut ours, mut master) = (HashMap::new(), Vec::new(), None);
        for index in (0..=TERMINAL).filter(|index| job.indices.contains(index)) {
            let (file, other) = match index {
                TERMINAL => self.open_terminal(job).context("cannot give the box a terminal")?,
                0 => io::pipe().map(|(reader, writer)| (writer.into(), reader.into()))?,
                _ => io::pipe().map(|(reader, writer)| (reader.into(), writer.into()))?,
            };
            let _slave = (index == TERMINAL).then(|| other.try_clone()).transpose()?;
            if index == TERMINAL {
                master = Some(file.try_clone()?);
            }
            ours.push(((number, index), End { file: file.into(), ended: ended.try_clone()?, _slave }));
            theirs.insert(index, other);
        }
        let stream = job.indices.iter().position(|index| *index == TERMINAL);
        let terminal = stream.map(|stream| Attachment { stream, foreground: job.foreground });
        let streams = job.indices.map(|index| theirs[&index].as_fd());
        let child = spawn::spawn(
            &self.state,
            Spawn { is_cmd: job.role != Role::Entered, serves_files: false, terminal },
            streams,
        )?;
        let reports = spawn::release(&self.state, child, &job.command)?;
        lock(&self.waiting).extend(ours);
        Ok((reports, master))
    }

    fn open_terminal(&self, job: &Job) -> io::Result<(OwnedFd, OwnedFd)> {
        let master = open_terminal_in_box(self.state.run.jail.root(Tier::Tools))?;
        rustix::io::ioctl_fionbio(&master, false)?;
        rustix::pty::unlockpt(&master)?;
        let slave = rustix::pty::ioctl_tiocgptpeer(
            &master,
            OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC,
        )?;
        job.terminal.iter().try_for_each(|settings| settings.apply(&slave))?;
        Ok((master, slave))
    }

    pub fn carry(&self, job: u32, index: usize, stream: Stream) -> io::Result<()> {
        let end = lock(&self.waiting).remove(&(job, index)).ok_or(io::ErrorKind::NotFound)?;
        if index == 0 {
            return copy(&stream, &end.file);
        }
        let stream = Arc::new(stream);
        if index == TERMINAL {
            let (keys, master) = (Arc::clone(&stream), end.file.try_clone()?);
            in_background(move || drop(copy(&*keys, master)));
        }
        let result = end.send_output(&stream).map(|()| stream.end());
        stream.abort();
        result
    }
}

impl End {
    /// Until the job has ended and nothing is left: what it left running may keep the other end open.
    fn send_output(&self, mut stream: &Stream) -> io::Result<()> {
        let (mut chunk, mut left) = (vec![0; MAX_PAYLOAD], LAST_CHUNKS);
        while left > 0 {
            let mut polled =
                [PollFd::new(&self.ended, PollFlags::IN), PollFd::new(&self.file, PollFlags::IN)];
            rustix::io::retry_on_intr(|| rustix::event::poll(&mut polled, None))?;
            left -= usize::from(!polled[0].revents().is_empty());
            match if polled[1].revents().is_empty() { 0 } else { (&self.file).read(&mut chunk)? } {
                0 => break,
                count => stream.write_all(&chunk[..count])?,
            }
        }
        Ok(())
    }
}

fn carry_out(command: JobCommand, init: &UnixStream, master: Option<&OwnedFd>) -> io::Result<()> {
    match command {
        JobCommand::Signal { number, whole_group } => {
            channel::send(init, &ChildCommand::Signal { number, whole_group }, &[])
        }
        JobCommand::Resize { rows, columns } => {
            master.map_or(Ok(()), |master| tty::resize(master, rows, columns))
        }
        JobCommand::Continue { foreground, terminal } => {
            terminal.zip(master).map(|(settings, master)| settings.apply(master)).transpose()?;
            channel::send(init, &ChildCommand::Continue { foreground }, &[])
        }
    }
}

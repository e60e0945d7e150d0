//! Stands in for a process of the guest, in the box around it, much as an ssh client does. The
//! supervisor treats it as it would the process itself.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Write};
use std::net::Shutdown;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::event::{PollFd, PollFlags};
use rustix::termios::{self, OptionalActions};

use super::messages::{self, Job, JobCommand, JobEvent, MAX_MESSAGE, Role, TERMINAL};
use super::places::{self, MONITOR_SOCKET};
use super::splice::{copy, in_background};
use super::tty::TerminalSettings;
use crate::box_paths::BIN_DIR;
use crate::egress::door::ToGuest;
use crate::fd::identity;
use crate::jail::protocol::Command;
use crate::status::OWN_FAILURE;
use crate::text::printable;

/// Its `argv[0]`.
pub const TITLE: &str = "agentbox stand-in";
/// Before each of the command's variables, so that none has an effect on the stand-in.
const PREFIX: &str = "GUEST_";

/// The command that stands in for another.
pub fn wrap(Command { program, name, args, env }: Command, role: Role) -> Command {
    let own = [format!("{role:?}").into(), program, name];
    let renamed = |(name, value): (OsString, _)| ([OsStr::new(PREFIX), &name].join(OsStr::new("")), value);
    Command {
        program: format!("{BIN_DIR}/agentbox").into(),
        name: TITLE.into(),
        args: own.into_iter().chain(args).collect(),
        env: env.into_iter().map(renamed).collect(),
    }
}

fn unwrap() -> Option<(Command, Role)> {
    let mut args = std::env::args_os().skip(1);
    let (role, program, name) = (args.next()?, args.next()?, args.next()?);
    let role =
        [Role::Cmd, Role::Importer, Role::Entered].into_iter().find(|it| role == *format!("{it:?}"))?;
    let renamed = |(name, value): (OsString, _)| {
        Some((OsStr::from_bytes(name.as_bytes().strip_prefix(PREFIX.as_bytes())?).into(), value))
    };
    Some((
        Command {
            program,
            name,
            args: args.collect(),
            env: std::env::vars_os().filter_map(renamed).collect(),
        },
        role,
    ))
}

pub fn main() -> u8 {
    run().unwrap_or_else(|error| {
        if error.is::<io::Error>() {
            // The monitor knows the cause, and is about to end the run with it.
            std::thread::sleep(Duration::from_secs(5));
        }
        let _ = write!(io::stderr(), "agentbox: {error:#}\r\n");
        OWN_FAILURE
    })
}

fn run() -> Result<u8> {
    let (command, role) = unwrap().context("a stand-in needs a command")?;
    let streams = [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()];
    let terminal = streams.into_iter().find(|stream| termios::isatty(stream));
    let indices = indices(streams);
    let foreground = terminal.is_some_and(is_in_foreground);
    let settings = terminal.map(TerminalSettings::of).transpose()?;
    let control = open(&ToGuest::Job)?;
    messages::send(&control, &Job { role, command, terminal: settings, foreground, indices })?;
    // Until now, Ctrl-C or a signal ends us, and with us a guest that is still booting.
    let job = match next_event(&control)? {
        JobEvent::Started(job) => job,
        JobEvent::Failed(cause) => bail!("the guest says: {}", printable(cause)),
        _ => bail!("the guest broke the protocol"),
    };
    let signals = take_signals()?;

    let mut stand_in = StandIn { control, terminal, keys: None, was_asked_to_stop: false };
    let mut outputs = Vec::new();
    for index in (0..=TERMINAL).filter(|index| indices.contains(index)) {
        let stream = open(&ToGuest::Stdio { job, index })?;
        let own = streams.get(index).copied().or(terminal).context("the terminal is gone")?;
        let own = File::from(own.try_clone_to_owned()?);
        if index == TERMINAL {
            stand_in.keys = Some(stream.try_clone()?);
        }
        if index == 0 {
            in_background(move || drop((copy(own, &stream), stream.shutdown(Shutdown::Write))));
        } else {
            outputs.push(std::thread::spawn(move || drop(copy(stream, own))));
        }
    }
    if foreground {
        stand_in.take_keyboard()?;
    }
    stand_in.resize()?;
    let status = stand_in.wait(&signals)?;
    // What the reader of our output does must not keep a signal from ending us.
    SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT]).thread_unblock()?;
    outputs.into_iter().for_each(|output| drop(output.join()));
    Ok(status)
}

fn indices(streams: [BorrowedFd<'_>; 3]) -> [usize; 3] {
    let file = |index: usize| rustix::fs::fstat(streams[index]).ok().map(|status| identity(&status));
    [0, 1, 2].map(|index| match index {
        _ if termios::isatty(streams[index]) => TERMINAL,
        2 if file(1) == file(2) => 1,
        _ => index,
    })
}

fn open(purpose: &ToGuest) -> io::Result<UnixStream> {
    let monitor = UnixStream::connect(places::socket(MONITOR_SOCKET))?;
    messages::send(&monitor, purpose)?;
    Ok(monitor)
}

fn next_event(control: &UnixStream) -> Result<JobEvent> {
    messages::receive(control, MAX_MESSAGE).context("lost the guest")
}

fn is_in_foreground(terminal: BorrowedFd<'_>) -> bool {
    termios::tcgetpgrp(terminal).is_ok_and(|group| group == rustix::process::getpgrp())
}

fn take_signals() -> io::Result<SignalFd> {
    use Signal::*;
    let taken = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH, SIGTSTP, SIGCONT];
    let taken = SigSet::from_iter(taken);
    (taken | SIGTTIN | SIGTTOU).thread_block()?;
    Ok(SignalFd::with_flags(&taken, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?)
}

struct StandIn {
    control: UnixStream,
    terminal: Option<BorrowedFd<'static>>,
    /// The stream to the guest's terminal, until we first have the keyboard.
    keys: Option<UnixStream>,
    was_asked_to_stop: bool,
}

impl StandIn {
    fn wait(&mut self, signals: &SignalFd) -> Result<u8> {
        loop {
            let mut polled = [PollFd::new(&self.control, PollFlags::IN), PollFd::new(signals, PollFlags::IN)];
            rustix::io::retry_on_intr(|| rustix::event::poll(&mut polled, None))?;
            let has_event = !polled[0].revents().is_empty();
            while let Some(received) = signals.read_signal()? {
                // If the job has ended, its last event says so.
                let _ = self.pass_on(received.ssi_signo.cast_signed());
            }
            match has_event.then(|| next_event(&self.control)).transpose()? {
                Some(JobEvent::Exited(status)) => return Ok(status),
                Some(JobEvent::Stopped(number)) => self.follow_stop(number)?,
                _ => {}
            }
        }
    }

    fn pass_on(&mut self, number: i32) -> io::Result<()> {
        self.was_asked_to_stop |= number == libc::SIGTSTP;
        match number {
            libc::SIGWINCH if self.terminal.is_some() => self.resize(),
            libc::SIGCONT => self.resume(),
            // These are a terminal's, which go to a whole process group.
            libc::SIGHUP | libc::SIGINT | libc::SIGQUIT | libc::SIGTSTP => {
                self.send(&JobCommand::Signal { number, whole_group: true })
            }
            _ => self.send(&JobCommand::Signal { number, whole_group: false }),
        }
    }

    fn follow_stop(&mut self, number: i32) -> io::Result<()> {
        // Otherwise nobody would see us stop, nor have us go on.
        if !std::mem::take(&mut self.was_asked_to_stop) && self.terminal.is_none() {
            return Ok(());
        }
        let stop = match number {
            libc::SIGTTIN => Signal::SIGTTIN,
            libc::SIGTTOU => Signal::SIGTTOU,
            _ => Signal::SIGTSTP,
        };
        nix::sys::signal::raise(stop)?;
        SigSet::from(stop).thread_unblock()?;
        Ok(SigSet::from(stop).thread_block()?)
    }

    fn resume(&mut self) -> io::Result<()> {
        let in_foreground = self.terminal.filter(|terminal| is_in_foreground(*terminal));
        let terminal = in_foreground.filter(|_| self.keys.is_some()).map(TerminalSettings::of).transpose()?;
        self.send(&JobCommand::Continue { foreground: in_foreground.is_some(), terminal })?;
        if in_foreground.is_some() { self.take_keyboard().and_then(|()| self.resize()) } else { Ok(()) }
    }

    /// From here on, the guest's terminal does all the editing and echoing.
    fn take_keyboard(&mut self) -> io::Result<()> {
        let Some((terminal, keys)) = self.terminal.zip(self.keys.take()) else { return Ok(()) };
        let mut settings = termios::tcgetattr(terminal)?;
        settings.make_raw();
        termios::tcsetattr(terminal, OptionalActions::Now, &settings)?;
        let keyboard = File::from(terminal.try_clone_to_owned()?);
        in_background(move || {
            // A read fails for as long as we are in the background.
            while copy(&keyboard, &keys).is_err_and(|error| error.raw_os_error() == Some(libc::EIO)) {
                std::thread::sleep(Duration::from_millis(100));
            }
        });
        Ok(())
    }

    fn resize(&self) -> io::Result<()> {
        let Some(size) = self.terminal.map(termios::tcgetwinsize).transpose()? else { return Ok(()) };
        self.send(&JobCommand::Resize { rows: size.ws_row, columns: size.ws_col })
    }

    fn send(&self, command: &JobCommand) -> io::Result<()> {
        messages::send(&self.control, command)
    }
}

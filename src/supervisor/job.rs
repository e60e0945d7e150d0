//! Stands in for a process in the box: passes on its terminal, signals, stops and exit status.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use nix::sys::signal::{self, SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd, siginfo};
use nix::unistd::Pid;
use rustix::event::{PollFd, PollFlags, Timespec};

use super::console::Console;
use super::terminal::Terminal;
use crate::jail::channel;
use crate::jail::protocol::{ChildCommand, ChildEvent};
use crate::stall;
use crate::status::KILLED;

/// Takes over the signals that a job's stand-in handles. Threads started later leave them alone.
pub fn take_signals() -> io::Result<SignalFd> {
    use Signal::*;
    let taken: SigSet =
        [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH, SIGTSTP, SIGCONT]
            .into_iter()
            .collect();
    // With the first two blocked, using the terminal from the background never stops us. A file
    // size limit becomes an error that can be reported.
    (taken | SIGTTIN | SIGTTOU | SIGXFSZ).thread_block()?;
    stall::note_blocked_signals();
    Ok(SignalFd::with_flags(&taken, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?)
}

pub struct Job<'a> {
    /// Init reports on the process here.
    pub socket: UnixStream,
    pub signals: SignalFd,
    pub terminal: Option<Terminal>,
    /// For the run's own command.
    pub console: Option<Console<'a>>,
}

impl Job<'_> {
    /// Returns the exit status, with the user's terminal restored.
    pub fn wait(mut self) -> io::Result<u8> {
        let status = self.serve();
        if let Some(terminal) = &mut self.terminal {
            terminal.release();
            self.console.iter().for_each(|console| console.finish(terminal));
        }
        status
    }

    fn serve(&mut self) -> io::Result<u8> {
        let mut was_asked_to_stop = false;
        loop {
            let mut polled = vec![PollFd::new(&self.socket, PollFlags::IN)];
            polled.extend(self.interests());
            let own_count = 2 + usize::from(self.console.is_some());
            let deadline = self.terminal.as_ref().and_then(Terminal::deadline);
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            let left = left.and_then(|left| Timespec::try_from(left).ok());
            rustix::io::retry_on_intr(|| rustix::event::poll(&mut polled, left.as_ref()))?;
            let ready: Vec<PollFlags> = polled.iter().map(PollFd::revents).collect();

            self.relay(&ready[own_count..]);
            if let Some(console) = self.console.as_ref().filter(|_| !ready[2].is_empty()) {
                rustix::io::read(console.bell(), &mut [0; 8])?;
                self.terminal.iter_mut().for_each(Terminal::ring_bell);
            }
            while let Some(received) = self.signals.read_signal()? {
                was_asked_to_stop |= received.ssi_signo == libc::SIGTSTP as u32;
                self.pass_on(&received)?;
            }
            if !ready[0].is_empty() {
                match channel::receive(&self.socket) {
                    Ok((ChildEvent::Exited(status), _)) => return Ok(status),
                    Ok((ChildEvent::Stopped(number), _)) => {
                        self.leave_menu();
                        self.follow_stop(number, std::mem::take(&mut was_asked_to_stop))?
                    }
                    Ok(_) => {}
                    // Init is gone, and everything with it.
                    Err(_) => return Ok(KILLED),
                }
            }
        }
    }

    fn relay(&mut self, ready: &[PollFlags]) {
        let Some(terminal) = &mut self.terminal else { return };
        let Some(tokens) = terminal.relay(ready) else {
            self.leave_menu();
            // Closing ours hangs it up too, so a program that outlives the signal reads its end.
            self.terminal = None;
            return self.signal(libc::SIGHUP, true);
        };
        for token in tokens {
            match &mut self.console {
                Some(console) => console.take(&token, terminal, &self.socket),
                None => terminal.type_in(&token.bytes),
            }
        }
    }

    fn leave_menu(&mut self) {
        if let Some((console, terminal)) = self.console.as_mut().zip(self.terminal.as_mut()) {
            console.leave_menu(terminal, &self.socket);
        }
    }

    /// What calls for action, beside init's reports: signals, the bell, then the terminal.
    pub fn interests(&self) -> impl Iterator<Item = PollFd<'_>> {
        let own = [self.signals.as_fd()].into_iter().chain(self.console.as_ref().map(Console::bell));
        let own = own.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        own.chain(self.terminal.iter().flat_map(Terminal::interests))
    }

    fn pass_on(&mut self, received: &siginfo) -> io::Result<()> {
        let number = received.ssi_signo.cast_signed();
        if matches!(number, libc::SIGTERM | libc::SIGHUP) {
            stall::end_within(Duration::ZERO);
        }
        // A paused box could not act on the signal.
        if number != libc::SIGWINCH {
            self.leave_menu();
        }
        match (number, &mut self.terminal) {
            (libc::SIGWINCH, Some(terminal)) => {
                terminal.resize();
                self.console.iter().for_each(|console| console.draw(terminal));
            }
            (libc::SIGCONT, _) => self.resume()?,
            // The terminal's own signals go to a whole process group, and so does a stop.
            (number, _) => {
                self.signal(number, received.ssi_code == libc::SI_KERNEL || number == libc::SIGTSTP)
            }
        }
        Ok(())
    }

    fn follow_stop(&mut self, number: i32, was_asked_to_stop: bool) -> io::Result<()> {
        let needs_keyboard = matches!(number, libc::SIGTTIN | libc::SIGTTOU);
        let had_keyboard = self.terminal.as_ref().is_some_and(Terminal::has_keyboard);
        if let Some(terminal) = &mut self.terminal {
            if needs_keyboard && terminal.take_keyboard()? {
                return self.resume();
            }
            terminal.release();
        } else if !was_asked_to_stop {
            // Nobody is there to see it, and the box mustn't be able to halt its own time limit.
            return Ok(());
        }
        self.command(&ChildCommand::Freeze);
        // Ctrl-Z on our terminal would have stopped the rest of our pipeline too.
        let target = if had_keyboard { Pid::from_raw(0) } else { Pid::this() };
        let stop = if number == libc::SIGTTIN {
            Signal::SIGTTIN
        } else if needs_keyboard {
            Signal::SIGTTOU
        } else {
            Signal::SIGTSTP
        };
        signal::kill(target, stop)?;
        SigSet::from(stop).thread_unblock()?;
        SigSet::from(stop).thread_block()?;
        self.resume()
    }

    fn resume(&mut self) -> io::Result<()> {
        self.terminal.as_mut().map(Terminal::resume).transpose()?;
        let foreground = self.terminal.as_ref().is_some_and(Terminal::has_keyboard);
        self.command(&ChildCommand::Continue { foreground });
        Ok(())
    }

    fn signal(&self, number: i32, whole_group: bool) {
        self.command(&ChildCommand::Signal { number, whole_group });
    }

    /// If init is gone, the next read says so.
    fn command(&self, command: &ChildCommand) {
        let _ = channel::send(&self.socket, command, &[]);
    }
}

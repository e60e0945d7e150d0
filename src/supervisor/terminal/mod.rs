//! Relays between the user's terminal and one of the box's own, so that the box never holds the
//! user's.
//!
//! The keyboard is taken at once when both stdin and stdout are the terminal. In a pipeline or
//! in the background it is taken only when the command asks, so `agentbox run -- x | less` works.

pub mod input;
mod modes;
pub mod output;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::pty::OpenptFlags;
use rustix::termios::{self, OptionalActions, OutputModes, Termios};

use self::input::{Input, Token};
use crate::fd::{descriptor_path, open_exact};
use crate::jail::protocol::Attachment;
use crate::stall;

const CHUNK: usize = 16 << 10;
/// What is still relayed after the command has ended, should something in the box keep writing.
const LAST_CHUNKS: usize = 64;
/// The keyboard is read this far ahead of a box that doesn't read, so that `gate.key` still works.
const TYPE_AHEAD: usize = 64 << 10;
/// How long a program has to notice a false size, and how long that size lasts once it has.
const NOTICE_TIME: Duration = Duration::from_secs(1);
const DRAW_TIME: Duration = Duration::from_millis(200);

pub fn standard_streams() -> [BorrowedFd<'static>; 3] {
    [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()]
}

/// The master side of a new terminal in the box whose root this is.
pub fn open_in_box(root: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    Ok(open_exact(root, Path::new("/dev/pts/ptmx"), OFlags::RDWR | OFlags::NOCTTY | OFlags::NONBLOCK)?)
}

pub struct Terminal {
    /// The user's. `None` once it has hung up.
    outer: Option<OwnedFd>,
    master: OwnedFd,
    /// Held open so that the master never reads a hang-up.
    slave: OwnedFd,
    is_terminal: [bool; 3],
    /// The user's settings, while we have the keyboard.
    saved: Option<Termios>,
    /// Whether the command gets the keyboard whenever we are in the foreground.
    wants_keyboard: bool,
    has_had_keyboard: bool,
    typed: Vec<u8>,
    shown: Vec<u8>,
    modes: modes::Modes,
    input: Input,
    filter: output::Filter,
    bell_is_due: bool,
    /// Whether agentbox's own screen is shown, and the box's output waits.
    is_covered: bool,
    /// When the box's terminal gets its true size back.
    false_size_ends: Option<Instant>,
}

impl Terminal {
    /// `None` if no standard stream is a terminal.
    /// The user's terminal stays as it is until [`Self::resume`].
    pub fn open(allows_copy: bool, master: impl FnOnce() -> io::Result<OwnedFd>) -> io::Result<Option<Self>> {
        let is_terminal = standard_streams().map(termios::isatty);
        let Some(index) = [1, 2, 0].into_iter().find(|&index| is_terminal[index]) else { return Ok(None) };
        let stream = standard_streams()[index];
        // A description of our own can be non-blocking without the user's shell noticing.
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let reopen = |path: &Path| rustix::fs::open(path, flags, Mode::empty());
        let as_controlling = |_| termios::tcgetsid(stream).and_then(|_| reopen(Path::new("/dev/tty")));
        let outer = reopen(&descriptor_path(stream))
            .or_else(as_controlling)
            .or_else(|_| rustix::io::fcntl_dupfd_cloexec(stream, 3))?;

        let master = master()?;
        rustix::pty::unlockpt(&master)?;
        let slave = rustix::pty::ioctl_tiocgptpeer(
            &master,
            OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC,
        )?;
        // Until we take the keyboard, the user's terminal processes the output itself.
        let mut settings = termios::tcgetattr(&outer)?;
        settings.output_modes -= OutputModes::OPOST;
        termios::tcsetattr(&slave, OptionalActions::Now, &settings)?;

        let wants_keyboard = is_terminal[0] && is_terminal[1];
        let (saved, has_had_keyboard, typed, shown, modes) = Default::default();
        Ok(Some(Self {
            outer: Some(outer),
            master,
            slave,
            is_terminal,
            saved,
            wants_keyboard,
            has_had_keyboard,
            typed,
            shown,
            modes,
            input: Input::default(),
            filter: output::Filter::new(allows_copy),
            bell_is_due: false,
            is_covered: false,
            false_size_ends: None,
        }))
    }

    /// The box's terminal in place of each stream that is the user's.
    pub fn substitute<'a>(&'a self, streams: [BorrowedFd<'a>; 3]) -> [BorrowedFd<'a>; 3] {
        [0, 1, 2].map(|index| if self.is_terminal[index] { self.slave.as_fd() } else { streams[index] })
    }

    pub fn attachment(&self) -> Attachment {
        let stream = self.is_terminal.iter().position(|&is_terminal| is_terminal).unwrap_or(0);
        Attachment { stream, foreground: self.wants_keyboard && !self.is_in_background() }
    }

    fn is_in_background(&self) -> bool {
        let is_anothers = |group| group != rustix::process::getpgrp();
        self.outer.as_ref().is_some_and(|outer| termios::tcgetpgrp(outer).is_ok_and(is_anothers))
    }

    pub fn has_keyboard(&self) -> bool {
        self.saved.is_some()
    }

    /// Takes the keyboard unless the user's shell has put us in the background.
    pub fn take_keyboard(&mut self) -> io::Result<bool> {
        self.wants_keyboard = true;
        let Some(outer) = self.outer.as_ref().filter(|_| self.saved.is_none()) else {
            return Ok(self.has_keyboard());
        };
        if self.is_in_background() {
            return Ok(false);
        }
        let settings = termios::tcgetattr(outer)?;
        // What was copied in the background may be the settings of the shell's line editor.
        if !std::mem::replace(&mut self.has_had_keyboard, true) {
            termios::tcsetattr(&self.slave, OptionalActions::Now, &settings)?;
        }

        let mut raw = settings.clone();
        raw.make_raw();
        // Other programs of a pipeline still write to this terminal, and expect it to work as before.
        if !self.is_terminal[1] {
            raw.output_modes = settings.output_modes;
        }
        termios::tcsetattr(outer, OptionalActions::Drain, &raw)?;
        self.saved = Some(settings);
        Ok(true)
    }

    /// Catches up with the user's terminal, at start and after a stop.
    pub fn resume(&mut self) -> io::Result<()> {
        if self.wants_keyboard {
            self.take_keyboard()?;
        }
        self.resize();
        Ok(())
    }

    pub fn resize(&self) {
        if let Some(size) = self.outer.as_ref().and_then(|outer| termios::tcgetwinsize(outer).ok()) {
            let _ = termios::tcsetwinsize(&self.master, size);
        }
    }

    pub fn ring_bell(&mut self) {
        self.bell_is_due = true;
        self.ring_if_due();
    }

    fn ring_if_due(&mut self) {
        if !self.filter.is_in_string() && std::mem::take(&mut self.bell_is_due) {
            self.shown.push(0x07);
        }
    }

    pub fn refused_copy(&self) -> bool {
        self.filter.refused_copy
    }

    pub fn brackets_pastes(&self) -> bool {
        self.modes.brackets_pastes()
    }

    /// Columns and rows.
    pub fn size(&self) -> (usize, usize) {
        match self.outer.as_ref().map(termios::tcgetwinsize) {
            Some(Ok(size)) if size.ws_col > 0 && size.ws_row > 0 => (size.ws_col.into(), size.ws_row.into()),
            _ => (80, 24),
        }
    }

    /// Passes bytes to the box as if typed.
    pub fn type_in(&mut self, bytes: &[u8]) {
        self.typed.extend(bytes);
    }

    /// Shows a screen of agentbox's own in place of the box's, until [`Self::uncover`].
    pub fn cover(&mut self, screen: &str) {
        if !std::mem::replace(&mut self.is_covered, true) {
            self.filter.interrupt(&mut self.shown);
            self.shown.extend(self.modes.cover().bytes());
        }
        self.shown.extend(screen.bytes());
    }

    pub fn uncover(&mut self) {
        if !std::mem::take(&mut self.is_covered) {
            return;
        }
        self.shown.extend(self.modes.uncover().bytes());
    }

    pub fn is_on_alternate_screen(&self) -> bool {
        self.modes.is_on_alternate_screen()
    }

    /// A change of size is the one thing that makes every full-screen program draw everything.
    pub fn force_redraw(&mut self) {
        if let Ok(size) = termios::tcgetwinsize(&self.master) {
            let narrower = termios::Winsize { ws_col: size.ws_col.saturating_sub(1), ..size };
            let _ = termios::tcsetwinsize(&self.master, narrower);
            self.false_size_ends = Some(Instant::now() + NOTICE_TIME);
        }
    }

    /// When [`Self::relay`] is due even if nothing is ready.
    pub fn deadline(&self) -> Option<Instant> {
        self.input.deadline().into_iter().chain(self.false_size_ends).min()
    }

    /// Shows what is left, and gives the terminal back as the user had it.
    pub fn release(&mut self) {
        self.uncover();
        for _ in 0..LAST_CHUNKS {
            if !self.flush() || !self.read_box() {
                break;
            }
        }
        self.filter.interrupt(&mut self.shown);
        self.shown.extend(std::mem::take(&mut self.modes).undo().bytes());
        let when = if self.flush() { OptionalActions::Drain } else { OptionalActions::Now };
        self.shown.clear();
        if let Some((outer, saved)) = self.outer.as_ref().zip(self.saved.take()) {
            let _ = termios::tcsetattr(outer, when, &saved);
        }
    }

    /// What to wait for. Each side is read only when what was read before has been delivered.
    pub fn interests(&self) -> Vec<PollFd<'_>> {
        let flags = |reads: bool, writes: bool| {
            (if reads { PollFlags::IN } else { PollFlags::empty() })
                | if writes { PollFlags::OUT } else { PollFlags::empty() }
        };
        let master = flags(self.shown.is_empty() && !self.is_covered, !self.typed.is_empty());
        let master = PollFd::new(&self.master, master);
        let has_room = self.is_covered || self.typed.len() < TYPE_AHEAD;
        let wanted = flags(self.has_keyboard() && has_room, !self.shown.is_empty());
        [master].into_iter().chain(self.outer.as_ref().map(|outer| PollFd::new(outer, wanted))).collect()
    }

    /// Moves what is ready, given the results for [`Self::interests`]. Returns what the user's terminal
    /// sent, for [`Self::type_in`], or `None` when it has hung up.
    pub fn relay(&mut self, ready: &[PollFlags]) -> Option<Vec<Token>> {
        let (outer_events, now) = (ready.get(1).copied().unwrap_or(PollFlags::empty()), Instant::now());
        if ready[0].contains(PollFlags::IN) && self.read_box() {
            self.false_size_ends = self.false_size_ends.map(|ends| ends.min(now + DRAW_TIME));
        }
        if self.false_size_ends.take_if(|ends| *ends <= now).is_some() {
            self.resize();
        }
        if outer_events.intersects(PollFlags::HUP | PollFlags::ERR) {
            self.outer = None;
        }
        let (outer, mut read) = (self.outer.as_ref()?, Vec::new());
        // A read fails in the background, and the keyboard is then no longer ours.
        if outer_events.contains(PollFlags::IN) && read_into(outer, &mut read) == Err(Errno::IO) {
            self.saved = None;
        }
        write_from(outer, &mut self.shown);
        write_from(&self.master, &mut self.typed);
        Some(self.input.split(&read, now))
    }

    fn read_box(&mut self) -> bool {
        let (start, mut read) = (self.shown.len(), Vec::new());
        let _ = read_into(&self.master, &mut read);
        self.filter.pass(&read, &mut self.shown);
        self.modes.observe(&self.shown[start..]);
        self.ring_if_due();
        !read.is_empty()
    }

    /// Returns false if the terminal has stalled, and the run must end.
    fn flush(&mut self) -> bool {
        while let Some(outer) = self.outer.as_ref().filter(|_| !self.shown.is_empty()) {
            if !stall::await_writable(outer) {
                return false;
            }
            write_from(outer, &mut self.shown);
        }
        true
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.release();
    }
}

fn read_into(fd: impl AsFd, buffer: &mut Vec<u8>) -> rustix::io::Result<usize> {
    buffer.reserve(CHUNK);
    rustix::io::read(fd, rustix::buffer::spare_capacity(buffer))
}

fn write_from(fd: impl AsFd, buffer: &mut Vec<u8>) {
    if buffer.is_empty() {
        return;
    }
    match rustix::io::write(fd, buffer) {
        Ok(count) => drop(buffer.drain(..count)),
        Err(Errno::AGAIN | Errno::INTR) => {}
        Err(_) => buffer.clear(),
    }
}

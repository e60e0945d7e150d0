//! Tells that nothing in the tree has changed, without walking it.
//!
//! A harness starts many commands before it first asks the model, and each might be a step.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use crate::teardown::LastClose;

pub struct Quiet {
    inotify: OwnedFd,
    /// Whether a directory has no watch, as when the user's limit is reached.
    has_gap: AtomicBool,
    max_watches: i32,
    _last_close: LastClose,
}

impl Quiet {
    pub fn new() -> Option<Self> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
        // The user's editor and the harness draw on the same limit.
        let limit = std::fs::read_to_string("/proc/sys/fs/inotify/max_user_watches").ok()?;
        let max_watches = limit.trim().parse::<i32>().ok()? / 4;
        Some(Self {
            _last_close: LastClose::of([inotify.as_fd()]),
            inotify,
            has_gap: false.into(),
            max_watches,
        })
    }

    /// Call it before the directory is listed.
    pub fn watch(&self, dir: &OwnedFd) {
        let writes = WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE | WatchFlags::ATTRIB;
        let changes = writes | WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
        let add = || inotify::add_watch(&self.inotify, crate::fd::descriptor_path(dir), changes);
        // The kernel numbers the watches from 1, and gives a directory the same one again.
        if !self.has_gap() && !add().is_ok_and(|number| number <= self.max_watches) {
            self.has_gap.store(true, Relaxed);
        }
    }

    pub fn has_gap(&self) -> bool {
        self.has_gap.load(Relaxed)
    }

    /// Whether nothing happened since the last call.
    pub fn has_lasted(&self) -> bool {
        // A box that keeps writing must not keep us reading.
        const MAX_EVENTS: usize = 20_000;
        let mut buffer = [MaybeUninit::uninit(); 8 << 10];
        let mut events = inotify::Reader::new(&self.inotify, &mut buffer);
        let count = (0..MAX_EVENTS).take_while(|_| events.next().is_ok()).count();
        count == 0 && !self.has_gap()
    }
}

//! Hears of names that come and go in a few directories.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use crate::teardown::LastClose;

/// So that a flood of events can't keep the guards from being checked.
const MAX_EVENTS_AT_ONCE: usize = 16384;

#[derive(Default)]
pub struct Inotify {
    inotify: Option<OwnedFd>,
    dirs: HashMap<i32, PathBuf>,
}

impl Inotify {
    /// Returns false if the kernel has no watch to spare. An absent directory needs none.
    pub fn watch(&mut self, dir: &Path, location: &Path, with_writes: bool) -> bool {
        if self.inotify.is_none() {
            self.inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        }
        let Some(inotify) = &self.inotify else { return false };
        let mut events = WatchFlags::CREATE | WatchFlags::MOVE | WatchFlags::DELETE;
        events.set(WatchFlags::CLOSE_WRITE, with_writes);
        match inotify::add_watch(inotify, location, events | WatchFlags::ONLYDIR | WatchFlags::DONT_FOLLOW) {
            Ok(watch) => {
                self.dirs.insert(watch, dir.to_owned());
                true
            }
            // The box can take the permission from a directory of the user's, but not from root's.
            Err(Errno::ACCESS) => {
                location.metadata().is_ok_and(|it| it.uid() != rustix::process::geteuid().as_raw())
            }
            Err(error) => matches!(error, Errno::NOENT | Errno::NOTDIR),
        }
    }

    pub fn descriptor(&self) -> Option<&OwnedFd> {
        self.inotify.as_ref()
    }

    /// Reports each path that changed; `/` if events were lost.
    pub fn drain(&mut self, mut report: impl FnMut(&Path)) {
        let Some(inotify) = &self.inotify else { return };
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(inotify, &mut buffer);
        for count in 0.. {
            if count >= MAX_EVENTS_AT_ONCE && events.is_buffer_empty() {
                break;
            }
            let Ok(event) = events.next() else { break };
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                report(Path::new("/"));
            } else if event.events().contains(ReadFlags::IGNORED) {
                self.dirs.remove(&event.wd()).inspect(|dir| report(dir));
            } else if let Some((dir, name)) = self.dirs.get(&event.wd()).zip(event.file_name()) {
                report(&dir.join(OsStr::from_bytes(name.to_bytes())));
            }
        }
    }
}

impl Drop for Inotify {
    fn drop(&mut self) {
        let Some(inotify) = self.inotify.take() else { return };
        let last_close = LastClose::of([inotify.as_fd()]);
        drop((inotify, last_close));
    }
}

//! What a held directory needs from the host while the box runs.

use std::collections::HashMap;
use std::fs::File;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use rustix::fs::Mode;

use crate::policy::Policy;
use crate::policy::plan::Plan;
use crate::teardown::LastClose;
use crate::within::is_within;
use crate::workspace::files::{FileStatus, Opener, Place};
use crate::workspace::report::notable;

/// The host's changes in further directories show in the box after a short delay.
const MAX_WATCHED: usize = 256;

/// A held directory and those below it, the shallowest first.
pub fn directories(opener: &Opener, top: &Path, skipped: &[PathBuf]) -> Vec<PathBuf> {
    // The box is alive, and would see a directory opened up for listing.
    let is_open = |status: FileStatus| status.is_dir() && status.mode & 0o500 == 0o500;
    let mut found = Vec::from_iter(opener.status(top).is_some_and(is_open).then(|| top.to_owned()));
    let mut next = 0;
    while let Some(dir) = found.get(next).cloned() {
        next += 1;
        let names = opener.names(&dir).into_iter().filter(|name| !notable::is_generated(name));
        let paths = names.take(4 * MAX_WATCHED).map(|name| dir.join(name));
        let dirs = paths.filter(|path| !skipped.contains(path) && opener.status(path).is_some_and(is_open));
        let room = MAX_WATCHED - found.len();
        found.extend(dirs.take(room));
    }
    found
}

/// Empty directories that were made on the host to be mounted on, and go when this is dropped.
///
/// Each run that uses one holds a shared lock on it, since removing it would end that run's mount.
#[derive(Default)]
pub struct MountPoints {
    locks: HashMap<PathBuf, File>,
    made: Vec<Place>,
}

impl MountPoints {
    pub fn provide_all(&mut self, policy: &Policy, plan: &Plan) {
        let opener = Opener::default();
        for held in plan.held_directories(policy) {
            if plan.holds.mount_points.iter().any(|path| is_within(path, held)) {
                self.provide(&opener, held);
            }
            self.provide_exceptions(&opener, plan, held);
        }
    }

    /// Provides the data directories at the top of a held directory, so that they can be left out of it.
    pub fn provide_exceptions(&mut self, opener: &Opener, plan: &Plan, held: &Path) {
        for path in plan.holds.except.iter().filter(|it| is_within(it, held) && it.parent() == Some(held)) {
            // Making one a second time would get in the way of a user who is removing its parent.
            if !self.locks.contains_key(path) {
                self.provide(opener, path);
            }
        }
    }

    /// Does nothing where the parent is missing, or something else is in the way.
    fn provide(&mut self, opener: &Opener, path: &Path) {
        let Ok(place) = opener.place(path) else { return };
        let is_made = rustix::fs::mkdirat(&place.dir, &place.name, Mode::from_raw_mode(0o777)).is_ok();
        if let Ok(inside) = place.child("") {
            let lock = File::from(inside.dir);
            let _ = lock.try_lock_shared();
            self.locks.insert(path.to_owned(), lock);
        }
        if is_made {
            self.made.push(place);
        }
    }
}

impl Drop for MountPoints {
    fn drop(&mut self) {
        self.locks.clear();
        for place in self.made.iter().rev() {
            let Ok(lock) = place.child("").map(|inside| File::from(inside.dir)) else { continue };
            // The removal fails if the directory has been put to use.
            if lock.try_lock().is_ok() && place.remove_dir().is_ok() && lock.unlock().is_ok() {
                let _last_close = LastClose::of([lock.as_fd()]);
                drop(lock);
            }
        }
    }
}

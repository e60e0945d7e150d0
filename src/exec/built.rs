//! Tells what a granted linker made from any other file, by its content.

use std::collections::HashSet;
use std::fs::File;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use rustix::fs::Stat;

use super::store::{MAX_FILE_SIZE, Version};
use crate::hash::read_hashed;
use crate::lock;
use crate::run::Run;

const MAX_RECOGNISED: usize = 4096;

/// A file that a linker has written.
pub struct Output {
    pub file: File,
    /// As the linker left it. A driver's changes keep it.
    pub size: u64,
}

#[derive(Default)]
pub struct Built {
    /// Outputs that a compiler's driver may still change, as `go` does when it fills in the build id.
    held: Mutex<Vec<Arc<Output>>>,
    /// Files that needn't be hashed again. A sealed copy is checked all the same.
    recognised: Mutex<HashSet<Version>>,
    has_warned: AtomicBool,
}

impl Built {
    /// Records an output's present content.
    pub fn add(&self, run: &Run, output: &Output) {
        let Some(record) = run.plan.promotable.built() else { return };
        let Ok(stat) = rustix::fs::fstat(&output.file) else { return };
        if stat.st_size.unsigned_abs() != output.size || output.size > MAX_FILE_SIZE {
            return;
        }
        let Ok((sha256, size)) = read_hashed(&output.file, output.size, |_| Ok(())) else { return };
        if let Err(error) = record.add(size, &sha256)
            && !self.has_warned.swap(true, Ordering::Relaxed)
        {
            run.notice(format!(
                "what is built now must be built again in the next run: cannot record it: {error}"
            ));
        }
        self.remember(Version::of(&stat));
    }

    /// It may take as long as reading the file does.
    pub fn has(&self, run: &Run, stat: &Stat, open: impl FnOnce() -> Option<File>) -> bool {
        let Some(record) = run.plan.promotable.built() else { return false };
        let (version, size) = (Version::of(stat), stat.st_size.unsigned_abs());
        if !record.has_size(size) {
            return false;
        }
        self.add_held(run, |output| output.size == size);
        if lock(&self.recognised).contains(&version) {
            return true;
        }
        let is_built = open().is_some_and(|file| record.has_content_of(&file));
        if is_built {
            self.remember(version);
        }
        is_built
    }

    pub fn hold(&self, output: &Arc<Output>) {
        lock(&self.held).push(Arc::clone(output));
    }

    /// Records what a held output has become.
    pub fn release(&self, run: &Run, output: &Arc<Output>) {
        self.add(run, output);
        lock(&self.held).retain(|held| !Arc::ptr_eq(held, output));
    }

    pub fn add_held(&self, run: &Run, is_wanted: impl Fn(&Output) -> bool) {
        let held: Vec<_> = lock(&self.held).iter().filter(|output| is_wanted(output)).cloned().collect();
        held.iter().for_each(|output| self.add(run, output));
    }

    fn remember(&self, version: Version) {
        let mut recognised = lock(&self.recognised);
        if recognised.len() >= MAX_RECOGNISED {
            recognised.clear();
        }
        recognised.insert(version);
    }
}

//! A run's checkpoints, opened for `undo` or `diff`.

use std::fs::File;
use std::io;

use anyhow::{Result, ensure};

use super::recorder::Recorder;
use super::store::{LOCK_FILE, Store, open_lock};
use super::timeline::{TIMELINE_DIR, Timeline};
use crate::audit;
use crate::runs::RunRecord;
use crate::state::Dirs;
use crate::workspace::files::Time;

pub struct Checkpointed {
    pub(super) id: String,
    pub(super) timeline: Timeline,
    pub(super) store: Store,
    lock: File,
}

impl Checkpointed {
    /// Takes the last checkpoint if the run was killed. Of a live run, it holds what there is so far.
    pub fn open(dirs: &Dirs, run: &RunRecord) -> Result<Self> {
        let (is_live, mut store) = (run.is_live(), Store::open(&dirs.project(&run.workspace))?);
        let lock = open_lock(&run.dir.join(TIMELINE_DIR).join(LOCK_FILE))?;
        ensure!(lock.try_lock().is_ok(), "another `undo` or `diff` of it is under way");
        let mut timeline = Timeline::load(&run.dir)?;
        if timeline.exit().is_none() && !is_live {
            (timeline, store) = Recorder::close_killed(timeline, store, audit::count_steps(&run.dir)?)?;
            // An undo must keep all that it replaces.
            store.set_room(u64::MAX);
        }
        Ok(Self { id: run.id.clone(), timeline, store, lock })
    }

    pub(super) fn now(&self) -> io::Result<Time> {
        Time::mark(&self.lock)
    }
}

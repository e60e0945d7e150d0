//! The served git directories' part in a run.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::thread::{Builder, JoinHandle};

use anyhow::{Context, Result};

use super::mirror::{Mirror, Report, Stamps};
use super::saved::Saved;
use crate::lock;
use crate::policy::protect::served::{Served, Timing};
use crate::text::printable_path;

pub struct Session {
    mirrors: Vec<(Saved, Arc<Mutex<Mirror>>)>,
    /// The live ones that have no device yet, in the order of their mounts, last first.
    unserved: Vec<Arc<Mutex<Mirror>>>,
}

/// The copies that would otherwise reach the host only at the end.
pub struct Deferred(Vec<(Saved, Arc<Mutex<Mirror>>, Stamps)>);

impl Deferred {
    /// Carries over what the box has done so far. The end of the run repeats what fails, and reports it.
    pub fn catch_up(&mut self) {
        for (saved, mirror, stamps) in &mut self.0 {
            let mut mirror = lock(mirror);
            if mirror.carry_step(stamps).unwrap_or(true) {
                let _ = saved.save_base(&mirror);
            }
        }
    }
}

impl Session {
    /// Makes the copies that the box's mounts need.
    pub fn prepare(served: &[Served], run_dir: &Path) -> Result<Self> {
        let mut session = Self { mirrors: Vec::new(), unserved: Vec::new() };
        for (number, setting) in served.iter().enumerate() {
            let saved = Saved::new(run_dir, number);
            let describe = || format!("cannot make the box's copy of {}", printable_path(&setting.dir));
            let mirror = Arc::new(Mutex::new(saved.create(setting).with_context(describe)?));
            if setting.timing == Timing::Live {
                session.unserved.insert(0, mirror.clone());
            }
            session.mirrors.push((saved, mirror));
        }
        Ok(session)
    }

    /// Takes the device of the next live mount.
    pub fn serve(&mut self, device: OwnedFd) -> io::Result<()> {
        crate::fuse::serve(device, self.unserved.pop().ok_or(io::ErrorKind::InvalidInput)?)
    }

    pub fn deferred(&self) -> Deferred {
        let waiting = self.mirrors.iter().filter(|(_, mirror)| lock(mirror).setting.timing == Timing::AtExit);
        Deferred(waiting.map(|(saved, mirror)| (saved.clone(), mirror.clone(), Stamps::new())).collect())
    }

    /// Called when the box is dead.
    pub fn finish(self) -> (Report, Removal) {
        let (mut all, mut retired) = (Report::default(), Vec::new());
        for (saved, mirror) in self.mirrors {
            let retire = || saved.retire().map(|()| retired.push(saved.clone()));
            let Report { warnings, summary } = finish(&saved, &mut lock(&mirror), true, retire);
            all.warnings.extend(warnings);
            all.summary.extend(summary);
        }
        let has_work = !retired.is_empty();
        // What is left after a failure goes with the run's directory.
        let remove = move || retired.iter().for_each(|saved| drop(saved.remove_retired()));
        (all, Removal(has_work.then(|| Builder::new().name("removal".into()).spawn(remove).ok()).flatten()))
    }
}

/// Removes the finished copies beside the sweep. Dropping it waits for that.
pub struct Removal(Option<JoinHandle<()>>);

impl Drop for Removal {
    fn drop(&mut self) {
        self.0.take().map(JoinHandle::join);
    }
}

/// Carries over what doesn't wait for `apply`. A killed live run has no base.
pub(super) fn finish(
    saved: &Saved,
    mirror: &mut Mirror,
    has_base: bool,
    remove: impl FnOnce() -> io::Result<()>,
) -> Report {
    let timing = mirror.setting.timing;
    let work = || {
        match timing {
            _ if mirror.is_unused => return remove(),
            Timing::AtApply if !mirror.describe()?.is_empty() => return Ok(()),
            Timing::AtApply => {}
            _ if has_base => mirror.carry()?,
            _ => mirror.adopt_all()?,
        }
        mirror.save_own(has_base).and_then(|()| remove())
    };
    let outcome = work();
    let mut report = mirror.report();
    if let Err(error) = outcome {
        saved.mark_overdue();
        report.warnings.push(format!(
            "not all of the box's changes to {} have reached it: {error}. Nothing is lost: mend that, and run \
             `agentbox apply`",
            printable_path(&mirror.setting.dir)
        ));
    }
    report
}

//! Finds, loads and discards a run's pending changes.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::scan;
use super::store::{Review, ReviewRecord, changes_file, is_pending, remove_store, setting_file};
use crate::git;
use crate::runs::{self, RunRecord};
use crate::state::Dirs;
use crate::stored;
use crate::text::printable_path;
use crate::workspace::files::transfer::remove_tree;
use crate::workspace::files::{Anchor, FileStatus};
use crate::workspace::report::Baseline;
use crate::workspace::sweep::Quarantine;
use crate::workspace::sweep::pending::PendingSweep;
use crate::workspace::sweep::record::StartRecord;

impl Review {
    /// A run's changes, to look at. A live run's are those so far.
    pub fn open(run: &RunRecord) -> Result<Self> {
        let setting = setting_of(run)?;
        let (start, here) = (&setting.start, std::env::current_dir().unwrap_or_default());
        let places: Vec<_> = [&*start.workspace].into_iter().chain(here.ancestors()).collect();
        let anchor = start.find_workspace(&places).or_else(|| Anchor::open(&start.workspace).ok());
        let mut review = Self::load(&run.id, &run.dir, setting, anchor, &Baseline::default())?;
        review.add_quarantined();
        Ok(review)
    }

    /// A run's changes, to apply.
    pub fn lock(run: &RunRecord) -> Result<Self> {
        let _lock = Some(lock(run)?);
        Ok(Self { _lock, ..Self::open(run)? })
    }

    /// Fixes the list of changes, and with it the host's state that each was made against.
    pub(in crate::workspace) fn seal(
        run_id: &str,
        run_dir: &Path,
        (record, anchor): (&StartRecord, &Anchor),
        baseline: &Baseline,
    ) -> Result<Self> {
        let file = setting_file(run_dir);
        let held_only = || ReviewRecord::held_only(record.clone());
        let was_saved = file.exists();
        let setting = if was_saved { stored::load(&file)? } else { held_only() };
        let mut review = match Self::load(run_id, run_dir, setting, Some(anchor.clone()), baseline) {
            // So that changes which can't be read can still be found and discarded.
            Err(error) if !was_saved => return stored::save(&file, &held_only()).and(Err(error)),
            review => review?,
        };
        review.note_superseded();
        review.add_quarantined();
        if review.setting.is_held_only && !review.is_empty() {
            stored::save(&file, &review.setting)?;
        } else if review.setting.is_held_only && was_saved {
            std::fs::remove_file(&file)?;
        }
        review.save()?;
        Ok(review)
    }

    fn load(
        run_id: &str,
        run_dir: &Path,
        setting: ReviewRecord,
        anchor: Option<Anchor>,
        baseline: &Baseline,
    ) -> Result<Self> {
        let quarantined = Quarantine::of_run(run_dir).entries(&setting.start.workspace);
        let in_git = git::pending::describe(run_dir);
        let (run_id, run_dir) = (run_id.to_owned(), run_dir.to_owned());
        let mut review =
            Self { run_id, run_dir, setting, anchor, quarantined, changes: Vec::new(), in_git, _lock: None };
        if changes_file(&review.run_dir).exists() {
            review.changes = stored::load(&changes_file(&review.run_dir))?;
        } else if is_pending(&review.run_dir) {
            review.changes = scan::changes(&review, baseline)?;
        }
        Ok(review)
    }
}

fn setting_of(run: &RunRecord) -> Result<ReviewRecord> {
    if setting_file(&run.dir).exists() {
        return stored::load(&setting_file(&run.dir));
    }
    let live = PendingSweep::records_of(&run.dir).find(|record| !record.is_grant);
    // The first release left a quarantine with no record. Any directory's status will do for one.
    let status = FileStatus::of(File::open(&run.dir)?)?;
    let mut record = live.unwrap_or_else(|| StartRecord::empty(&run.workspace, status));
    record.workspace = (&run.workspace).into();
    Ok(ReviewRecord::held_only(record))
}

/// Works even where the changes can't be read. Returns whether the overlays had any.
pub fn discard(run: &RunRecord, with_quarantine: bool) -> Result<bool> {
    let _lock = lock(run)?;
    let quarantine = Quarantine::of_run(&run.dir);
    let had_any = is_pending(&run.dir) || git::pending::exists(&run.dir);
    git::pending::discard(&run.dir)?;
    if let Ok(review) = Review::open(run) {
        review.remove_drafts();
    }
    remove_store(&run.dir)?;
    if with_quarantine {
        remove_tree(quarantine.dir())
            .with_context(|| format!("cannot remove {}", printable_path(quarantine.dir())))?;
    }
    Ok(had_any)
}

/// A run's quarantine, if there is anything in it.
pub fn quarantine_of(run: &RunRecord) -> Option<PathBuf> {
    let quarantine = Quarantine::of_run(&run.dir);
    if quarantine.is_empty() { None } else { Some(quarantine.dir().to_owned()) }
}

fn lock(run: &RunRecord) -> Result<File> {
    ensure!(!run.is_live(), "run {} is still going: wait for it, or `agentbox stop {0}`", run.id);
    // NFS gives an exclusive lock only on a file that is open for writing. This one needs no free space.
    let path = run.dir.join(crate::audit::LOG_FILE);
    let describe = || format!("cannot lock {}", printable_path(&path));
    let lock = File::options().append(true).create(true).open(&path).with_context(describe)?;
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => {
            bail!("another agentbox is applying or discarding the changes of run {}", run.id)
        }
        locked => locked.map(|()| lock).with_context(describe),
    }
}

/// This workspace's runs that had `--review`, or that held anything back, oldest first.
pub fn runs_here(dirs: &Dirs) -> Result<Vec<RunRecord>> {
    let mut here = runs::here(runs::list(dirs)?)?;
    here.retain(|run| {
        setting_file(&run.dir).exists() || Quarantine::of_run(&run.dir).dir().exists() || is_pending(&run.dir)
    });
    Ok(here)
}

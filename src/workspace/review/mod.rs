//! `--review`: an overlay holds the box's changes until the user applies them.
//!
//! ```text
//! RUN/review.json            what was overlaid; it stays once the review is settled
//! RUN/review/N/upper         the box's files for layer N
//! RUN/review/index           git's index at the start
//! RUN/review/changes.json    the changes still pending, each with the host's file as it was
//! ```

mod apply;
mod diff;
mod overlay;
mod scan;
mod select;

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

pub use self::apply::Applied;
pub use self::overlay::{plan, prepare};
pub use self::select::Item;

use super::files::transfer::remove_tree;
use super::files::{Access, Status};
use super::report::{self, Baseline, ChangeKind, Summary};
use super::sweep::record::Record;
use crate::runs;
use crate::state::Dirs;
use crate::stored::{self, StoredPath};
use crate::text::printable_path;

#[derive(Debug, Serialize, Deserialize)]
struct Setting {
    /// Layer N lies over `overlaid[N]`.
    start: Record,
    /// Never applied.
    protected: Vec<StoredPath>,
}

/// One step of applying. A file that became a directory, or the reverse, takes two.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Change {
    layer: usize,
    /// On the host.
    path: StoredPath,
    before: Option<Status>,
    after: Option<Status>,
    /// Whether the host changed this path while the box ran.
    raced: bool,
}

impl Change {
    fn kind(&self) -> ChangeKind {
        match (self.before, self.after) {
            (None, _) => ChangeKind::Added,
            (_, None) => ChangeKind::Deleted,
            _ => ChangeKind::Modified,
        }
    }

    fn is_dir(&self) -> bool {
        self.after.or(self.before).is_some_and(|status| status.is_dir())
    }
}

pub struct Review {
    pub run_id: String,
    run_dir: PathBuf,
    setting: Setting,
    /// Sorted by path.
    changes: Vec<Change>,
    _lock: Option<File>,
}

fn setting_file(run_dir: &Path) -> PathBuf {
    run_dir.join("review.json")
}

fn store(run_dir: &Path) -> PathBuf {
    run_dir.join("review")
}

fn upper(run_dir: &Path, layer: usize) -> PathBuf {
    store(run_dir).join(format!("{layer}/upper"))
}

pub fn is_review(run_dir: &Path) -> bool {
    setting_file(run_dir).exists()
}

pub fn is_pending(run_dir: &Path) -> bool {
    let uppers = (0..).map(|layer| upper(run_dir, layer)).take_while(|upper| upper.exists());
    // One that can't be read has at least had its mode changed.
    uppers.map(std::fs::read_dir).any(|entries| entries.map_or(true, |mut it| it.next().is_some()))
}

impl Review {
    /// A run's changes, to look at. A live run's are those so far.
    pub fn open(run: &runs::RunRecord) -> Result<Self> {
        Self::load(&run.id, &run.dir, &Baseline::default(), None)
    }

    /// A run's changes, to apply.
    pub fn lock(run: &runs::RunRecord) -> Result<Self> {
        Self::load(&run.id, &run.dir, &Baseline::default(), Some(lock(run)?))
    }

    /// Fixes the list of changes, and with it the host's state that each was made against.
    pub(super) fn seal(run_id: &str, run_dir: &Path, baseline: &Baseline) -> Result<Self> {
        let review = Self::load(run_id, run_dir, baseline, None)?;
        review.save()?;
        Ok(review)
    }

    fn load(run_id: &str, run_dir: &Path, baseline: &Baseline, lock: Option<File>) -> Result<Self> {
        ensure!(is_review(run_dir), no_review(run_id));
        let setting = stored::load(&setting_file(run_dir))?;
        let mut review = Self {
            run_id: run_id.to_owned(),
            run_dir: run_dir.to_owned(),
            setting,
            changes: Vec::new(),
            _lock: lock,
        };
        if review.changes_file().exists() {
            review.changes = stored::load(&review.changes_file())?;
        } else if is_pending(run_dir) {
            review.changes = scan::changes(&review, baseline)?;
        }
        Ok(review)
    }

    fn changes_file(&self) -> PathBuf {
        store(&self.run_dir).join("changes.json")
    }

    fn save(&self) -> Result<()> {
        if !self.changes.is_empty() {
            return stored::save(&self.changes_file(), &self.changes);
        }
        remove_store(&self.run_dir)
    }

    pub fn workspace(&self) -> &Path {
        &self.setting.start.workspace
    }

    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    /// Where the box's version of a path is.
    fn content(&self, layer: usize, path: &Path) -> PathBuf {
        let relative =
            self.setting.start.overlaid.get(layer).and_then(|lower| path.strip_prefix(&**lower).ok());
        upper(&self.run_dir, layer).join(relative.unwrap_or(Path::new("")))
    }

    pub(super) fn summarize(&self) -> Summary {
        let access = Access::default();
        let own_git_dir = self.setting.start.repository().map(|repository| &*repository.common_dir);
        let changes = self.items().into_iter().filter_map(|item| {
            let change = &self.changes[*item.changes.last()?];
            let (kind, status) = match item.is_git_state {
                true if Some(item.path.as_path()) == own_git_dir => return None,
                true => (item.kind, access.status(&self.content(change.layer, &item.path))),
                false => (item.kind, change.after),
            };
            let held_at = Some(self.content(change.layer, &item.path));
            Some(report::Change { path: item.path, kind, status, held_at })
        });
        report::summarize(&access, self.workspace(), changes.collect(), |path| {
            access.read(path, 8 << 20).ok()
        })
    }

    /// What the user can do next.
    pub(super) fn advice(&self) -> Vec<String> {
        let items = self.items();
        let protected: Vec<_> =
            items.iter().filter(|item| item.is_protected).map(|item| item.name.clone()).collect();
        let mut lines = Vec::new();
        if !protected.is_empty() {
            lines.push(format!(
                "protected, so `apply` will put them in quarantine: {}",
                super::list(protected)
            ));
        }
        if !items.is_empty() {
            let id = &self.run_id;
            lines.push(format!("the changes wait for review: `agentbox diff {id}`, then `agentbox apply {id}` or `agentbox discard {id}`"));
        }
        lines
    }
}

/// Works even where the changes can't be read.
pub fn discard(run: &runs::RunRecord) -> Result<()> {
    let _lock = lock(run)?;
    if store(&run.dir).join("applying").exists() {
        Review::open(run)?.remove_drafts(&Access::default());
    }
    remove_store(&run.dir)
}

fn lock(run: &runs::RunRecord) -> Result<File> {
    ensure!(!run.is_live(), "run {} is still going: wait for it, or `agentbox stop {0}`", run.id);
    let lock = File::open(setting_file(&run.dir)).with_context(|| no_review(&run.id))?;
    if matches!(lock.try_lock(), Err(TryLockError::WouldBlock)) {
        bail!("another agentbox is applying or discarding the changes of run {}", run.id);
    }
    Ok(lock)
}

fn remove_store(run_dir: &Path) -> Result<()> {
    // Half an overlay would read as other changes, so it goes in one step.
    let (store, trash) = (store(run_dir), run_dir.join("settled"));
    let removed = if store.exists() { std::fs::rename(&store, &trash) } else { Ok(()) };
    removed
        .and_then(|()| remove_tree(&trash))
        .with_context(|| format!("cannot remove {}", printable_path(&store)))
}

fn no_review(run_id: &str) -> String {
    format!("run {run_id} had no --review, so it holds no changes")
}

/// This workspace's review runs, oldest first.
pub fn runs_here(dirs: &Dirs) -> Result<Vec<runs::RunRecord>> {
    let mut here = runs::here(runs::list(dirs)?)?;
    here.retain(|run| is_review(&run.dir));
    Ok(here)
}

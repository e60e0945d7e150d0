//! Removes old logs and unused private homes.

use std::cmp::Reverse;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};

use crate::audit::LOG_FILE;
use crate::paths::resolve;
use crate::runs::{self, IN_USE_FILE};
use crate::state::{Dirs, create_private_dir};
use crate::text::printable_path;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// In the state directory. Its time is that of the last clean-up, and its lock admits one at a time.
const STAMP_FILE: &str = "cleaned";

/// The parts of a project's directory that the box writes.
pub const HOMES: [&str; 5] = ["home", "harness", "caches", "settings.json", "git"];

#[derive(Debug, Clone, Copy)]
pub struct Retention {
    pub log_age: Duration,
    pub home_age: Duration,
    pub runs: usize,
    pub log_bytes: u64,
}

impl Default for Retention {
    fn default() -> Self {
        Self { log_age: 30 * DAY, home_age: 90 * DAY, runs: 1000, log_bytes: 1 << 30 }
    }
}

#[derive(Debug, Default)]
pub struct Cleaned {
    pub runs: Vec<String>,
    /// The directories of the projects that lost their homes.
    pub projects: Vec<PathBuf>,
    /// The old tips that were removed from repositories.
    pub pins: Vec<String>,
    /// Runs that are due, but hold a review or quarantined files.
    pub kept: Vec<String>,
}

/// Starts the daily clean-up if it is due. Otherwise it costs one look at a file.
pub fn start_if_due(dirs: &Dirs) -> Option<JoinHandle<()>> {
    let stamp = dirs.state.join(STAMP_FILE);
    if age(&stamp).is_some_and(|age| age < DAY) {
        return None;
    }
    let first = !stamp.exists();
    File::create(stamp).and_then(|file| file.set_modified(SystemTime::now())).ok().filter(|()| !first)?;
    let dirs = dirs.clone();
    // A failure shows when the user runs `clean`; it is no concern of this run's.
    std::thread::Builder::new()
        .name("clean".into())
        .spawn(move || drop(clean(&dirs, Retention::default(), false)))
        .ok()
}

/// Never touches a live run or its homes, pending work, or a harness's login.
pub fn clean(dirs: &Dirs, retention: Retention, dry_run: bool) -> Result<Cleaned> {
    let mut cleaned = Cleaned::default();
    let mut sweep = || -> Result<()> {
        let stamp = File::options().append(true).create(true).open(dirs.state.join(STAMP_FILE))?;
        stamp.lock()?;
        clean_runs(dirs, retention, dry_run, &mut cleaned)?;
        cleaned.pins = crate::git::pins::expire(&dirs.projects(), retention.home_age, dry_run);
        if !dry_run {
            crate::checkpoints::collect_garbage(dirs)?;
        }
        clean_homes(dirs, retention, dry_run, &mut cleaned)
    };
    if dirs.state.exists() {
        sweep().with_context(|| format!("cannot clean {}", printable_path(&dirs.state)))?;
    }
    Ok(cleaned)
}

fn clean_runs(dirs: &Dirs, retention: Retention, dry_run: bool, cleaned: &mut Cleaned) -> Result<()> {
    let mut ended = Vec::new();
    for id in runs::ids(dirs)? {
        let dir = dirs.runs().join(&id);
        let log = fs::metadata(dir.join(LOG_FILE));
        let Some(age) = age(&dir.join(LOG_FILE)).or_else(|| age(&dir)) else { continue };
        // A new run's directory is empty for a moment before it is locked.
        let may_be_starting =
            age < Duration::from_secs(60) && fs::read_dir(&dir).is_ok_and(|mut all| all.next().is_none());
        if !may_be_starting && !runs::is_live(&dir) {
            ended.push((age, log.map_or(0, |log| log.len()), id, dir));
        }
    }
    ended.sort_by_key(|(age, ..)| Reverse(*age));
    let mut trash = Trash::within(&dirs.runs(), dry_run)?;
    let mut bytes: u64 = ended.iter().map(|(_, size, ..)| size).sum();
    let count = ended.len();
    for (index, (age, size, id, dir)) in ended.into_iter().enumerate() {
        // Size alone removes nothing of the last day, or one noisy run could erase its own record.
        let due = age >= retention.log_age
            || count - index > retention.runs
            || (bytes > retention.log_bytes && age >= DAY);
        bytes -= size;
        if due && crate::workspace::holds_pending_work(&dir) {
            cleaned.kept.push(id);
        } else if due {
            trash.put(&dir)?;
            cleaned.runs.push(id);
        }
    }
    trash.empty()
}

fn clean_homes(dirs: &Dirs, retention: Retention, dry_run: bool, cleaned: &mut Cleaned) -> Result<()> {
    let mut trash = Trash::within(&dirs.projects(), dry_run)?;
    for project in fs::read_dir(dirs.projects()).into_iter().flatten() {
        let project = project?.path();
        let mark = project.join(IN_USE_FILE);
        let Ok(in_use) = File::options().write(true).open(&mark) else { continue };
        // While the lock is ours, no run can start with these homes.
        if age(&mark).is_none_or(|age| age < retention.home_age) || in_use.try_lock().is_err() {
            continue;
        }
        if !dry_run {
            HOMES.iter().try_for_each(|home| trash.put(&project.join(home)))?;
            fs::remove_file(mark)?;
            // It stays if it holds anything else.
            let _ = fs::remove_dir(&project);
        }
        cleaned.projects.push(project);
    }
    trash.empty()
}

/// Trees are moved here first, so that none is ever seen half removed.
struct Trash {
    /// `None` in a dry run.
    dir: Option<PathBuf>,
    count: usize,
}

impl Trash {
    /// Starts by removing what an interrupted clean-up left.
    fn within(parent: &Path, dry_run: bool) -> Result<Self> {
        let trash = Self { dir: (!dry_run).then(|| resolve(parent).join(".trash")), count: 0 };
        trash.empty()?;
        Ok(trash)
    }

    fn put(&mut self, path: &Path) -> Result<()> {
        let (Some(dir), Ok(status)) = (&self.dir, fs::symlink_metadata(path)) else { return Ok(()) };
        if create_private_dir(dir).is_err() {
            // On a full disk even a directory is too much to ask for.
            return Ok(crate::workspace::remove_tree(
                &resolve(path.parent().unwrap_or(path)).join(path.file_name().unwrap_or_default()),
            )?);
        }
        if status.is_dir() {
            // The box may have taken away the permission that moving a directory needs.
            fs::set_permissions(path, Permissions::from_mode(0o700))?;
        }
        self.count += 1;
        Ok(fs::rename(path, dir.join(self.count.to_string()))?)
    }

    fn empty(&self) -> Result<()> {
        Ok(self.dir.as_deref().map_or(Ok(()), crate::workspace::remove_tree)?)
    }
}

fn age(path: &Path) -> Option<Duration> {
    Some(fs::symlink_metadata(path).ok()?.modified().ok()?.elapsed().unwrap_or_default())
}

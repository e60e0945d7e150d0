//! The sweeps that are still to do. Each has a record on disk, so that a kill only puts it off.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::record::StartRecord;
use crate::state::{create_private_dir, project_key};
use crate::stored;
use crate::text::printable_path;
use crate::workspace::files::Time;

/// A sweep that is still to do, as a file `sweeps/PROJECT.RUN`. Its owner holds a lock on it.
pub struct PendingSweep {
    path: PathBuf,
    pub run_id: String,
    _lock: File,
}

fn directory(state: &Path) -> PathBuf {
    state.join("sweeps")
}

/// The file, project key and run of each sweep that is due.
fn all_due(state: &Path) -> impl Iterator<Item = (PathBuf, String, String)> {
    fs::read_dir(directory(state)).into_iter().flatten().flatten().filter_map(|entry| {
        let name = entry.file_name();
        let (project, run) = name.to_str()?.split_once('.')?;
        Some((entry.path(), project.to_owned(), run.to_owned()))
    })
}

impl PendingSweep {
    /// Sets `record.since` to now, and saves the record.
    pub fn begin(state: &Path, run_id: &str, record: &mut StartRecord) -> Result<Self> {
        let path = directory(state).join(format!("{}.{run_id}", project_key(&record.workspace)));
        let mut save = || -> Result<File> {
            let mut file = match File::create(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    create_private_dir(&directory(state))?;
                    File::create(&path)?
                }
                file => file?,
            };
            file.lock()?;
            record.since = Time::mark(&file)?;
            file.write_all(&stored::encode(record)?)?;
            Ok(file)
        };
        let lock = save().with_context(|| format!("cannot write {}", printable_path(&path)))?;
        Ok(Self { path, run_id: run_id.to_owned(), _lock: lock })
    }

    /// Takes over the sweeps whose owners have died, in the workspaces at these paths, renamed or not.
    pub fn abandoned(state: &Path, places: &[&Path]) -> Vec<Self> {
        let keys: Vec<_> = places.iter().map(|place| project_key(place)).collect();
        let has_ended = |run_dir: &Path| run_dir.exists() && !crate::runs::is_live(run_dir);
        let is_here = |(path, project, run): &(PathBuf, String, String)| {
            keys.contains(project)
                || (has_ended(&state.join("runs").join(run))
                    && stored::load::<StartRecord>(path).is_ok_and(|it| it.find_workspace(places).is_some()))
        };
        all_due(state).filter(is_here).filter_map(|(path, _, run_id)| Self::take_over(path, run_id)).collect()
    }

    fn take_over(path: PathBuf, run_id: String) -> Option<Self> {
        // NFS gives an exclusive lock only on a file that is open for writing.
        let lock = File::options().read(true).write(true).open(&path).ok()?;
        // Only a lock that we get proves its owner dead; a failure to lock doesn't.
        lock.try_lock().ok()?;
        let status = lock.metadata().ok().filter(|status| status.nlink() > 0)?;
        if status.len() == 0 {
            // Its owner is about to lock it, or died before anything ran.
            if status.modified().ok()?.elapsed().ok()?.as_secs() > 600 {
                let _ = fs::remove_file(&path);
            }
            return None;
        }
        Some(Self { path, run_id, _lock: lock })
    }

    /// The records of the sweeps that the run with this directory has yet to do.
    pub fn records_of(run_dir: &Path) -> impl Iterator<Item = StartRecord> {
        let due = run_dir.ancestors().nth(2).into_iter().flat_map(all_due);
        due.filter(move |(_, _, run)| run_dir.ends_with(run))
            .filter_map(|(path, ..)| stored::load(&path).ok())
    }

    pub fn record(&self) -> Result<StartRecord> {
        stored::load(&self.path)
            .context("an earlier run's sweep is due; check the workspace, then delete its record")
    }

    pub fn done(self) -> Result<()> {
        match fs::remove_file(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.with_context(|| format!("cannot remove {}", printable_path(&self.path))),
        }
    }
}

//! What a sweep needs to know about the start of a run. It stays on disk until the sweep is done.

use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::hash::sha256_hex;
use crate::policy::Policy;
use crate::policy::plan::{GuardKind, Plan};
use crate::policy::protect::git_config::Entry;
use crate::state::{create_private_dir, project_key};
use crate::stored::{self, StoredPath};
use crate::text::printable_path;
use crate::workspace::files::{Access, Status, Time};
use crate::workspace::git::keys;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Record {
    pub workspace: StoredPath,
    /// Tells the workspace from a later one at the same path.
    pub workspace_status: Status,
    pub since: Time,
    /// Of the box's init, if there is a box.
    pub init_pid: Option<u32>,
    /// Directories whose changes went to an overlay, and so need no sweep.
    pub overlaid: Vec<StoredPath>,
    pub repositories: Vec<KnownRepository>,
    pub relative_commands: Vec<StoredPath>,
    pub present: Vec<Present>,
    /// Protected paths to quarantine if they appear.
    pub absent: Vec<StoredPath>,
    /// Paths that take no effect until they are trusted, to mention if they appear.
    pub untrusted: Vec<StoredPath>,
}

/// A repository whose settings and hooks were protected from the start.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct KnownRepository {
    pub git_dir: StoredPath,
    pub common_dir: StoredPath,
    pub work_tree: Option<StoredPath>,
}

/// A protected path that was there at the start.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Present {
    pub path: StoredPath,
    pub status: Status,
    /// For a file of git's settings, a digest of each one that runs a command. They may hold tokens.
    pub commands: Option<Vec<String>>,
}

impl Present {
    /// A second name of the file is a way round its mount.
    pub fn is_intact(&self, now: &Status) -> bool {
        let has_one_name = now.is_dir() || self.status.links == 1;
        self.status.is_same_file(now) && (has_one_name || now.changed == self.status.changed)
    }

    /// Whether a setting is harmless, or was in this file at the start.
    pub fn allows(&self, entry: &Entry) -> bool {
        !keys::runs_commands(entry)
            || self.commands.as_ref().is_some_and(|known| known.contains(&digest(entry)))
    }
}

fn digest(entry: &Entry) -> String {
    let parts =
        [entry.pattern().as_bytes(), entry.subsection.as_deref().unwrap_or_default(), &entry.value].join(&0);
    sha256_hex(parts)
}

impl Record {
    /// Looks at the protected paths as they are before the box exists.
    pub fn take(policy: &Policy, plan: &Plan, overlaid: &[PathBuf]) -> Result<Self> {
        let (rules, access) = (&plan.workspace, Access::default());
        let repositories = rules.repositories.iter().map(|repository| KnownRepository {
            git_dir: (&repository.git_dir).into(),
            common_dir: (&repository.common_dir).into(),
            work_tree: repository.work_tree.as_ref().map(Into::into),
        });
        let mut record = Self {
            workspace: (&policy.workspace).into(),
            workspace_status: access.status(&policy.workspace).context("the workspace has vanished")?,
            since: Time::MIN,
            init_pid: None,
            overlaid: overlaid.iter().map(Into::into).collect(),
            repositories: repositories.collect(),
            relative_commands: rules.relative_commands.iter().map(Into::into).collect(),
            present: Vec::new(),
            absent: Vec::new(),
            untrusted: Vec::new(),
        };
        let plugins = policy.harness.iter().flat_map(|harness| &harness.plugins);
        let plugins: Vec<_> = plugins.map(|plugin| &plugin.value).collect();
        for guard in &plan.guards {
            let is_plugin = plugins.contains(&&guard.path);
            if !(guard.kind <= GuardKind::Protect || is_plugin) || record.is_overlaid(&guard.path) {
                continue;
            }
            let path = StoredPath::from(&guard.path);
            match access.status(&guard.path) {
                Some(status) => {
                    let entries = rules.git_configs.get(&guard.path).map(|config| config.entries.iter());
                    let commands =
                        entries.map(|it| it.filter(|it| keys::runs_commands(it)).map(digest).collect());
                    record.present.push(Present { path, status, commands });
                }
                None if is_plugin && !is_listed(policy, &path) => record.untrusted.push(path),
                None => record.absent.push(path),
            }
        }
        Ok(record)
    }

    /// For protected paths that the host deleted. Git's settings are still judged by their content.
    pub fn count_as_absent(&mut self, deleted: &[PathBuf]) {
        let gone = self.present.extract_if(.., |it| it.commands.is_none() && deleted.contains(&it.path.0));
        self.absent.extend(gone.map(|present| present.path));
    }

    pub fn is_overlaid(&self, path: &Path) -> bool {
        self.overlaid.iter().any(|dir| path.starts_with(&**dir))
    }

    pub fn known(&self, git_dir: &Path) -> Option<&KnownRepository> {
        self.repositories.iter().find(|repository| *repository.git_dir == *git_dir)
    }

    /// The workspace's own repository.
    pub fn repository(&self) -> Option<&KnownRepository> {
        self.repositories.iter().find(|repository| repository.work_tree.as_ref() == Some(&self.workspace))
    }

    pub fn present(&self, path: &Path) -> Option<&Present> {
        self.present.iter().find(|present| *present.path == *path)
    }

    /// Whether a mount kept the box from this very file all along.
    pub fn kept_safe(&self, path: &Path, now: &Status) -> bool {
        self.present(path).is_some_and(|present| present.is_intact(now))
    }

    pub fn workspace_remains(&self) -> bool {
        Access::default().status(&self.workspace).is_some_and(|now| now.is_same_file(&self.workspace_status))
    }

    /// A path as the user reads it: from the workspace, if it lies there.
    pub fn show(&self, path: &Path) -> String {
        crate::workspace::show(&self.workspace, path)
    }
}

fn is_listed(policy: &Policy, path: &Path) -> bool {
    policy.filesystem.protect.iter().any(|protected| protected.value == path)
}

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
    pub fn begin(state: &Path, run_id: &str, record: &mut Record) -> Result<Self> {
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

    /// Takes over the sweeps in this workspace whose owners have died.
    pub fn abandoned(state: &Path, workspace: &Path) -> impl Iterator<Item = Self> {
        let key = project_key(workspace);
        all_due(state).filter(move |(_, project, _)| *project == key).filter_map(|(path, _, run_id)| {
            let lock = File::open(&path).ok()?;
            if matches!(lock.try_lock(), Err(TryLockError::WouldBlock)) {
                return None;
            }
            let status = lock.metadata().ok().filter(|status| status.nlink() > 0)?;
            if status.len() == 0 {
                // Its owner is about to lock it, or died before anything ran.
                if status.modified().ok()?.elapsed().ok()?.as_secs() > 600 {
                    let _ = fs::remove_file(&path);
                }
                return None;
            }
            Some(Self { path, run_id, _lock: lock })
        })
    }

    /// The workspaces that are owed a sweep by runs of these names.
    pub fn workspaces(state: &Path, is_wanted: impl Fn(&str) -> bool) -> impl Iterator<Item = PathBuf> {
        let records = all_due(state).filter(move |(_, _, run)| is_wanted(run));
        let records = records.filter_map(|(path, ..)| stored::load::<Record>(&path).ok());
        records.filter(Record::workspace_remains).map(|record| record.workspace.0)
    }

    pub fn record(&self) -> Result<Record> {
        stored::load(&self.path)
            .context("an earlier run's sweep is due; check the workspace, then delete its record")
    }

    pub fn done(self) -> Result<()> {
        fs::remove_file(&self.path).with_context(|| format!("cannot remove {}", printable_path(&self.path)))
    }
}

//! The directory that each run has under the state directory.
//!
//! A run is live while its supervisor holds a lock on that directory, so no crash leaves a stale mark.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::audit::{Event, Log};
use crate::policy::Policy;
use crate::state::{Dirs, create_private_dir};
use crate::stored::StoredPath;
use crate::text::{printable, printable_path};

const VERSION: u64 = 1;
const RUN_FILE: &str = "run.json";

/// In a project's directory. Its live runs share a lock on it, and its time is the last start or end.
pub const IN_USE_FILE: &str = "in-use";

/// A new run's directory. The run counts as live while this exists.
pub struct Registration {
    pub id: String,
    pub dir: PathBuf,
    live_mark: PathBuf,
    _live: File,
    project: File,
}

impl Drop for Registration {
    fn drop(&mut self) {
        let _ = self.project.set_modified(SystemTime::now());
        tidy(&self.dir, &self.live_mark);
    }
}

/// Names the runs that may be live, so that finding them costs the same however many have ended.
fn live_marks(dirs: &Dirs) -> PathBuf {
    dirs.state.join("live")
}

fn tidy(run_dir: &Path, live_mark: &Path) {
    let _ = fs::remove_file(run_dir.join(SOCKET_FILE));
    let _ = fs::remove_file(live_mark);
}

/// Removes what only a live run needs from those that were killed.
pub fn tidy_after_killed(dirs: &Dirs) {
    for id in ids_in(&live_marks(dirs)).unwrap_or_default() {
        let dir = dirs.runs().join(&id);
        // Only a lock that we get proves the run dead; a failure to look doesn't.
        if File::open(&dir)
            .map_or_else(|error| error.kind() == ErrorKind::NotFound, |dir| dir.try_lock_shared().is_ok())
        {
            remove_cgroup(&dir);
            if !fs::metadata(dir.join(RUN_FILE)).is_ok_and(|record| record.len() > 0) {
                // It died before any box existed.
                let _ = fs::remove_dir_all(&dir);
            }
            tidy(&dir, &live_marks(dirs).join(id));
        }
    }
}

/// A run, live or over.
#[derive(Debug, Clone)]
pub struct RunRecord {
    pub id: String,
    pub dir: PathBuf,
    pub workspace: PathBuf,
    /// Shortened: the log has all of it.
    pub command: Vec<String>,
    pub started: SystemTime,
    /// The supervisor's.
    pub pid: u32,
}

#[derive(Serialize, Deserialize)]
struct RunFile {
    version: u64,
    workspace: StoredPath,
    command: Vec<String>,
    started: SystemTime,
    pid: u32,
}

/// The run shows in lists only once its log has begun with `start`, so any listed run has one that verifies.
pub fn register(policy: &Policy, start: &Event) -> Result<(Registration, Log)> {
    let Policy { dirs, workspace, .. } = policy;
    create_private_dir(&dirs.runs())?;
    make_private(&dirs.state)?;
    create_private_dir(&live_marks(dirs))?;
    let project = dirs.project(workspace);
    let enter = || -> Result<(Registration, Log)> {
        let project = mark_in_use(&project)?;
        let (id, dir) = create_run_dir(&dirs.runs())?;
        let live = File::open(&dir)?;
        live.lock()?;
        let live_mark = live_marks(dirs).join(&id);
        std::os::unix::fs::symlink(&dir, &live_mark)?;
        let log = Log::create(&dir)?.limited_to(policy.limits.log.value);
        log.append(start).context("cannot write the audit log")?;
        fs::write(dir.join(RUN_FILE), serde_json::to_vec(&RunFile::new(policy))?)?;
        Ok((Registration { id, dir, live_mark, _live: live, project }, log))
    };
    enter().map_err(|error| {
        let is_full =
            |cause: &io::Error| matches!(cause.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded);
        let remedy = match error.chain().filter_map(|cause| cause.downcast_ref()).any(is_full) {
            true => ". `agentbox clean --all` removes old logs and private homes",
            false => "",
        };
        anyhow!("cannot record the run in {}: {error:#}{remedy}", printable_path(&dirs.state))
    })
}

impl RunFile {
    fn new(policy: &Policy) -> Self {
        let shorten = |word: &OsString| word.to_string_lossy().chars().take(200).collect();
        let workspace = StoredPath::from(&policy.workspace);
        let command = policy.command.iter().take(16).map(shorten).collect();
        Self { version: VERSION, workspace, command, started: SystemTime::now(), pid: std::process::id() }
    }
}

fn make_private(state: &Path) -> Result<()> {
    let status = fs::metadata(state)?;
    ensure!(
        status.uid() == rustix::process::geteuid().as_raw(),
        "{} belongs to another user: point XDG_STATE_HOME at a directory of your own",
        printable_path(state)
    );
    if status.mode() & 0o777 != 0o700 {
        fs::set_permissions(state, fs::Permissions::from_mode(0o700))?;
    }
    Ok(())
}

fn mark_in_use(project: &Path) -> Result<File> {
    let path = project.join(IN_USE_FILE);
    // A clean-up can take the directory away at any point until the lock is ours.
    for _ in 0..10 {
        create_private_dir(project)?;
        let file =
            match File::options().read(true).write(true).create(true).mode(0o600).truncate(false).open(&path)
            {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                file => file?,
            };
        file.lock_shared()?;
        let locked = file.metadata()?.ino();
        if fs::metadata(&path).is_ok_and(|present| present.ino() == locked) {
            file.set_modified(SystemTime::now())?;
            return Ok(file);
        }
    }
    bail!("{} keeps vanishing", printable_path(project))
}

fn create_run_dir(runs: &Path) -> io::Result<(String, PathBuf)> {
    loop {
        let mut random = [0; 4];
        rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())?;
        let id = hex::encode(random);
        let dir = runs.join(&id);
        match DirBuilder::new().mode(0o700).create(&dir) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            made => return made.map(|()| (id, dir)),
        }
    }
}

/// Whether the run with this directory still has its supervisor.
pub fn is_live(run_dir: &Path) -> bool {
    File::open(run_dir).is_ok_and(|dir| matches!(dir.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

impl RunRecord {
    pub fn load(dirs: &Dirs, id: &str) -> Result<Self> {
        let dir = dirs.runs().join(id);
        let unreadable = || format!("cannot read the record of run {}", printable(id));
        let text = fs::read(dir.join(RUN_FILE)).with_context(unreadable)?;
        let stored: serde_json::Value = serde_json::from_slice(&text).with_context(unreadable)?;
        ensure!(
            stored["version"] == VERSION,
            "run {id} was recorded in a format that this agentbox doesn't know: use the one that started it"
        );
        let RunFile { workspace, command, started, pid, .. } =
            serde_json::from_value(stored).with_context(unreadable)?;
        Ok(Self { id: id.to_owned(), dir, workspace: workspace.0, command, started, pid })
    }

    pub fn is_live(&self) -> bool {
        is_live(&self.dir)
    }

    /// Whether a live run's supervisor is stopped, as by Ctrl-Z.
    pub fn is_suspended(&self) -> bool {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid));
        status.is_ok_and(|status| status.contains("\nState:\tT"))
    }

    /// Such as `45s`, `12m`, `3h` or `2d`.
    pub fn age(&self) -> String {
        let seconds = self.started.elapsed().unwrap_or_default().as_secs();
        let units = [(86400, 'd'), (3600, 'h'), (60, 'm')];
        let (length, unit) = units.into_iter().find(|(length, _)| seconds >= *length).unwrap_or((1, 's'));
        format!("{}{unit}", seconds / length)
    }

    /// The workspace, printable, with `~` for the home.
    pub fn place(&self, dirs: &Dirs) -> String {
        match self.workspace.strip_prefix(&dirs.home) {
            Ok(rest) => format!("~/{}", printable_path(rest)),
            Err(_) => printable_path(&self.workspace),
        }
    }
}

/// The names of all run directories, in no order.
pub fn ids(dirs: &Dirs) -> Result<Vec<String>> {
    ids_in(&dirs.runs())
}

fn ids_in(dir: &Path) -> Result<Vec<String>> {
    let entries = match fs::read_dir(dir) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.with_context(|| format!("cannot list {}", printable_path(dir)))?,
    };
    let names = entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    Ok(names.filter(|name| name.bytes().all(|byte| byte.is_ascii_hexdigit())).collect())
}

fn load_sorted(dirs: &Dirs, ids: &[String]) -> Vec<RunRecord> {
    let mut runs: Vec<_> = ids.iter().filter_map(|id| RunRecord::load(dirs, id).ok()).collect();
    runs.sort_by_key(|run| run.started);
    runs
}

/// All runs, oldest first. It reads every run's record, so it is not for the start-up path.
pub fn list(dirs: &Dirs) -> Result<Vec<RunRecord>> {
    Ok(load_sorted(dirs, &ids(dirs)?))
}

/// The live runs, oldest first.
pub fn live(dirs: &Dirs) -> Result<Vec<RunRecord>> {
    let mut ids = ids_in(&live_marks(dirs))?;
    ids.retain(|id| is_live(&dirs.runs().join(id)));
    Ok(load_sorted(dirs, &ids))
}

/// A workspace's newest run.
pub fn latest(dirs: &Dirs, workspace: &Path) -> Result<Option<RunRecord>> {
    Ok(list(dirs)?.into_iter().rfind(|run| run.workspace == workspace))
}

/// The run with this id, or the only one whose id starts so.
pub fn find(dirs: &Dirs, prefix: &str) -> Result<RunRecord> {
    let mut matches = ids(dirs)?;
    matches.retain(|id| !prefix.is_empty() && id.starts_with(prefix));
    match matches.as_slice() {
        [id] => RunRecord::load(dirs, id),
        [] => bail!("there is no run `{}`: `agentbox ps --all` lists them", printable(prefix)),
        _ => bail!("{} runs start with `{prefix}`: give more of the id", matches.len()),
    }
}

/// Those of `runs` in the nearest workspace that holds the current directory, within its repository.
pub fn here(mut runs: Vec<RunRecord>) -> Result<Vec<RunRecord>> {
    let current = std::env::current_dir().context("cannot find the current directory")?;
    for dir in current.ancestors() {
        if runs.iter().any(|run| run.workspace == dir) || dir.join(".git").exists() {
            runs.retain(|run| run.workspace == dir);
            return Ok(runs);
        }
    }
    Ok(Vec::new())
}

/// What a `[RUN]` argument means: that run, else this workspace's latest.
pub fn named_or_latest(dirs: &Dirs, run: Option<&str>) -> Result<RunRecord> {
    match run {
        Some(prefix) => find(dirs, prefix),
        None => here(list(dirs)?)?
            .pop()
            .context("this workspace has had no run: `agentbox ps --all` lists those of all workspaces"),
    }
}

/// What a `[RUN]` argument means where it must be live: that run, else this workspace's only one.
pub fn named_or_only_live(dirs: &Dirs, run: Option<&str>) -> Result<RunRecord> {
    if let Some(prefix) = run {
        let run = find(dirs, prefix)?;
        ensure!(run.is_live(), "run {} has ended: `agentbox ps` lists the live runs", run.id);
        return Ok(run);
    }
    match here(live(dirs)?)?.as_slice() {
        [run] => Ok(run.clone()),
        [] => bail!("this workspace has no live run: name one of those that `agentbox ps` lists"),
        runs => {
            let ids: Vec<_> = runs.iter().map(|run| run.id.as_str()).collect();
            bail!("this workspace has {} live runs: name one of {}", ids.len(), ids.join(", "))
        }
    }
}

pub const SOCKET_FILE: &str = "control.sock";

/// In a run's directory: a link to its cgroup, for the clean-up after a kill.
pub const CGROUP_LINK: &str = "cgroup";

/// Removes the cgroup of a run that has ended, if it had one.
pub fn remove_cgroup(run_dir: &Path) {
    let link = run_dir.join(CGROUP_LINK);
    if let Ok(cgroup) = fs::read_link(&link) {
        let _ = fs::remove_dir(cgroup);
        let _ = fs::remove_file(link);
    }
}

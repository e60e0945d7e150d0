//! The file that holds one harness's real tokens, for all its runs. No box can see it.

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use super::credential::Credential;
use crate::state::{Dirs, create_private_dir};
use crate::stored;
use crate::text::printable_path;

/// Longer than a provider is given to answer.
const LOCK_TIME: Duration = Duration::from_secs(100);
const LOCK_POLL: Duration = Duration::from_millis(5);
/// Room for the largest answer that is accepted, in its longest spelling.
const ROOM: usize = 256 << 10;
/// Only credentials that no harness file is known to hold are dropped to stay below this.
const MAX_CREDENTIALS: usize = 16;

#[derive(Clone)]
pub struct Vault {
    dir: PathBuf,
    harness: String,
}

/// The vault's content, which no other run changes until this is dropped.
pub struct Locked {
    pub credentials: Vec<Credential>,
    vault: Vault,
    _lock: File,
}

impl Vault {
    pub fn new(dirs: &Dirs, harness: &str) -> Self {
        Self { dir: dirs.state.join("tokens"), harness: harness.to_owned() }
    }

    fn file(&self, extension: &str) -> PathBuf {
        self.dir.join(format!("{}.{extension}", self.harness))
    }

    /// Needs no lock, since the file is only ever replaced whole.
    pub fn read(&self) -> Result<Vec<Credential>> {
        let path = self.file("json");
        let error = match stored::load(&path) {
            Ok(credentials) => return Ok(credentials),
            Err(error) => error,
        };
        match error.downcast_ref::<io::Error>() {
            Some(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            // The parser's own message could quote a token.
            _ if error.is::<serde_json::Error>() => {
                bail!(
                    "{} is damaged: run `agentbox logout {}`, and log in again",
                    printable_path(&path),
                    self.harness
                )
            }
            _ => Err(error),
        }
    }

    /// Blocks while another run refreshes.
    pub fn lock(&self) -> Result<Locked> {
        let lock = self.wait_for_lock()?;
        Ok(Locked { credentials: self.read()?, vault: self.clone(), _lock: lock })
    }

    /// Works on a damaged file too. Returns whether there was one.
    pub(super) fn remove(&self) -> Result<bool> {
        if !self.dir.exists() {
            return Ok(false);
        }
        let _lock = self.wait_for_lock()?;
        remove_if_present(&self.file("draft"))?;
        remove_if_present(&self.file("json"))
    }

    fn wait_for_lock(&self) -> Result<File> {
        create_private_dir(&self.dir)?;
        let path = self.file("lock");
        let context = || format!("cannot lock {}", printable_path(&path));
        let (file, started) = (open_private(&path).with_context(context)?, Instant::now());
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::Error(error)) => return Err(error).with_context(context),
                Err(TryLockError::WouldBlock) if started.elapsed() < LOCK_TIME => {
                    std::thread::sleep(LOCK_POLL)
                }
                Err(TryLockError::WouldBlock) => {
                    bail!("{}: another run holds it. If that run is suspended, resume it", context())
                }
            }
        }
    }
}

impl Locked {
    /// Takes the disk space for the next save, before a refresh token that works once is spent.
    pub fn reserve(&self) -> Result<()> {
        let (draft, size) = (self.vault.file("draft"), stored::encode(&self.credentials)?.len() + ROOM);
        let reserved = open_private(&draft).and_then(|file| file.write_all_at(&vec![b' '; size], 0));
        reserved.with_context(|| format!("cannot write {}", printable_path(&draft)))
    }

    pub fn add(&mut self, credential: Credential) {
        self.credentials.retain(|other| other.id != credential.id);
        if self.credentials.len() >= MAX_CREDENTIALS
            && let Some(oldest) = self.credentials.iter().position(|other| other.seen_in.is_none())
        {
            self.credentials.remove(oldest);
        }
        self.credentials.push(credential);
    }

    /// Replaces the file in one step, and returns when that would survive a power cut.
    pub fn save(&self) -> Result<()> {
        let (draft, path) = (self.vault.file("draft"), self.vault.file("json"));
        if self.credentials.is_empty() {
            remove_if_present(&draft)?;
            return remove_if_present(&path).map(drop);
        }
        let text = stored::encode(&self.credentials)?;
        let replace = || {
            let file = open_private(&draft)?;
            file.write_all_at(&text, 0)?;
            file.set_len(text.len() as u64)?;
            file.sync_all()?;
            std::fs::rename(&draft, &path)?;
            File::open(&self.vault.dir)?.sync_all()
        };
        replace().with_context(|| format!("cannot write {}", printable_path(&path)))
    }
}

fn open_private(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(false).mode(0o600).open(path)
}

fn remove_if_present(path: &Path) -> Result<bool> {
    match std::fs::remove_file(path) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        Err(error) => Err(error).with_context(|| format!("cannot remove {}", printable_path(path))),
    }
}

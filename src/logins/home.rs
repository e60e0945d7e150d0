//! Keeps the vault and the harness's own files in step.

use std::os::fd::BorrowedFd;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::credential::Credential;
use super::home_file::{Content, HomeFile, blank_undeclared};
use super::token::mention;
use super::vault::Vault;
use crate::box_paths::HARNESS_HOME;
use crate::fd::descriptor_path;
use crate::jail::points::{self, Shape};
use crate::policy::Policy;
use crate::state::Dirs;
use crate::text::{printable, printable_path};

pub struct Logins {
    pub vault: Vault,
    files: Vec<HomeFile>,
}

/// What is to be written once the vault is saved.
type Rewrites<'a> = Vec<(&'a HomeFile, Value)>;

impl Logins {
    /// `None` if the run has no provider.
    pub fn of(policy: &Policy) -> Option<Self> {
        let harness = policy.harness.as_ref().filter(|_| !policy.logins.is_empty())?;
        Some(Self { vault: Vault::new(&policy.dirs, &harness.name), files: HomeFile::all(policy, harness) })
    }

    /// Gives a box that mounts no login a copy of the placeholders. `root` is the harness's.
    pub fn lend(&self, root: BorrowedFd<'_>) -> Result<()> {
        for file in self.files.iter().filter(|file| file.is_shared) {
            let Content::Whole(mut document) = file.read() else { continue };
            file.extract(&mut document);
            blank_undeclared(&mut document);
            let target = Path::new(HARNESS_HOME).join(&file.path);
            let point = points::make(root, &target, Shape::File);
            point
                .and_then(|point| std::fs::write(descriptor_path(&point), document.to_string()))
                .with_context(|| format!("cannot write {}", printable_path(&target)))?;
        }
        Ok(())
    }

    /// Before the box is built: moves real tokens out of the harness's files, and mends a file that
    /// a crash has emptied. Returns what to tell the user.
    pub fn move_out(&self) -> Result<Vec<String>> {
        let mut lines = Vec::new();
        self.update(|credentials| {
            let mut rewrites = Rewrites::new();
            lines.clear();
            for file in &self.files {
                let Some((mut document, is_restored)) = current(file, credentials) else { continue };
                let found = file.extract(&mut document);
                if is_restored || !found.is_empty() {
                    rewrites.push((file, document.clone()));
                }
                // If it is known, we were killed before its file was rewritten, and ours may be newer.
                for credential in found {
                    if credentials.iter().all(|known| known.id != credential.id) {
                        lines.push(format!(
                            "moved the {} credential out of the box: the harness's {} now holds a placeholder",
                            credential.provider,
                            printable_path(&file.path)
                        ));
                        credentials.push(credential);
                    }
                }
                follow(file, &document, credentials);
                if file.is_shared
                    && let Some(pointer) = blank_undeclared(&mut document).first()
                {
                    lines.push(format!(
                        "the harness's {} holds a real credential, at {}: declare its provider under [logins]",
                        printable_path(&file.path),
                        printable(pointer.chars().take(100).collect::<String>())
                    ));
                }
            }
            rewrites
        })?;
        Ok(lines)
    }

    /// Notes which files hold which placeholders, and forgets the credentials that the harness has
    /// removed from them: most harnesses log out without telling the provider.
    pub fn follow_files(&self) -> Result<()> {
        self.update(|credentials| {
            if credentials.is_empty() {
                return Rewrites::new();
            }
            for file in &self.files {
                match file.read() {
                    Content::Whole(document) => follow(file, &document, credentials),
                    Content::Absent => follow(file, &Value::Null, credentials),
                    Content::Damaged => {}
                }
            }
            Rewrites::new()
        })
    }

    /// Tries the change on a copy first, so that a run which changes nothing takes no lock.
    fn update<'a>(&'a self, mut change: impl FnMut(&mut Vec<Credential>) -> Rewrites<'a>) -> Result<()> {
        let before = self.vault.read()?;
        let mut after = before.clone();
        if change(&mut after).is_empty() && after == before {
            return Ok(());
        }
        let mut locked = self.vault.lock()?;
        let rewrites = change(&mut locked.credentials);
        locked.save()?;
        rewrites.iter().try_for_each(|(file, document)| file.write(document))
    }
}

/// The file's document, and whether it came from a backup. `None` if it can't be told.
fn current(file: &HomeFile, credentials: &[Credential]) -> Option<(Value, bool)> {
    match file.read() {
        Content::Whole(document) => Some((document, false)),
        Content::Absent => Some((Value::Null, false)),
        Content::Damaged if file.is_empty() => {
            let mut own = credentials.iter().filter(|credential| was_in(credential, file));
            Some((own.find_map(|credential| credential.backup.clone())?, true))
        }
        Content::Damaged => None,
    }
}

fn was_in(credential: &Credential, file: &HomeFile) -> bool {
    credential.seen_in.as_deref() == Some(&file.host_path())
}

fn follow(file: &HomeFile, document: &Value, credentials: &mut Vec<Credential>) {
    if credentials.is_empty() {
        return;
    }
    let text = document.to_string();
    credentials.retain_mut(|credential| {
        if !text.contains(&mention(&credential.id)) {
            return !was_in(credential, file);
        }
        if file.is_shared {
            let mut backup = document.clone();
            blank_undeclared(&mut backup);
            credential.backup = Some(backup);
        }
        if file.is_shared || credential.seen_in.is_none() {
            credential.seen_in = Some((&file.host_path()).into());
        }
        true
    });
}

/// Forgets a harness's credentials, and empties its shared login files. Returns whether there were any.
/// `policy` is the harness's, if it has a profile.
pub fn log_out(dirs: &Dirs, name: &str, policy: Option<&Policy>) -> Result<bool> {
    let mut found = Vault::new(dirs, name).remove()?;
    let files = policy.and_then(|policy| Some(HomeFile::all(policy, policy.harness.as_ref()?)));
    for file in files.iter().flatten().filter(|file| file.is_shared) {
        if matches!(file.read(), Content::Whole(document) if document != json!({})) {
            file.clear()?;
            found = true;
        }
    }
    Ok(found)
}

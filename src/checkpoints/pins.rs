//! Keeps the commits that an undo takes off their refs, for as long as it can be taken back.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::path::Path;

use anyhow::{Context, Result};

use super::format;
use super::git::Repository;
use super::node::{Change, Subject};
use super::store::Store;
use super::timeline::Timeline;
use crate::fuse::Dir;
use crate::git::refs::Target;
use crate::state::{Dirs, create_private_dir};

/// In the store. A file for each run that has pins names their repositories.
pub const PINS_DIR: &str = "pins";

fn prefix(run: &str) -> String {
    format!("refs/agentbox/undone/{run}/")
}

pub fn add(run: &str, repositories: &[Repository], store: &Store, actions: &[Change]) -> Result<()> {
    let mut dropped = HashSet::new();
    for action in actions {
        if let Subject::Git(number, name) = &action.subject {
            let tips = |node| repositories[*number].tips(store, name, node);
            dropped.extend(
                tips(&action.before)?
                    .difference(&tips(&action.after).unwrap_or_default())
                    .map(|id| (*number, *id)),
            );
        }
    }
    if dropped.is_empty() {
        return Ok(());
    }
    create_private_dir(&store.dir.join(PINS_DIR))?;
    format::save(&store.dir.join(PINS_DIR).join(run), &repositories)?;
    for (number, id) in dropped {
        let (repository, name) = (&repositories[number], format!("{}{id}", prefix(run)));
        let pin = || {
            let dir = Dir::open(&repository.common_dir)?;
            let refs = repository.refs(&dir);
            refs.set(&name, refs.get(&name)?.as_ref(), Some(&Target::Object(id)))
        };
        pin().with_context(|| format!("cannot write git's {name}"))?;
    }
    Ok(())
}

/// Removes the pins of the runs that no longer have checkpoints.
pub fn expire(dirs: &Dirs, store_dir: &Path) -> Result<()> {
    for entry in fs::read_dir(store_dir.join(PINS_DIR)).into_iter().flatten() {
        let entry = entry?;
        let run = entry.file_name().to_string_lossy().into_owned();
        if Timeline::exists(&dirs.runs().join(&run)) {
            continue;
        }
        // The repository may be gone, or be another by now.
        for repository in format::load::<Vec<Repository>>(&entry.path()).unwrap_or_default() {
            let _ = remove(&repository, &prefix(&run));
        }
        fs::remove_file(entry.path())?;
    }
    Ok(())
}

fn remove(repository: &Repository, prefix: &str) -> io::Result<()> {
    let dir = Dir::open(&repository.common_dir)?;
    let refs = repository.refs(&dir);
    refs.below(prefix)?.iter().try_for_each(|(name, target)| refs.set(name, Some(target), None))?;
    dir.remove_dir(prefix.trim_end_matches('/'))
}

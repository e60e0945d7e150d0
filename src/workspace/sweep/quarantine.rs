//! Takes files out of the workspace without destroying them: one may be the user's.

use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use crate::workspace::files::transfer::{copy_tree, remove_tree};
use crate::workspace::files::{Access, Place};

/// A larger tree on another file system is renamed where it is.
const MAX_ENTRIES_TO_COPY: usize = 200;

pub struct Quarantine {
    dir: PathBuf,
    next: usize,
}

impl Quarantine {
    pub fn of_run(run_dir: &Path) -> Self {
        Self { dir: run_dir.join("quarantine"), next: 1 }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn is_empty(&self) -> bool {
        std::fs::read_dir(&self.dir).map_or(true, |mut entries| entries.next().is_none())
    }

    /// Moves whatever is at `path`, and returns where it is now.
    pub fn take(&mut self, access: &Access, path: &Path, label: &str) -> io::Result<PathBuf> {
        let source = access.writable_place(path)?;
        let status = source.status().ok_or(ErrorKind::NotFound)?;
        // A directory needs write permission to get a new parent.
        if status.is_dir() && status.mode & 0o700 != 0o700 {
            source.set_dir_mode(status.mode | 0o700)?;
        }
        let shelf = self.shelf(access, label);
        if let Ok((place, kept)) = &shelf
            && source.rename_to(place).is_ok()
        {
            return Ok(kept.clone());
        }
        // Under another name it is harmless at once, even if the disk is full.
        let aside = source.sibling(unguessable("agentbox-quarantined")?)?;
        source.rename_to(&aside)?;
        let aside_path = path.with_file_name(&aside.name);
        let Ok((place, kept)) = shelf else { return Ok(aside_path) };
        if copy_tree(&aside, &place, &mut { MAX_ENTRIES_TO_COPY }).is_err() {
            let _ = remove_tree(&kept);
            return Ok(aside_path);
        }
        remove_tree(&aside_path).map(|()| kept)
    }

    /// Keeps a copy of what a file holds, and returns where.
    pub fn keep(&mut self, access: &Access, label: &str, content: &[u8]) -> io::Result<PathBuf> {
        let (shelf, kept) = self.shelf(access, label)?;
        let mut copy = shelf.create()?;
        copy.write_all(content).and_then(|()| copy.sync_all()).map(|()| kept)
    }

    /// A free name. The directory is flat: a `.git` in it would be live for a shell that visits.
    fn shelf(&mut self, access: &Access, label: &str) -> io::Result<(Place, PathBuf)> {
        std::fs::create_dir_all(&self.dir)?;
        let plain = |c: char| if c.is_ascii_alphanumeric() || ".-".contains(c) { c } else { '_' };
        let label: String = label.chars().map(plain).collect();
        let label = &label[label.len().saturating_sub(100)..];
        loop {
            let path = self.dir.join(format!("{}-{label}", self.next));
            self.next += 1;
            let place = access.place(&path)?;
            if place.status().is_none() {
                return Ok((place, path));
            }
        }
    }
}

/// A name that the box can't have taken beforehand.
pub fn unguessable(prefix: &str) -> io::Result<String> {
    let mut random = [0; 8];
    rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())?;
    Ok(format!("{prefix}-{}", hex::encode(random)))
}

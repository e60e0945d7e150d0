//! Takes files out of the workspace without destroying them: one may be the user's.

use std::io::{self, ErrorKind, Write};
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::stored::{self, StoredPath};
use crate::workspace::files::transfer::{copy_tree, remove_tree};
use crate::workspace::files::{FileStatus, Opener, Place};

/// A larger tree on another file system is renamed where it is.
const MAX_ENTRIES_TO_COPY: usize = 200;

pub struct Quarantine {
    dir: PathBuf,
    next: usize,
}

/// A file or directory in quarantine.
pub struct Quarantined {
    pub kept: PathBuf,
    /// Where it was taken from.
    pub path: PathBuf,
    /// What the sweep put in its place.
    pub substitute: Option<FileStatus>,
}

#[derive(Serialize, Deserialize)]
struct QuarantineNote {
    path: StoredPath,
    substitute: Option<FileStatus>,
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

    /// All that it holds, the newest first.
    pub fn entries(&self, workspace: &Path) -> Vec<Quarantined> {
        if !self.dir.exists() {
            return Vec::new();
        }
        let (dir, mut entries) = (crate::paths::resolve(&self.dir), Vec::new());
        for name in Opener::default().names(&dir) {
            let kept = dir.join(&name);
            let name = name.to_string_lossy();
            let (number, label) = name.split_once('-').unwrap_or(("", &name));
            let (path, substitute) = match stored::load::<QuarantineNote>(&self.origin_file(&kept)) {
                Ok(origin) => (origin.path.0, origin.substitute),
                Err(_) => (workspace.join(path_in_label(label)), None),
            };
            entries.push((number.parse::<usize>().ok(), Quarantined { kept, path, substitute }));
        }
        entries.sort_by_key(|(number, _)| std::cmp::Reverse(*number));
        entries.into_iter().map(|(_, entry)| entry).collect()
    }

    fn origin_file(&self, kept: &Path) -> PathBuf {
        let name = kept.file_name().unwrap_or_default().to_string_lossy();
        self.dir.with_file_name(format!("quarantine-origins/{name}.json"))
    }

    /// If this fails, the entry's name still tells roughly where it came from.
    pub(super) fn note_origin(&self, kept: &Path, path: &Path, substitute: Option<FileStatus>) {
        let file = self.origin_file(kept);
        let _ = std::fs::create_dir(file.with_file_name(""));
        let _ = stored::save(&file, &QuarantineNote { path: (&path).into(), substitute });
    }

    /// Moves whatever is at `path`, and returns where it is now.
    pub fn take(&mut self, opener: &Opener, path: &Path, label: &str) -> io::Result<PathBuf> {
        let source = opener.writable_place(path)?;
        let status = source.status().ok_or(ErrorKind::NotFound)?;
        // A directory needs write permission to get a new parent.
        if status.is_dir() && status.mode & 0o700 != 0o700 {
            source.set_dir_mode(status.mode | 0o700)?;
        }
        let free = self.free_place(opener, label);
        if let Ok((place, kept)) = &free {
            self.note_origin(kept, path, None);
            if source.rename_to(place).is_ok() {
                return Ok(kept.clone());
            }
        }
        // Under another name it is harmless at once, even if the disk is full.
        let aside = source.sibling(unguessable("agentbox-quarantined")?)?;
        source.rename_to(&aside)?;
        let aside_path = opener.locate(&path.with_file_name(&aside.name));
        let Ok((place, kept)) = free else { return Ok(aside_path) };
        if copy_tree(&aside, &place, &mut { MAX_ENTRIES_TO_COPY }).is_err() {
            let _ = remove_tree(&kept);
            return Ok(aside_path);
        }
        remove_tree(&aside_path).map(|()| kept)
    }

    /// Keeps a copy of what a file holds, and returns where.
    pub fn keep(&mut self, opener: &Opener, label: &str, content: &[u8]) -> io::Result<PathBuf> {
        let (place, kept) = self.free_place(opener, label)?;
        let mut copy = place.create()?;
        copy.write_all(content).and_then(|()| copy.sync_all()).map(|()| kept)
    }

    /// A free name. The directory is flat: a `.git` in it would be live for a shell that visits.
    fn free_place(&mut self, opener: &Opener, label: &str) -> io::Result<(Place, PathBuf)> {
        std::fs::create_dir_all(&self.dir)?;
        let plain = |c: char| if c.is_ascii_alphanumeric() || ".-".contains(c) { c } else { '_' };
        let label: String = label.chars().map(plain).collect();
        let label = &label[label.len().saturating_sub(100)..];
        loop {
            let path = self.dir.join(format!("{}-{label}", self.next));
            self.next += 1;
            let place = opener.place(&path)?;
            if place.status().is_none() {
                return Ok((place, path));
            }
        }
    }
}

/// The first release kept only the label, in which slashes became underscores.
fn path_in_label(label: &str) -> PathBuf {
    let path = PathBuf::from(label.replace('_', "/"));
    if path.file_name().is_some() && path.components().all(|part| matches!(part, Component::Normal(_))) {
        return path;
    }
    format!("quarantined-{label}").into()
}

/// A name that the box can't have taken beforehand.
pub fn unguessable(prefix: &str) -> io::Result<String> {
    let mut random = [0; 8];
    rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())?;
    Ok(format!("{prefix}-{}", hex::encode(random)))
}

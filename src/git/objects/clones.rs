//! A local `git clone` shares its object files with the original by hard link. A box that can write the
//! clone could change the original's history through them.

use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{OFlags, Stat};

use super::draft::Draft;
use crate::fd::identity;
use crate::fuse::{Dir, is_absent, kind_of};

/// The files that two directories of objects share.
pub fn shared_files(own: &Dir, clone: &Dir) -> io::Result<Vec<PathBuf>> {
    let mut shared = Vec::new();
    for (dir, _) in clone.list("").unwrap_or_default().into_iter().filter(|(_, kind)| kind.is_dir()) {
        let names = own.list(&dir)?;
        let others = if names.is_empty() { Vec::new() } else { clone.list(&dir).unwrap_or_default() };
        for (name, _) in others {
            if names.binary_search_by(|(own, _)| own.cmp(&name)).is_err() {
                continue;
            }
            let path = Path::new(&dir).join(name);
            let is_shared = |stat: &Stat| {
                kind_of(stat).is_file()
                    && stat.st_nlink > 1
                    && clone.status(&path).is_some_and(|other| identity(&other) == identity(stat))
            };
            if own.status(&path).as_ref().is_some_and(is_shared) {
                shared.push(path);
            }
        }
    }
    Ok(shared)
}

/// Puts a copy in each file's place. The clone keeps the old one, which a box may hold open.
pub fn replace_by_copies(own: &Dir, files: &[PathBuf]) -> io::Result<()> {
    let (mut drafts, mut last) = (Vec::new(), None);
    for path in files {
        let mut source = match own.file(path, OFlags::RDONLY, 0) {
            // The user's `git gc` was first.
            Err(error) if is_absent(&error) => continue,
            source => source?,
        };
        let (draft, mut copy) = Draft::new(own, path.parent().unwrap_or(path))?;
        io::copy(&mut source, &mut copy)?;
        // `git prune` goes by an object's age.
        copy.set_modified(source.metadata()?.modified()?)?;
        drafts.push((draft, path));
        last = Some(copy);
    }
    // A power cut must not leave an empty file where a whole one was.
    last.map_or(Ok(()), rustix::fs::syncfs)?;
    drafts.into_iter().try_for_each(|(draft, path)| draft.replace(path))
}

//! The record of what granted linkers have made in a project's boxes.
//!
//! It is a text file: a line with its version, then a size and a SHA-256 on each line. Runs of one
//! project add to it at the same time. A line that is lost or damaged only costs a promotion.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::SystemTime;

use crate::lock;

const HEADER: &str = "agentbox built 1\n";
/// About 28,000 files. Above this, the older half is forgotten.
const MAX_BYTES: u64 = 2 << 20;

#[derive(Debug)]
pub struct BuiltRecord {
    path: PathBuf,
    /// False for a run that leaves nothing behind.
    is_saved: bool,
    known: Mutex<Known>,
}

#[derive(Debug, Default)]
struct Known {
    by_size: HashMap<u64, HashSet<String>>,
    /// The length and time of the file when it was last read.
    read_at: Option<(u64, SystemTime)>,
}

impl BuiltRecord {
    /// Reads nothing yet, since most runs never ask.
    pub fn new(path: PathBuf, is_saved: bool) -> Self {
        Self { path, is_saved, known: Mutex::default() }
    }

    /// Whether a file of this size is worth hashing.
    pub fn has_size(&self, size: u64) -> bool {
        self.look(|known| known.by_size.contains_key(&size))
    }

    pub fn has(&self, size: u64, sha256: &str) -> bool {
        self.look(|known| known.by_size.get(&size).is_some_and(|hashes| hashes.contains(sha256)))
    }

    pub fn has_content_of(&self, file: &File) -> bool {
        let Ok(size) = file.metadata().map(|status| status.len()) else { return false };
        let hashed = || crate::hash::read_hashed(file, size, |_| Ok(()));
        self.has_size(size) && hashed().is_ok_and(|(sha256, size)| self.has(size, &sha256))
    }

    /// On failure the content still counts for this run.
    pub fn add(&self, size: u64, sha256: &str) -> io::Result<()> {
        let is_new = lock(&self.known).by_size.entry(size).or_default().insert(sha256.to_owned());
        if is_new && self.is_saved { self.append(&format!("{size} {sha256}\n")) } else { Ok(()) }
    }

    fn look(&self, is_there: impl Fn(&Known) -> bool) -> bool {
        let known = &mut *lock(&self.known);
        is_there(known) || (self.read_news(known).is_ok() && is_there(known))
    }

    /// Takes in what earlier runs, and those beside this one, have recorded.
    fn read_news(&self, known: &mut Known) -> io::Result<()> {
        let status = self.path.metadata()?;
        let now = Some((status.len(), status.modified()?));
        if known.read_at == now {
            return Ok(());
        }
        let file = File::open(&self.path)?;
        file.lock_shared()?;
        for line in read_text(&file)?.strip_prefix(HEADER).unwrap_or_default().lines() {
            if let Some((Ok(size), sha256)) = line.split_once(' ').map(|(size, rest)| (size.parse(), rest)) {
                known.by_size.entry(size).or_default().insert(sha256.to_owned());
            }
        }
        known.read_at = now;
        Ok(())
    }

    fn append(&self, line: &str) -> io::Result<()> {
        let mut file = File::options().read(true).append(true).create(true).mode(0o600).open(&self.path)?;
        file.lock()?;
        let length = file.metadata()?.len();
        if length == 0 || length > MAX_BYTES {
            let text = read_text(&file)?;
            let lines: Vec<&str> = text.split_inclusive('\n').skip(1).collect();
            file.set_len(0)?;
            file.write_all([HEADER, &lines[lines.len() / 2..].concat()].concat().as_bytes())?;
        }
        file.write_all(line.as_bytes())
    }
}

fn read_text(file: &File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.take(2 * MAX_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_record_forgets_its_older_half() {
        let directory = tempfile::tempdir().unwrap();
        let open = || BuiltRecord::new(directory.path().join("built"), true);
        let (record, hash) = (open(), "a".repeat(1000));
        (0..3000).for_each(|size| record.add(size, &hash).unwrap());
        assert!(directory.path().join("built").metadata().unwrap().len() <= MAX_BYTES + 1100);
        assert!(open().has(2999, &hash) && open().has(1500, &hash) && !open().has(0, &hash));
    }

    #[test]
    fn a_record_of_another_version_vouches_for_nothing() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("built");
        for (version, counts) in [(1, true), (2, false)] {
            std::fs::write(&path, format!("agentbox built {version}\ndamaged\n7 abc\n")).unwrap();
            assert_eq!(BuiltRecord::new(path.clone(), true).has(7, "abc"), counts);
        }
    }
}

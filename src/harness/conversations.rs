//! Lists the conversations that the user had in this project on the host.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use crate::policy::carry::found::{Content, ConversationStore, HostFile};
use crate::stored::{self, StoredPath};

/// A file names its project within this many bytes.
const HEAD: u64 = 4096;

/// Remembers whose each conversation is, so that all the other projects' are opened only once.
pub struct Lister<'a> {
    workspace: &'a Path,
    cache: PathBuf,
    /// Whether each file is this project's. Those that are met again move to `seen`.
    remembered: HashMap<PathBuf, bool>,
    seen: Vec<(StoredPath, bool)>,
    has_learnt: bool,
}

impl<'a> Lister<'a> {
    pub fn new(workspace: &'a Path, cache: PathBuf) -> Self {
        let entries: Vec<(StoredPath, bool)> = stored::load(&cache).unwrap_or_default();
        let remembered = entries.into_iter().map(|(path, is_ours)| (path.0, is_ours)).collect();
        Self { workspace, cache, remembered, seen: Vec::new(), has_learnt: false }
    }

    /// Each file with its path in the harness's home. The list ends early once `is_over`.
    pub fn list(&mut self, store: &ConversationStore, is_over: impl Fn() -> bool) -> Vec<(PathBuf, Content)> {
        let is_ours = |entry: &DirEntry| match (&store.after, &store.marker) {
            _ if is_over() || store.denied.iter().any(|denied| entry.path() == denied) => false,
            (Some(after), Some(marker)) if entry.depth() == 1 => {
                names(&entry.path().join(marker), after, self.workspace) == Some(true)
            }
            (Some(after), None) if entry.file_type().is_file() => self.is_ours(entry.path(), after),
            _ => true,
        };
        let entries = WalkDir::new(&store.path).into_iter().filter_entry(is_ours).flatten();
        let with_target = |entry: DirEntry| {
            let metadata = entry.path().symlink_metadata().ok().filter(|metadata| metadata.is_file())?;
            let target = store.target.join(entry.path().strip_prefix(&store.path).ok()?);
            Some((target, Content::File(HostFile::new(entry.into_path(), &metadata))))
        };
        entries.filter(|entry| entry.file_type().is_file()).filter_map(with_target).collect()
    }

    fn is_ours(&mut self, file: &Path, after: &str) -> bool {
        let remembered = self.remembered.remove(file);
        let Some(is_ours) = remembered.or_else(|| names(file, after, self.workspace)) else { return false };
        self.has_learnt |= remembered.is_none();
        self.seen.push(((&file).into(), is_ours));
        is_ours
    }

    /// A failure only costs the next start some time.
    pub fn save(self) {
        if self.has_learnt {
            let _ = stored::save(&self.cache, &self.seen);
        }
    }
}

/// Whether a file names the workspace, or a directory in it. `None` if it names nothing yet.
fn names(file: &Path, after: &str, workspace: &Path) -> Option<bool> {
    let mut head = Vec::with_capacity(HEAD as usize);
    if !file.is_file() {
        return None;
    }
    File::open(file).and_then(|file| file.take(HEAD).read_to_end(&mut head)).ok()?;
    named_after(&head, after).map(|named| named.starts_with(workspace))
}

/// What follows the first `after`, up to a quote or the end of the line.
pub fn named_after<'a>(text: &'a [u8], after: &str) -> Option<&'a Path> {
    let start = memchr::memmem::find(text, after.as_bytes())? + after.len();
    let named = text[start..].split(|byte| b"\"\r\n".contains(byte)).next()?;
    Some(Path::new(OsStr::from_bytes(named)))
}

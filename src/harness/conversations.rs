//! Lists the conversations that the user had in this project on the host.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use crate::policy::carry::found::{Content, ConversationStore, HostFile};

/// A file names its project within this many bytes.
const HEAD: u64 = 4096;

/// Each file with its path in the harness's home. The list ends early once `is_over`.
pub fn list<'a>(
    store: &'a ConversationStore,
    workspace: &'a Path,
    is_over: impl Fn() -> bool + 'a,
) -> impl Iterator<Item = (PathBuf, Content)> + 'a {
    let is_ours = move |entry: &DirEntry| match (&store.after, &store.marker) {
        _ if is_over() || store.denied.iter().any(|denied| entry.path() == denied) => false,
        (Some(after), Some(marker)) if entry.depth() == 1 => {
            names(&entry.path().join(marker), after, workspace)
        }
        (Some(after), None) if entry.file_type().is_file() => names(entry.path(), after, workspace),
        _ => true,
    };
    WalkDir::new(&store.path).into_iter().filter_entry(is_ours).flatten().filter_map(|entry| {
        let metadata = entry.path().symlink_metadata().ok().filter(|metadata| metadata.is_file())?;
        let target = store.target.join(entry.path().strip_prefix(&store.path).ok()?);
        Some((target, Content::File(HostFile::new(entry.into_path(), &metadata))))
    })
}

/// Whether the first `after` in a file is followed by the workspace, or by a directory in it.
fn names(file: &Path, after: &str, workspace: &Path) -> bool {
    let mut head = Vec::with_capacity(HEAD as usize);
    if !file.is_file() || File::open(file).and_then(|file| file.take(HEAD).read_to_end(&mut head)).is_err() {
        return false;
    }
    let Some(start) = memchr::memmem::find(&head, after.as_bytes()) else { return false };
    let named = head[start + after.len()..].split(|byte| b"\"\r\n".contains(byte)).next().unwrap_or_default();
    Path::new(OsStr::from_bytes(named)).starts_with(workspace)
}

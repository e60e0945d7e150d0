//! Paths and lists as the user reads them.

use std::path::Path;

use crate::audit;
use crate::text::printable_path;

pub fn file_event(workspace: &Path, path: &Path, change: &str, reason: Option<String>) -> audit::File {
    let path = from_workspace(workspace, path).to_string_lossy().into_owned();
    audit::File { path, change: change.to_owned(), decision: None, reason }
}

fn from_workspace<'p>(workspace: &Path, path: &'p Path) -> &'p Path {
    match path.strip_prefix(workspace) {
        Ok(relative) if relative.as_os_str().is_empty() => Path::new("."),
        relative => relative.unwrap_or(path),
    }
}

/// A path for a line of text: printable, from the workspace if it lies there, and cut if very long.
pub fn show(workspace: &Path, path: &Path) -> String {
    const EACH_END: usize = 100;
    let shown: Vec<char> = printable_path(from_workspace(workspace, path)).chars().collect();
    if shown.len() <= 2 * EACH_END {
        return shown.into_iter().collect();
    }
    shown[..EACH_END].iter().chain(&['…']).chain(&shown[shown.len() - EACH_END..]).collect()
}

/// The first few of a list, and how many more it has.
pub fn list(items: impl IntoIterator<Item = String, IntoIter: ExactSizeIterator>) -> String {
    crate::text::at_most(8, items.into_iter())
}

/// Such as `1 file` or `3 files`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

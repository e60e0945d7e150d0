//! Shows pending changes as a unified diff in which every byte is visible.

use std::fmt::Write;
use std::path::Path;
use std::time::Duration;

use similar::{ChangeTag, TextDiff};

use super::{Change, Item, Review};
use crate::text::printable;
use crate::workspace::files::{Access, Kind, Status};
use crate::workspace::list;
use crate::workspace::report::hidden_text::is_binary;

const LARGEST_FILE: u64 = 8 << 20;
/// After this, the diff is still right, but no longer the shortest.
const TIMEOUT: Duration = Duration::from_secs(2);

impl Review {
    pub fn diff(&self, item: &Item) -> String {
        let (access, mut text) = (Access::default(), String::new());
        let mut changes: Vec<_> = item.changes.iter().map(|position| &self.changes[*position]).collect();
        if item.is_git_state || item.is_protected {
            let _ = writeln!(text, "# {}", item.headline());
        }
        if item.is_git_state {
            let inside = changes
                .iter()
                .filter(|it| !it.is_dir())
                .filter_map(|it| it.path.strip_prefix(&item.path).ok());
            let refs: Vec<_> =
                inside.filter(|path| path.starts_with("refs")).map(crate::text::printable_path).collect();
            if !refs.is_empty() {
                let _ = writeln!(text, "# {}", list(refs));
            }
            changes.retain(|change| steers_git(&change.path) && !change.is_dir());
        }
        for change in changes {
            self.diff_one(&access, change, &mut text);
        }
        text
    }

    fn diff_one(&self, access: &Access, change: &Change, text: &mut String) {
        let name =
            crate::text::printable_path(change.path.strip_prefix(self.workspace()).unwrap_or(&change.path));
        // The host's file as it is now, so that the diff shows what applying would do.
        let before = access.status(&change.path).filter(|now| now.is_dir() == change.is_dir());
        if change.is_dir() {
            let mode = change.after.map(|after| format!(", mode {:o}", after.mode)).unwrap_or_default();
            let _ = writeln!(text, "# {} directory {name}/{mode}", change.kind().word());
            return;
        }
        let _ = writeln!(text, "diff --git a/{name} b/{name}");
        let _ = match (before.map(git_mode), change.after.map(git_mode)) {
            (None, Some(new)) => writeln!(text, "new file mode {new:o}"),
            (Some(old), None) => writeln!(text, "deleted file mode {old:o}"),
            (Some(old), Some(new)) if old != new => writeln!(text, "old mode {old:o}\nnew mode {new:o}"),
            _ => Ok(()),
        };
        let label = |side: &str, status: Option<Status>| {
            status.map_or("/dev/null".into(), |_| format!("{side}/{name}"))
        };
        let (old_label, new_label) = (label("a", before), label("b", change.after));
        let old = content(access, &change.path, before);
        let new = content(access, &self.content(change.layer, &change.path), change.after);
        match old.zip(new) {
            Some((old, new)) if old == new => {}
            Some((old, new)) if !is_binary(&old) && !is_binary(&new) => {
                let _ = writeln!(text, "--- {old_label}\n+++ {new_label}");
                write_hunks(&old, &new, text);
            }
            Some(_) => _ = writeln!(text, "Binary files {old_label} and {new_label} differ"),
            None => {
                _ = writeln!(
                    text,
                    "Files {old_label} and {new_label} are too large to compare, or unreadable"
                )
            }
        }
    }
}

fn steers_git(path: &Path) -> bool {
    let is_hook = path.parent().is_some_and(|dir| dir.ends_with("hooks")) && path.extension().is_none();
    is_hook
        || [".git", "config", "config.worktree", "commondir", "git-rebase-todo"]
            .iter()
            .any(|it| path.ends_with(it))
}

fn git_mode(status: Status) -> u32 {
    if status.kind == Kind::Link { 0o120000 } else { 0o100000 | status.mode & 0o777 }
}

fn content(access: &Access, path: &Path, status: Option<Status>) -> Option<Vec<u8>> {
    match status.map(|status| status.kind) {
        Some(Kind::Link) => {
            Some(access.place(path).ok()?.link_target().ok()?.into_os_string().into_encoded_bytes())
        }
        Some(Kind::File) => access.read(path, LARGEST_FILE).ok(),
        _ => Some(Vec::new()),
    }
}

fn write_hunks(old: &[u8], new: &[u8], text: &mut String) {
    // One character for each byte, so that bytes which aren't UTF-8 differ as they should.
    let lines = |content: &[u8]| -> Vec<String> {
        content
            .split_inclusive(|byte| *byte == b'\n')
            .map(|line| line.iter().map(|byte| char::from(*byte)).collect())
            .collect()
    };
    let (old, new) = (lines(old), lines(new));
    let [old, new] = [&old, &new].map(|lines| lines.iter().map(String::as_str).collect::<Vec<_>>());
    let diff = TextDiff::configure().timeout(TIMEOUT).diff_slices(&old, &new);
    for hunk in diff.unified_diff().iter_hunks() {
        let _ = writeln!(text, "{}", hunk.header());
        for line in hunk.iter_changes() {
            let bytes: Vec<u8> = line.value().chars().filter_map(|c| u8::try_from(c).ok()).collect();
            let body = bytes.strip_suffix(b"\n");
            let shown: Vec<_> = body.unwrap_or(&bytes).split(|byte| *byte == b'\t').map(printable).collect();
            let sign = match line.tag() {
                ChangeTag::Equal => ' ',
                ChangeTag::Delete => '-',
                ChangeTag::Insert => '+',
            };
            let _ = writeln!(text, "{sign}{}", shown.join("\t"));
            if body.is_none() {
                text.push_str("\\ No newline at end of file\n");
            }
        }
    }
}

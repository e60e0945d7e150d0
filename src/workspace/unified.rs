//! Writes a unified diff in which every byte is visible.

use std::fmt::Write;
use std::time::Duration;

use similar::{ChangeTag, TextDiff};

use super::report::hidden_text::is_binary;
use crate::text::printable;

/// A larger file isn't compared.
pub const LARGEST_FILE: u64 = 8 << 20;
/// After this, the diff is still right, but no longer the shortest.
const TIMEOUT: Duration = Duration::from_secs(2);

/// One version of a file or link.
pub struct Side {
    /// As git spells it, such as 0o100644.
    pub mode: u32,
    /// `None` if it is too large, or unreadable.
    pub content: Option<Vec<u8>>,
}

/// `name` must be printable. A side on which the file is absent is `None`.
pub fn write_file_diff(text: &mut String, name: &str, old: Option<Side>, new: Option<Side>) {
    let _ = writeln!(text, "diff --git a/{name} b/{name}");
    let _ = match (old.as_ref().map(|it| it.mode), new.as_ref().map(|it| it.mode)) {
        (None, Some(new)) => writeln!(text, "new file mode {new:o}"),
        (Some(old), None) => writeln!(text, "deleted file mode {old:o}"),
        (Some(old), Some(new)) if old != new => writeln!(text, "old mode {old:o}\nnew mode {new:o}"),
        _ => Ok(()),
    };
    let labelled = |prefix: &str, side: Option<Side>| match side {
        Some(side) => (format!("{prefix}/{name}"), side.content),
        None => ("/dev/null".to_owned(), Some(Vec::new())),
    };
    let ((old_label, old), (new_label, new)) = (labelled("a", old), labelled("b", new));
    match old.zip(new) {
        Some((old, new)) if old == new => {}
        Some((old, new)) if !is_binary(&old) && !is_binary(&new) => {
            let _ = writeln!(text, "--- {old_label}\n+++ {new_label}");
            write_hunks(&old, &new, text);
        }
        Some(_) => _ = writeln!(text, "Binary files {old_label} and {new_label} differ"),
        None => {
            _ = writeln!(text, "Files {old_label} and {new_label} are too large to compare, or unreadable")
        }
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

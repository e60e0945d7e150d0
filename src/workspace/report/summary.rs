//! Turns a list of changes into the report's lines and the log's events.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::change::{ChangeKind, FileChange};
use super::hidden_text;
use super::notable::{self, Generated};
use crate::audit;
use crate::paths::{resolve, tidy};
use crate::workspace::files::{FileKind, Opener};
use crate::workspace::show::{counted, file_event, list, show};

/// Beyond these, the log gets a count. What the report points out comes first.
const MAX_EVENTS: usize = 20_000;
const LARGEST_FILE_TO_READ: u64 = 8 << 20;
/// For all files, each of which counts as `COST_OF_A_FILE` more.
const MAX_BYTES_TO_READ: u64 = 128 << 20;
const COST_OF_A_FILE: u64 = 8 << 10;

#[derive(Default)]
pub struct Summary {
    pub lines: Vec<String>,
    pub events: Vec<audit::File>,
}

/// A change, or all the changes in a generated directory.
struct ChangeGroup {
    change: FileChange,
    count: usize,
    generated: Option<Generated>,
    /// Why it deserves a look, and at which line.
    remarks: Vec<(&'static str, Option<usize>)>,
}

/// `old_content` gives what a path held before, if that can be known.
pub fn summarize(
    opener: &Opener,
    workspace: &Path,
    changes: Vec<FileChange>,
    old_content: impl Fn(&Path) -> Option<Vec<u8>>,
) -> Summary {
    if changes.is_empty() {
        return Summary::default();
    }
    let mut rows = fold(workspace, changes);
    let mut inspector = Inspector { opener, workspace, budget: MAX_BYTES_TO_READ, unread: 0 };
    for row in rows.iter_mut().filter(|row| row.change.kind != ChangeKind::Deleted) {
        row.remarks = inspector.remarks(row, &old_content);
    }
    let mut lines = describe(workspace, &rows);
    if inspector.unread > 0 {
        lines.push(format!(
            "  not searched for hidden text (too much to read): {}",
            counted(inspector.unread, "file")
        ));
    }
    Summary { lines, events: events(workspace, rows) }
}

/// Sorts the changes, the shallowest first, and merges those in each generated directory.
fn fold(workspace: &Path, changes: Vec<FileChange>) -> Vec<ChangeGroup> {
    let mut generated = BTreeMap::new();
    let mut rows = Vec::new();
    // Neighbours in the list mostly share their directory.
    let mut last: (PathBuf, Option<PathBuf>) = Default::default();
    for change in changes {
        let dir = change.path.parent().unwrap_or(workspace);
        if dir.as_os_str() != last.0.as_os_str() {
            let relative = dir.strip_prefix(workspace).unwrap_or(Path::new(""));
            let depth = relative.iter().position(notable::is_generated);
            last = (
                dir.to_owned(),
                depth.map(|depth| workspace.iter().chain(relative.iter().take(depth + 1)).collect()),
            );
        }
        match &last.1 {
            Some(top) => *generated.entry((top.clone().into_os_string(), change.kind)).or_insert(0) += 1,
            None => rows.push(ChangeGroup { change, count: 1, generated: None, remarks: Vec::new() }),
        }
    }
    rows.extend(generated.into_iter().map(|((top, kind), count)| ChangeGroup {
        change: FileChange::new(Path::new(&top), kind, None),
        count,
        generated: Path::new(&top).file_name().and_then(notable::generated),
        remarks: Vec::new(),
    }));
    rows.sort_by_cached_key(|row| {
        let path = row.change.path.as_os_str();
        (memchr::memchr_iter(b'/', path.as_encoded_bytes()).count(), path.to_owned())
    });
    rows
}

struct Inspector<'a> {
    opener: &'a Opener,
    workspace: &'a Path,
    budget: u64,
    unread: usize,
}

impl Inspector<'_> {
    fn remarks(
        &mut self,
        row: &ChangeGroup,
        old: impl Fn(&Path) -> Option<Vec<u8>>,
    ) -> Vec<(&'static str, Option<usize>)> {
        let FileChange { path, status, held_at, .. } = &row.change;
        if row.generated == Some(Generated::Installed) {
            return vec![("installed code", None)];
        }
        let Some(status) = status else { return Vec::new() };
        let content = held_at.as_ref().unwrap_or(path);
        let mut remarks = Vec::new();
        if status.is_dir() && path.ends_with(".git") {
            remarks.push(("nested repositories, with their config", None));
        } else if !status.is_dir() {
            remarks.extend(
                notable::category(path.strip_prefix(self.workspace).unwrap_or(path)).map(|it| (it, None)),
            );
        }
        if status.kind == FileKind::Link && self.leaves_workspace(path, content) {
            remarks.push(("links that leave the workspace", None));
        }
        if status.kind == FileKind::File {
            if status.mode & 0o111 != 0 {
                remarks.push(("executables", None));
            }
            let text = self.text_of(content, status.size).unwrap_or_default();
            let hidden = hidden_text::in_added_lines(&text, || old(path));
            remarks.extend(hidden.invisible.map(|line| ("invisible characters", Some(line))));
            remarks.extend(hidden.whitespace.map(|line| ("patterned trailing whitespace", Some(line))));
        }
        remarks
    }

    fn leaves_workspace(&self, link: &Path, content: &Path) -> bool {
        let Ok(target) = self.opener.place(content).and_then(|place| place.link_target()) else {
            return false;
        };
        let target = link.with_file_name("").join(target);
        // The first test keeps the second from touching a dead mount outside.
        !tidy(&target).starts_with(self.workspace) || !resolve(&target).starts_with(self.workspace)
    }

    fn text_of(&mut self, path: &Path, size: u64) -> Option<Vec<u8>> {
        use std::io::Read;
        if size == 0 {
            return None;
        }
        let Some(left) = self.budget.checked_sub(COST_OF_A_FILE) else {
            self.unread += 1;
            return None;
        };
        self.budget = left;
        let (file, mut text) = (self.opener.open(path).ok()?, Vec::with_capacity(8192));
        (&file).take(size.min(8000)).read_to_end(&mut text).ok()?;
        if hidden_text::is_binary(&text) {
            return None;
        }
        let allowed = size.min(LARGEST_FILE_TO_READ).min(self.budget.max(8000));
        self.unread += usize::from(allowed < size);
        self.budget = self.budget.saturating_sub(allowed);
        file.take(allowed.saturating_sub(text.len() as u64)).read_to_end(&mut text).ok()?;
        Some(text)
    }
}

impl ChangeGroup {
    fn name(&self, workspace: &Path) -> String {
        let is_dir = self.generated.is_some() || self.change.status.is_some_and(|status| status.is_dir());
        format!("{}{}", show(workspace, &self.change.path), if is_dir { "/" } else { "" })
    }
}

fn describe(workspace: &Path, rows: &[ChangeGroup]) -> Vec<String> {
    // Every test run fills these, and a report that always speaks is never read.
    let rows: Vec<_> = rows.iter().filter(|row| row.generated != Some(Generated::Cache)).collect();
    if rows.is_empty() {
        return Vec::new();
    }
    let mut lines = vec![format!("{} changed", counted(rows.iter().map(|row| row.count).sum(), "file"))];
    for kind in [ChangeKind::Added, ChangeKind::Modified, ChangeKind::Deleted] {
        let of_kind: Vec<_> = rows.iter().copied().filter(|row| row.change.kind == kind).collect();
        let name = |row: &&ChangeGroup| match row.generated.is_some() {
            true => format!("{} ({})", row.name(workspace), counted(row.count, "file")),
            false => row.name(workspace),
        };
        if !of_kind.is_empty() {
            lines.push(format!("  {}: {}", kind.word(), list(of_kind.iter().map(name))));
        }
    }
    let mut remarked = BTreeMap::<_, Vec<_>>::new();
    for row in rows {
        for (remark, line) in &row.remarks {
            remarked.entry(*remark).or_default().push((row, line));
        }
    }
    if !remarked.is_empty() {
        lines.push("read these before you run anything here:".into());
    }
    for (remark, mut rows) in remarked {
        rows.dedup_by_key(|(row, _)| row.change.path.clone());
        let place = |(row, line): &(&ChangeGroup, &Option<usize>)| {
            format!("{}{}", row.name(workspace), line.map(|line| format!(":{line}")).unwrap_or_default())
        };
        lines.push(format!("  {remark}: {}", list(rows.iter().map(place))));
    }
    lines
}

fn events(workspace: &Path, mut rows: Vec<ChangeGroup>) -> Vec<audit::File> {
    rows.sort_by_key(|row| row.remarks.is_empty());
    let event = |path: &Path, change: &str, reason: String| {
        file_event(workspace, path, change, Some(reason).filter(|reason| !reason.is_empty()))
    };
    let listed = rows.iter().take(MAX_EVENTS).map(|row| {
        let count = row.generated.is_some().then(|| counted(row.count, "file"));
        let remarks = row.remarks.iter().map(|(remark, _)| (*remark).to_owned());
        event(
            &row.change.path,
            row.change.kind.word(),
            count.into_iter().chain(remarks).collect::<Vec<_>>().join("; "),
        )
    });
    let more = rows.iter().skip(MAX_EVENTS).map(|row| row.count).sum();
    listed
        .chain((more > 0).then(|| event(workspace, "unlisted", format!("{} more", counted(more, "file")))))
        .collect()
}

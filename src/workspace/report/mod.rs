//! The exit report: what changed, and which of it deserves a look.

mod baseline;
pub mod changes;
pub mod hidden_text;
mod notable;
pub mod protected;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub use self::baseline::Baseline;

use super::files::{Access, Kind, Status};
use super::{list, show};
use crate::audit;
use crate::paths::{resolve, tidy};

/// Beyond these, the log gets a count. What the report points out comes first.
const MAX_EVENTS: usize = 20_000;
const LARGEST_FILE_TO_READ: u64 = 8 << 20;
/// For all files, each of which counts as `COST_OF_A_FILE` more.
const MAX_BYTES_TO_READ: u64 = 128 << 20;
const COST_OF_A_FILE: u64 = 8 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ChangeKind {
    Added,
    Modified,
    Deleted,
}

impl ChangeKind {
    pub fn word(self) -> &'static str {
        match self {
            Self::Added => "added",
            Self::Modified => "modified",
            Self::Deleted => "deleted",
        }
    }
}

#[derive(Debug, Clone)]
pub struct Change {
    pub path: PathBuf,
    pub kind: ChangeKind,
    pub status: Option<Status>,
    /// Where the new content is, if not at `path`.
    pub held_at: Option<PathBuf>,
}

impl Change {
    pub fn new(path: &Path, kind: ChangeKind, status: Option<Status>) -> Self {
        Self { path: path.to_owned(), kind, status, held_at: None }
    }
}

#[derive(Default)]
pub struct Summary {
    pub lines: Vec<String>,
    pub events: Vec<audit::File>,
}

/// A change, or all the changes in a generated directory.
struct Item {
    change: Change,
    count: usize,
    is_generated: bool,
    /// Why it deserves a look, and at which line.
    remarks: Vec<(&'static str, Option<usize>)>,
}

/// `old_content` gives what a path held before, if that can be known.
pub fn summarize(
    access: &Access,
    workspace: &Path,
    changes: Vec<Change>,
    old_content: impl Fn(&Path) -> Option<Vec<u8>>,
) -> Summary {
    if changes.is_empty() {
        return Summary::default();
    }
    let mut items = fold(workspace, changes);
    let mut inspector = Inspector { access, workspace, budget: MAX_BYTES_TO_READ, unread: 0 };
    for item in items.iter_mut().filter(|item| item.change.kind != ChangeKind::Deleted) {
        item.remarks = inspector.remarks(item, &old_content);
    }
    let mut lines = describe(workspace, &items);
    if inspector.unread > 0 {
        lines.push(format!("  not searched for hidden text (too much to read): {}", files(inspector.unread)));
    }
    Summary { lines, events: events(workspace, items) }
}

/// Sorts the changes, the shallowest first, and merges those in each generated directory.
fn fold(workspace: &Path, changes: Vec<Change>) -> Vec<Item> {
    let mut generated = BTreeMap::new();
    let mut items = Vec::new();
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
            None => items.push(Item { change, count: 1, is_generated: false, remarks: Vec::new() }),
        }
    }
    items.extend(generated.into_iter().map(|((top, kind), count)| Item {
        change: Change::new(Path::new(&top), kind, None),
        count,
        is_generated: true,
        remarks: Vec::new(),
    }));
    items.sort_by_cached_key(|item| {
        let path = item.change.path.as_os_str();
        (memchr::memchr_iter(b'/', path.as_encoded_bytes()).count(), path.to_owned())
    });
    items
}

struct Inspector<'a> {
    access: &'a Access,
    workspace: &'a Path,
    budget: u64,
    unread: usize,
}

impl Inspector<'_> {
    fn remarks(
        &mut self,
        item: &Item,
        old: impl Fn(&Path) -> Option<Vec<u8>>,
    ) -> Vec<(&'static str, Option<usize>)> {
        let Change { path, status, held_at, .. } = &item.change;
        let Some(status) = status else { return vec![("built or installed code", None)] };
        let content = held_at.as_ref().unwrap_or(path);
        let mut remarks = Vec::new();
        if status.is_dir() && path.ends_with(".git") {
            remarks.push(("nested repositories, with their config", None));
        } else if !status.is_dir() {
            remarks.extend(
                notable::category(path.strip_prefix(self.workspace).unwrap_or(path)).map(|it| (it, None)),
            );
        }
        if status.kind == Kind::Link && self.leaves_workspace(path, content) {
            remarks.push(("links that leave the workspace", None));
        }
        if status.kind == Kind::File {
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
        let Ok(target) = self.access.place(content).and_then(|place| place.link_target()) else {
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
        let (file, mut text) = (self.access.open(path).ok()?, Vec::with_capacity(8192));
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

impl Item {
    fn name(&self, workspace: &Path) -> String {
        let is_dir = self.is_generated || self.change.status.is_some_and(|status| status.is_dir());
        format!("{}{}", show(workspace, &self.change.path), if is_dir { "/" } else { "" })
    }
}

fn files(count: usize) -> String {
    format!("{count} file{}", if count == 1 { "" } else { "s" })
}

fn describe(workspace: &Path, items: &[Item]) -> Vec<String> {
    let mut lines = vec![format!("{} changed", files(items.iter().map(|item| item.count).sum()))];
    for kind in [ChangeKind::Added, ChangeKind::Modified, ChangeKind::Deleted] {
        let of_kind: Vec<_> = items.iter().filter(|item| item.change.kind == kind).collect();
        let name = |item: &&Item| match item.is_generated {
            true => format!("{} ({})", item.name(workspace), files(item.count)),
            false => item.name(workspace),
        };
        if !of_kind.is_empty() {
            lines.push(format!("  {}: {}", kind.word(), list(of_kind.iter().map(name))));
        }
    }
    let mut remarked = BTreeMap::<_, Vec<_>>::new();
    for item in items {
        for (remark, line) in &item.remarks {
            remarked.entry(*remark).or_default().push((item, line));
        }
    }
    if !remarked.is_empty() {
        lines.push("read these before you run anything here:".into());
    }
    for (remark, mut items) in remarked {
        items.dedup_by_key(|(item, _)| item.change.path.clone());
        let place = |(item, line): &(&Item, &Option<usize>)| {
            format!("{}{}", item.name(workspace), line.map(|line| format!(":{line}")).unwrap_or_default())
        };
        lines.push(format!("  {remark}: {}", list(items.iter().map(place))));
    }
    lines
}

fn events(workspace: &Path, mut items: Vec<Item>) -> Vec<audit::File> {
    items.sort_by_key(|item| item.remarks.is_empty());
    let event = |path: &Path, change: &str, reason: String| {
        super::file_event(workspace, path, change, Some(reason).filter(|reason| !reason.is_empty()))
    };
    let listed = items.iter().take(MAX_EVENTS).map(|item| {
        let count = item.is_generated.then(|| files(item.count));
        let remarks = item.remarks.iter().map(|(remark, _)| (*remark).to_owned());
        event(
            &item.change.path,
            item.change.kind.word(),
            count.into_iter().chain(remarks).collect::<Vec<_>>().join("; "),
        )
    });
    let more = items.iter().skip(MAX_EVENTS).map(|item| item.count).sum();
    listed.chain((more > 0).then(|| event(workspace, "unlisted", format!("{} more", files(more))))).collect()
}

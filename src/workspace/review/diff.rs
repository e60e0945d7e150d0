//! Shows pending changes as a diff.

use std::fmt::Write;
use std::path::Path;

use super::select::Item;
use super::store::{PendingChange, Review};
use crate::text::printable_path;
use crate::workspace::files::{FileKind, FileStatus, Opener};
use crate::workspace::show::list;
use crate::workspace::unified::{LARGEST_FILE, Side, write_file_diff};

impl Review {
    pub fn diff(&self, item: &Item) -> String {
        let (opener, mut text) = (self.opener(), String::new());
        let mut changes: Vec<_> = item.changes.iter().map(|position| &self.changes[*position]).collect();
        if item.is_git_state || item.is_protected || item.kept.is_some() {
            let _ = writeln!(text, "# {}", item.headline());
        }
        for line in self.in_git.iter().filter(|_| item.is_git_copy()) {
            let _ = writeln!(text, "# {line}");
        }
        if let Some(kept) = &item.kept {
            let _ = writeln!(text, "# kept at {}", printable_path(kept));
        }
        if item.is_git_state {
            let files = changes.iter().filter(|it| !it.is_dir());
            let inside = files.filter_map(|it| it.path.strip_prefix(&item.path).ok());
            let refs: Vec<_> = inside.filter(|path| path.starts_with("refs")).map(printable_path).collect();
            if !refs.is_empty() {
                let _ = writeln!(text, "# {}", list(refs));
            }
            changes.retain(|change| steers_git(&change.path) && !change.is_dir());
        }
        for change in changes {
            self.diff_one(&opener, change, &mut text);
        }
        text
    }

    fn diff_one(&self, opener: &Opener, change: &PendingChange, text: &mut String) {
        let name = printable_path(change.path.strip_prefix(self.workspace()).unwrap_or(&change.path));
        if change.is_dir() {
            let mode = change.after.map(|after| format!(", mode {:o}", after.mode)).unwrap_or_default();
            let _ = writeln!(text, "# {} directory {name}/{mode}", change.kind().word());
            return;
        }
        // The host's file as it is now, so that the diff shows what applying would do.
        let old = opener
            .status(&change.path)
            .filter(|now| !now.is_dir())
            .map(|now| side(opener, &change.path, now));
        let new = change.after.map(|after| side(opener, &self.content(change.layer, &change.path), after));
        write_file_diff(text, &name, old, new);
    }
}

fn steers_git(path: &Path) -> bool {
    let is_hook = path.parent().is_some_and(|dir| dir.ends_with("hooks")) && path.extension().is_none();
    is_hook
        || [".git", "config", "config.worktree", "commondir", "git-rebase-todo"]
            .iter()
            .any(|it| path.ends_with(it))
}

fn side(opener: &Opener, path: &Path, status: FileStatus) -> Side {
    let content = match status.kind {
        FileKind::Link => {
            let target = opener.place(path).and_then(|place| place.link_target());
            target.ok().map(|target| target.into_os_string().into_encoded_bytes())
        }
        FileKind::File => opener.read(path, LARGEST_FILE).ok(),
        FileKind::Dir | FileKind::Special => Some(Vec::new()),
    };
    Side {
        mode: if status.kind == FileKind::Link { 0o120000 } else { 0o100000 | status.mode & 0o777 },
        content,
    }
}

//! Shows what a run, or one of its steps, changed.

use std::path::PathBuf;

use anyhow::Result;

use super::git;
use super::node::{Change, Node, Subject};
use super::opened::Checkpointed;

use crate::git::refs::Target;
use crate::workspace::unified::{LARGEST_FILE, Side, write_file_diff};

impl Checkpointed {
    /// Hands `show` the text for each change at or below `paths`, which are from the workspace.
    /// Returns whether there was any.
    pub fn diff(
        &self,
        step: Option<u32>,
        paths: &[PathBuf],
        only_names: bool,
        mut show: impl FnMut(&str) -> Result<()>,
    ) -> Result<bool> {
        let Self { timeline, store, .. } = self;
        let (header, blobs) = (&timeline.header, git::Blobs::open(&timeline.header.repositories));
        let side = |node: &Option<Node>| match node.as_ref()? {
            Node::File { mode, content } => {
                let read = || store.read(content).ok().or_else(|| blobs.read(content));
                let content = if content.size <= LARGEST_FILE { read() } else { None };
                Some(Side { mode: 0o100000 | mode & 0o777, content })
            }
            Node::Link(target) => {
                Some(Side { mode: 0o120000, content: Some(target.as_encoded_bytes().into()) })
            }
            Node::UnsavedFile { .. } => Some(Side { mode: 0o100644, content: None }),
            _ => None,
        };
        let mut changes = timeline.net_changes(timeline.span(step)?);
        changes.retain(|change| {
            let is_chosen = paths.iter().any(|path| header.path_of(&change.subject).starts_with(path));
            (paths.is_empty() || is_chosen) && is_shown(change)
        });
        for change in &changes {
            let (name, mut text) = (header.show(&change.subject), String::new());
            let holds_text =
                |node: &Node| matches!(node, Node::File { .. } | Node::Link(_) | Node::UnsavedFile { .. });
            if only_names {
                text = format!("{:<9}{name}\n", change.word());
            } else if change.sides().any(holds_text) {
                write_file_diff(&mut text, &name, side(&change.before), side(&change.after));
            } else {
                let values: Vec<_> = change.sides().filter_map(short_form).collect();
                text =
                    format!("# {} {name} {}", change.word(), values.join(" → ")).trim_end().to_owned() + "\n";
            }
            show(&text)?;
        }
        Ok(!changes.is_empty())
    }
}

/// A directory that only came or went shows in its files.
fn is_shown(change: &Change) -> bool {
    match &change.subject {
        Subject::Path(_) => {
            change.sides().count() == 2 || !change.sides().all(|node| matches!(node, Node::Dir { .. }))
        }
        Subject::Git(_, name) => git::is_of_interest(name),
    }
}

fn short_form(node: &Node) -> Option<String> {
    match node {
        Node::Ref(Target::Symbolic(name)) => Some(crate::text::printable(crate::fuse::names::to_bytes(name))),
        Node::Ref(Target::Object(id)) => Some(id.short()),
        Node::Dir { mode } => Some(format!("mode {mode:o}")),
        _ => None,
    }
}

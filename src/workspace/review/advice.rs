//! What the user hears at exit about the changes that wait.

use super::store::Review;
use crate::audit;
use crate::workspace::report::{self, FileChange, Summary};
use crate::workspace::show::{file_event, list};
use crate::workspace::unified::LARGEST_FILE;

impl Review {
    pub(in crate::workspace) fn summarize(&self) -> Summary {
        let opener = self.opener();
        let own_git_dir = self.setting.start.repository().map(|repository| &*repository.common_dir);
        let changes = self.items().into_iter().filter_map(|item| {
            let change = &self.changes[*item.changes.last()?];
            let held_at = self.content(change.layer, &item.path);
            let status = match item.is_git_state {
                true if Some(item.path.as_path()) == own_git_dir => return None,
                true => opener.status(&held_at),
                false => change.after,
            };
            Some(FileChange { path: item.path, kind: item.kind, status, held_at: Some(held_at) })
        });
        report::summarize(&opener, self.workspace(), changes.collect(), |path| {
            opener.read(path, LARGEST_FILE).ok()
        })
    }

    /// An event for each write to a held directory. The sweep has logged those in quarantine.
    pub(in crate::workspace) fn held_events(&self) -> Vec<audit::File> {
        const MAX_EVENTS: usize = 1000;
        let held = self.items().into_iter().filter(|item| item.kept.is_none()).take(MAX_EVENTS);
        held.map(|item| file_event(self.workspace(), &item.path, "held", Some(item.kind.word().into())))
            .collect()
    }

    /// What the user can do next.
    pub(in crate::workspace) fn advice(&self) -> Vec<String> {
        let (items, id) = (self.items(), &self.run_id);
        let mut lines = Vec::new();
        let held: Vec<_> =
            items.iter().filter(|item| !item.is_protected).map(|item| item.name.clone()).collect();
        if self.setting.is_held_only && !held.is_empty() {
            let names = list(held);
            lines.push(format!("held back, since programs on the host act on them: {names}"));
        }
        lines.extend(self.named_only_advice());
        if !items.is_empty() {
            lines.push(format!(
                "the changes wait for review: `agentbox diff {id}`, then `agentbox apply {id}` or `agentbox discard {id}`"
            ));
        }
        lines
    }

    pub fn named_only_advice(&self) -> Option<String> {
        let names: Vec<_> =
            self.items().into_iter().filter(|item| item.is_protected).map(|item| item.name).collect();
        if names.is_empty() {
            return None;
        }
        Some(format!(
            "protected, so applied only by name (`agentbox apply {} PATH`): {}",
            self.run_id,
            list(names)
        ))
    }
}

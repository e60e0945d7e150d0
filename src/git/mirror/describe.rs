//! Says what a deferred run would change on the host.

use std::collections::BTreeSet;
use std::io;

use super::place::{Place, parent};
use super::state::{Mirror, list};
use crate::fuse::names::{path_to_text, to_bytes};
use crate::git::config;
use crate::git::id::Id;
use crate::git::index::{LARGEST, same_content};
use crate::git::objects::{Kind, Objects};
use crate::git::refs::Target;
use crate::git::table::{Class, OPERATIONS, is_root_ref};
use crate::policy::protect::git_config;
use crate::text::printable;

const MAX_REFS: usize = 50;
const MAX_COMMITS: usize = 20;

impl Mirror {
    /// No lines if nothing is worth applying.
    pub fn describe(&mut self) -> io::Result<Vec<String>> {
        let mut lines = Vec::new();
        for git_dir in self.base.refs.keys().cloned().collect::<Vec<_>>() {
            let top = self.locate(&git_dir);
            let changes = match self.is_intact(&top)? {
                true => {
                    self.describe_git_dir(&top).unwrap_or_else(|error| vec![printable(error.to_string())])
                }
                false => vec!["removed or replaced in the box".into()],
            };
            lines.extend(changes.iter().map(|change| format!("{}: {change}", self.show(&git_dir))));
        }
        // The box may be alive, so this opens up no directory.
        let found = self
            .copy
            .walk("", |dir| !dir.ends_with("objects") && dir.iter().count() < 32)
            .unwrap_or_default();
        for head in found.iter().map(|(path, _)| path_to_text(path)).filter(|path| path.ends_with("/HEAD")) {
            let place = self.locate(parent(&head));
            if self.may_be_new_git_dir(&place)
                && self.is_changed(&head)
                && !head.contains("/logs/")
                && !head.contains("/refs/")
            {
                lines.push(format!("{}: new", self.show(&place.path)));
            }
        }
        Ok(lines)
    }

    fn describe_git_dir(&mut self, top: &Place) -> io::Result<Vec<String>> {
        let (new, mut lines) = (self.copy_refs(top)?, Vec::new());
        let old = self.base.refs.get(&top.git_dir).cloned().unwrap_or_default();
        let names =
            old.refs.keys().chain(new.refs.keys()).filter(|name| old.refs.get(*name) != new.refs.get(*name));
        let names: BTreeSet<_> = names.filter(|name| !is_root_ref(name)).collect();
        let show = |target: Option<&Target>| match target {
            Some(Target::Object(id)) => id.short(),
            Some(Target::Symbolic(name)) => printable(to_bytes(name)),
            None => "nothing".into(),
        };
        let objects =
            Objects::alone(self.copy.sub(top.shared("objects"))?, self.repository(top)?.format.hash);
        for name in names.iter().take(MAX_REFS) {
            let (from, to) = (old.refs.get(*name), new.refs.get(*name));
            lines.push(format!("{} from {} to {}", printable(to_bytes(name)), show(from), show(to)));
            lines.extend(new_commits(&objects, to.and_then(Target::id)));
        }
        if names.len() > MAX_REFS {
            lines.push(format!("and {} more refs", names.len() - MAX_REFS));
        }
        if lines.is_empty() && old.logs.get("refs/stash") != new.logs.get("refs/stash") {
            lines.push("the list of stashes".into());
        }
        lines.extend(self.describe_index(top)?);
        for file in [top.sibling("config"), top.sibling("config.worktree")] {
            let old =
                config::by_key(&git_config::parse(self.base_content(&file).unwrap_or_default()).entries);
            let new = config::by_key(&self.copy_settings(&file)?);
            let keys: BTreeSet<_> =
                old.keys().chain(new.keys()).filter(|key| old.get(*key) != new.get(*key)).collect();
            if !keys.is_empty() {
                lines.push(format!("settings: {}", list(keys.into_iter().map(config::show))));
            }
        }
        for name in
            OPERATIONS.into_iter().chain(["MERGE_HEAD", "BISECT_START", super::sparse::PATTERNS, "shallow"])
        {
            let path = top.sibling(name);
            let is_changed = match self.base.files.get(&path) {
                Some(known) if known.is_dir => !self.copy.has_dir(&path),
                _ => self.is_changed(&path),
            };
            if is_changed {
                lines.push(name.into());
            }
        }
        Ok(lines)
    }

    fn describe_index(&mut self, top: &Place) -> io::Result<Option<String>> {
        let place = self.locate(&top.sibling("index"));
        if place.class != Class::Index || !self.is_changed(&place.path) {
            return Ok(None);
        }
        let Some(data) = self.read_copy(&place.path, LARGEST)? else { return Ok(None) };
        let (old, new) = (self.base_index(&place)?, self.parse_index(&place, &data)?);
        let paths = old.entries.iter().chain(&new.entries).map(|entry| &entry.path);
        let changed: BTreeSet<_> = paths.filter(|path| !same_content(old.at(path), new.at(path))).collect();
        Ok(if changed.is_empty() { None } else { Some(format!("index: {}", list(changed))) })
    }
}

/// The subjects of the commits that only the box has, along first parents.
fn new_commits(objects: &Objects, mut tip: Option<Id>) -> Vec<String> {
    let mut lines = Vec::new();
    while let Some(id) = tip.filter(|_| lines.len() < MAX_COMMITS) {
        let Some((Kind::Commit, content)) = objects.read(id, 1 << 20) else { break };
        let mut message = content.split(|byte| *byte == b'\n').skip_while(|line| !line.is_empty());
        lines.push(format!("  {} {}", id.short(), list(message.nth(1))));
        tip = objects.commit(id).and_then(|commit| commit.parents.first().copied());
    }
    lines
}

//! Saves the box's commits where a conflict keeps the rest of a git directory from being applied.
//!
//! This is for a git directory that lay under the overlay: a nested repository's, or any in a review
//! that the first release made.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::select::Item;
use super::store::Review;
use crate::git::refs::is_valid_name;
use crate::workspace::files::Opener;
use crate::workspace::git::read;

const LARGEST_FILE_OF_REFS: u64 = 16 << 20;

impl Review {
    /// Writes a ref under `refs/agentbox/RUN/` for each branch, tag and detached head that the box
    /// moved, and returns their names. The objects must be there already.
    pub(super) fn save_tips(&self, opener: &Opener, item: &Item) -> io::Result<Vec<String>> {
        let Some(objects) = read::objects(opener, &item.path) else { return Ok(Vec::new()) };
        let mut saved = Vec::new();
        for (name, id) in self.moved_refs(opener, item) {
            let name = format!("refs/agentbox/{}/{}", self.run_id, name.trim_start_matches("refs/"));
            if is_valid_name(&name) && objects.hash.parse(id.as_bytes()).is_some_and(|id| objects.has(id)) {
                write_ref(opener, &item.path, Path::new(&name), &id)?;
                saved.push(name);
            }
        }
        saved.sort();
        saved.dedup();
        Ok(saved)
    }

    /// Each name with its new value. Packed ones come first, since a loose one overrides them.
    fn moved_refs(&self, opener: &Opener, item: &Item) -> Vec<(String, String)> {
        let text = |path: &Path| {
            String::from_utf8_lossy(&opener.read(path, LARGEST_FILE_OF_REFS).unwrap_or_default()).into_owned()
        };
        let hosts_packed = text(&item.path.join("packed-refs"));
        let hosts_packed: std::collections::HashSet<_> = hosts_packed.lines().collect();
        let is_wanted = |name: &str| {
            ["refs/heads/", "refs/tags/"].iter().any(|start| name.starts_with(start))
                || ["HEAD", "refs/stash"].contains(&name)
        };
        let (mut packed, mut loose) = (Vec::new(), Vec::new());
        for change in item.changes.iter().map(|position| &self.changes[*position]) {
            let name = change.path.strip_prefix(&item.path).ok().and_then(Path::to_str).unwrap_or_default();
            let content = || text(&self.content(change.layer, &change.path));
            if name == "packed-refs" {
                let content = content();
                let lines = content.lines().filter(|line| !hosts_packed.contains(line));
                let refs = lines.filter_map(|line| line.split_once(' ')).filter(|(_, name)| is_wanted(name));
                packed.extend(refs.map(|(id, name)| (name.to_owned(), id.to_owned())));
            } else if is_wanted(name) {
                loose.push((name.to_owned(), content().trim().to_owned()));
            }
        }
        [packed, loose].concat()
    }
}

fn write_ref(opener: &Opener, git_dir: &Path, name: &Path, id: &str) -> io::Result<()> {
    let mut path = PathBuf::from(git_dir);
    for part in name.parent().into_iter().flatten() {
        path.push(part);
        let dir = opener.writable_place(&path)?;
        if dir.status().is_none() {
            rustix::fs::mkdirat(&dir.dir, &dir.name, rustix::fs::Mode::from_raw_mode(0o777))?;
        }
    }
    let target = opener.writable_place(&git_dir.join(name))?;
    // Git passes over a name that starts with a dot.
    let draft = target.sibling(".draft")?;
    let _ = draft.unlink();
    let mut file = draft.create()?;
    writeln!(file, "{id}")?;
    file.sync_all()?;
    draft.rename_to(&target)
}

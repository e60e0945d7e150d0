//! A tracked file that the box can't read or write is left out of its checkout by a sparse pattern. The
//! box's git then changes the file's entry, and never looks at the file. The host sees none of this.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;

use super::index::relative_to;
use super::place::Place;
use super::state::Mirror;
use crate::git::config;
use crate::git::errors::refused;
use crate::git::lock::Lock;

pub const PATTERNS: &str = "info/sparse-checkout";
pub const IGNORED: &str = "info/exclude";
/// Precedes each line that agentbox adds to the box's `info/exclude`.
const OURS: &[u8] = b"# The box can't change this path:\n";
const EVERYTHING: &[u8] = b"/*\n";
const LARGEST: u64 = 16 << 20;

fn exclusion(path: &[u8]) -> Vec<u8> {
    let mut line = b"!/".to_vec();
    for byte in path {
        match byte {
            b'\n' | b'\r' => line.push(b'?'),
            b'\\' | b'*' | b'?' | b'[' | b' ' => line.extend([b'\\', *byte]),
            _ => line.push(*byte),
        }
    }
    line.push(b'\n');
    line
}

impl Mirror {
    /// The guarded paths that a work tree has, relative to it.
    pub(super) fn unwritable(&self, place: &Place) -> Vec<Vec<u8>> {
        let Some(tree) = self.work_tree(place) else { return Vec::new() };
        let mut paths = relative_to(&tree, &self.setting.read_only);
        paths.retain(|path| {
            !path.is_empty()
                && !path.ends_with(b".git")
                && tree.join(OsStr::from_bytes(path)).symlink_metadata().is_ok()
        });
        paths
    }

    pub(super) fn set_frozen(&mut self, place: &Place, paths: Vec<Vec<u8>>) {
        let before = self.base.frozen.insert(place.git_dir.clone(), paths.clone());
        if before.is_some_and(|before| before != paths) {
            for path in [place.shared("config"), place.sibling("config.worktree"), place.sibling(PATTERNS)] {
                self.mark_stale(&path);
            }
        }
    }

    /// It takes a look at the index, so only where there is anything to look for.
    pub(super) fn frozen(&mut self, place: &Place) -> io::Result<Vec<Vec<u8>>> {
        if !self.base.frozen.contains_key(&place.git_dir) {
            let is_held = self.memory.held.iter().any(|it| it.git_dir == place.git_dir);
            if is_held || !self.unwritable(place).is_empty() {
                self.pull(&place.sibling("index"))?;
            }
        }
        Ok(self.base.frozen.entry(place.git_dir.clone()).or_default().clone())
    }

    pub(super) fn is_sparse(&self, place: &Place) -> bool {
        let files = [place.shared("config"), place.sibling("config.worktree")];
        config::is_true(&files.map(|file| self.host_settings(&file)).concat(), "core", "sparsecheckout")
    }

    pub(super) fn box_patterns(&mut self, place: &Place) -> io::Result<Option<Vec<u8>>> {
        let (frozen, host) = (self.frozen(place)?, self.host.read(&place.path, LARGEST).ok().flatten());
        if frozen.is_empty() {
            return Ok(host);
        }
        let mut patterns = host.filter(|_| self.is_sparse(place)).unwrap_or_else(|| EVERYTHING.to_vec());
        if !patterns.ends_with(b"\n") {
            patterns.push(b'\n');
        }
        patterns.extend(frozen.iter().flat_map(|path| exclusion(path)));
        Ok(Some(patterns))
    }

    /// On a commit that lacks such a file, git would find it untracked, and `git add -A` would fail.
    pub(super) fn ignore_frozen(&mut self, path: &str) -> io::Result<()> {
        let Ok(before) = self.read_copy(path, LARGEST).map(Option::unwrap_or_default) else { return Ok(()) };
        let (mut lines, mut text) = (before.split_inclusive(|byte| *byte == b'\n'), Vec::new());
        while let Some(line) = lines.next() {
            if line == OURS { _ = lines.next() } else { text.extend_from_slice(line) }
        }
        let common_dir = self.locate(path).common_dir;
        for (git_dir, frozen) in self.base.frozen.clone() {
            if !frozen.is_empty() && self.locate(&git_dir).common_dir == common_dir {
                if !text.is_empty() && !text.ends_with(b"\n") {
                    text.push(b'\n');
                }
                text.extend(frozen.iter().flat_map(|path| [OURS, &exclusion(path)[1..]].concat()));
            }
        }
        if text != before {
            let is_pulled = !self.is_changed(path);
            self.copy.replace(path, &text, 0o644)?;
            if is_pulled {
                self.base.files.entry(path.into()).or_default().copy = self.copy.stamp(path);
            }
        }
        Ok(())
    }

    /// The patterns that the box itself chose. `git worktree add` copies ours to the new worktree too.
    pub(super) fn chosen_patterns(&self, text: &[u8]) -> Vec<u8> {
        let ours: Vec<_> = self.base.frozen.values().flatten().map(|path| exclusion(path)).collect();
        let lines = text.split_inclusive(|byte| *byte == b'\n');
        lines.filter(|line| !ours.iter().any(|own| own == line)).flatten().copied().collect()
    }

    pub(super) fn push_patterns(&mut self, place: &Place) -> io::Result<()> {
        let Some(text) = self.read_copy(&place.path, LARGEST)? else { return Ok(()) };
        let chosen = self.chosen_patterns(&text);
        if chosen != EVERYTHING || self.is_sparse(place) {
            self.ensure_boxs(place)?;
            if chosen.contains(&0) {
                return Err(refused("it is no text"));
            }
            Lock::take(&self.host, &place.path)?.commit(&chosen)?;
            // The box's git saw these as set already, and so changed nothing that could cross.
            let file = place.sibling("config.worktree");
            if !self.frozen(place)?.is_empty() && self.host.has(&file) {
                let mut lines = chosen.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()).skip(1);
                let is_cone = chosen.starts_with(b"/*\n!/*/\n") && lines.all(|line| line.ends_with(b"/"));
                let changes = [("sparsecheckout", true), ("sparsecheckoutcone", is_cone)];
                let changes =
                    changes.map(|(name, value)| (config::key("core", name), vec![value.to_string().into()]));
                self.edit_host_settings(&file, &changes)?;
            }
        }
        self.settle(&place.path, None).is_stale = true;
        Ok(())
    }
}

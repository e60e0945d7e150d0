//! What a checkpoint saves, and what it leaves out.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::ignore::Ignores;
use super::node::Unsaved;
use crate::text::{printable_path, size};
use crate::toml_reader;
use crate::workspace::files::{FileStatus, Opener};

/// In an ignored directory. One with more is left out.
const MAX_IGNORED_ENTRIES: usize = 2000;
/// In the whole tree.
pub const MAX_ENTRIES: usize = 1_000_000;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Limits {
    pub file: u64,
    pub ignored_file: u64,
    /// Of all that one run copies.
    pub run: u64,
}

#[derive(Deserialize)]
struct Built {
    always: Vec<String>,
    if_ignored: Vec<String>,
    markers: Vec<String>,
}

static BUILT: LazyLock<Built> = LazyLock::new(|| {
    toml_reader::read(include_str!("built.toml")).expect("built.toml has these three lists")
});

/// Judges what git doesn't track. Its paths are relative to `root`.
pub struct Scope<'a> {
    pub opener: &'a Opener,
    pub root: &'a Path,
    pub ignores: Ignores,
}

impl Scope<'_> {
    pub fn ignores_file(&self, path: &Path) -> bool {
        self.ignores.cover(self.opener, self.root, path, false)
    }

    pub fn leaves_out_dir(&self, path: &Path) -> Option<Unsaved> {
        // A nested repository is of no use in part, and a branch may have any name.
        if path.iter().any(|name| name == ".git") {
            return None;
        }
        let is_among = |names: &[String]| names.iter().any(|name| path.ends_with(name));
        let dir = self.root.join(path);
        if is_among(&BUILT.always)
            || BUILT.markers.iter().any(|it| self.opener.status(&dir.join(it)).is_some())
        {
            Some(Unsaved::Built)
        } else if !self.ignores.cover(self.opener, self.root, path, true) {
            None
        } else if is_among(&BUILT.if_ignored) {
            Some(Unsaved::Built)
        } else {
            self.is_crowded(&dir).then_some(Unsaved::Crowded)
        }
    }

    fn is_crowded(&self, top: &Path) -> bool {
        let (mut pending, mut count) = (vec![top.to_owned()], 0);
        while let Some(path) = pending.pop() {
            let (Ok(dir), names) = (self.opener.open_dir(&path), self.opener.names(&path)) else { continue };
            count += names.len();
            if count > MAX_IGNORED_ENTRIES {
                return true;
            }
            let dirs = names.iter().filter(|name| FileStatus::at(&dir, *name).is_ok_and(|it| it.is_dir()));
            pending.extend(dirs.map(|name| path.join(name)));
        }
        false
    }
}

impl Limits {
    pub fn explain(&self, why: Unsaved) -> String {
        match why {
            Unsaved::Built => "a tool can make it again".into(),
            Unsaved::Large => format!("over checkpoints.max_file, {}", size(self.file)),
            Unsaved::LargeAndIgnored => {
                format!("ignored, and over checkpoints.max_ignored_file, {}", size(self.ignored_file))
            }
            Unsaved::Crowded => format!("ignored, with over {MAX_IGNORED_ENTRIES} entries"),
            Unsaved::NoRoom => format!(
                "no room within checkpoints.max_run, {}, half of the free disk space, and {MAX_ENTRIES} entries",
                size(self.run)
            ),
            Unsaved::Unreadable => "unreadable".into(),
        }
    }

    /// One line for each reason, such as `a, b and 3 more (unreadable)`.
    pub fn explain_all<P: AsRef<Path>>(&self, unsaved: impl Iterator<Item = (Unsaved, P)>) -> Vec<String> {
        let mut groups: BTreeMap<Unsaved, Vec<String>> = BTreeMap::new();
        unsaved.for_each(|(why, path)| groups.entry(why).or_default().push(printable_path(path.as_ref())));
        let line = |(why, mut names): (Unsaved, Vec<String>)| {
            names.sort();
            format!("{} ({})", crate::text::some_of(&names), self.explain(why))
        };
        groups.into_iter().map(line).collect()
    }
}

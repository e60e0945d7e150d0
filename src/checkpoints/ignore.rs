//! The work tree's `.gitignore` files, as gitignore(5) gives them.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use globset::{GlobBuilder, GlobSet};

use crate::lock;
use crate::workspace::files::Opener;

/// A longer file counts as empty, so more is saved.
const LARGEST_FILE: u64 = 64 << 10;
/// The same for all of them together, since the box can put one in each directory.
const LARGEST_TOTAL: u64 = 1 << 20;

/// Reads each file when it is first needed.
#[derive(Default)]
pub struct Ignores(Mutex<Known>);

#[derive(Default)]
struct Known {
    by_dir: HashMap<PathBuf, Arc<Rules>>,
    bytes_read: u64,
}

#[derive(Default)]
struct Rules {
    globs: GlobSet,
    meanings: Vec<Meaning>,
}

struct Meaning {
    ignores: bool,
    only_dirs: bool,
}

impl Ignores {
    /// `path` is relative to `root`.
    pub fn cover(&self, opener: &Opener, root: &Path, path: &Path, is_dir: bool) -> bool {
        let is_named = |entry: &Path| {
            // The nearest file that has an opinion decides.
            entry.ancestors().skip(1).find_map(|dir| {
                let rules = self.rules_in(opener, root.join(dir));
                rules.verdict(entry.strip_prefix(dir).ok()?, is_dir || entry != path)
            })
        };
        path.ancestors().any(|entry| is_named(entry) == Some(true))
    }

    fn rules_in(&self, opener: &Opener, dir: PathBuf) -> Arc<Rules> {
        let Known { by_dir, bytes_read } = &mut *lock(&self.0);
        let read = |dir: &PathBuf| {
            let limit = LARGEST_FILE.min(LARGEST_TOTAL - *bytes_read);
            let text = opener.read(&dir.join(".gitignore"), limit).unwrap_or_default();
            *bytes_read += text.len() as u64;
            Rules::parse(&text).into()
        };
        by_dir.entry(dir).or_insert_with_key(read).clone()
    }
}

impl Rules {
    fn parse(text: &[u8]) -> Self {
        let (text, mut globs, mut meanings) = (String::from_utf8_lossy(text), GlobSet::builder(), Vec::new());
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim_end);
        for line in lines.filter(|line| !line.is_empty() && !line.starts_with('#')) {
            let meaning = Meaning { ignores: !line.starts_with('!'), only_dirs: line.ends_with('/') };
            let pattern = line.strip_prefix('!').unwrap_or(line).trim_end_matches('/');
            let pattern = pattern.replace('{', "[{]").replace('}', "[}]");
            let anchor = if pattern.contains('/') { "" } else { "**/" };
            let pattern = format!("{anchor}{}", pattern.trim_start_matches('/'));
            if let Ok(glob) = GlobBuilder::new(&pattern).literal_separator(true).build() {
                globs.add(glob);
                meanings.push(meaning);
            }
        }
        globs.build().map_or_else(|_| Self::default(), |globs| Self { globs, meanings })
    }

    fn verdict(&self, path: &Path, is_dir: bool) -> Option<bool> {
        let mut matching = self.globs.matches(path).into_iter().map(|rule| &self.meanings[rule]);
        matching.rfind(|meaning| is_dir || !meaning.only_dirs).map(|meaning| meaning.ignores)
    }
}

//! Which paths `exec.promote` covers.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use globset::GlobMatcher;

use crate::box_paths::HARNESS_HOME;
use crate::policy::values::parse_glob;
use crate::policy::{Policy, Sourced};

#[derive(Debug, Clone, Default)]
pub struct Promotable {
    rules: Vec<Pattern>,
}

#[derive(Debug, Clone)]
struct Pattern {
    entry: Sourced<String>,
    base: PathBuf,
    glob: String,
    /// Compiled on first use, which most runs never reach.
    matcher: OnceLock<Option<GlobMatcher>>,
}

impl Promotable {
    pub fn new(policy: &Policy) -> Self {
        let one_tier_harness = policy.harness.is_some() && !policy.has_harness_tier();
        let mut rules = Vec::new();
        for entry in &policy.exec.promote {
            let mut add = |base: &Path, glob: &str| {
                let (base, glob) = strip_parents(base, glob);
                rules.push(Pattern {
                    entry: entry.clone(),
                    base,
                    glob: glob.into(),
                    matcher: OnceLock::new(),
                });
            };
            match (entry.value.strip_prefix("~/"), entry.value.strip_prefix('/')) {
                (Some(glob), _) => {
                    add(&policy.dirs.home, glob);
                    if one_tier_harness {
                        add(Path::new(HARNESS_HOME), glob);
                    }
                }
                (_, Some(glob)) => add(Path::new("/"), glob),
                _ => add(&policy.workspace, &entry.value),
            }
        }
        Self { rules }
    }

    /// The first entry that matches a real path. One without wildcards covers a whole directory.
    pub fn entry_for(&self, path: &Path) -> Option<&Sourced<String>> {
        self.rules.iter().find(|rule| rule.matches(path)).map(|rule| &rule.entry)
    }
}

impl Pattern {
    fn matches(&self, path: &Path) -> bool {
        let Ok(relative) = path.strip_prefix(&self.base) else { return false };
        if !self.glob.contains(['*', '?', '[', '{', '\\']) {
            return relative.starts_with(&self.glob);
        }
        let compile = || Some(parse_glob(&self.glob).ok()?.compile_matcher());
        self.matcher.get_or_init(compile).as_ref().is_some_and(|matcher| matcher.is_match(relative))
    }
}

fn strip_parents<'a>(base: &Path, mut glob: &'a str) -> (PathBuf, &'a str) {
    let mut base = base.to_owned();
    while let Some((first @ ("." | ".."), rest)) = glob.split_once('/') {
        if first == ".." {
            base.pop();
        }
        glob = rest;
    }
    (base, if glob == "." { "" } else { glob })
}

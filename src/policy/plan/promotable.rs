//! What is promoted unasked: the paths of `exec.promote`, and the content of `exec.built`.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use globset::GlobMatcher;

use super::built::BuiltRecord;
use crate::box_paths::HARNESS_HOME;
use crate::fd::descriptor_path;
use crate::policy::values::parse_glob;
use crate::policy::{Policy, Sourced};
use crate::tier::Tier;

#[derive(Debug, Clone, Default)]
pub struct Promotable {
    rules: Vec<Pattern>,
    /// `None` unless `exec.built` is true.
    built: Option<Arc<BuiltRecord>>,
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
        let record = || BuiltRecord::new(policy.dirs.built_record(&policy.workspace), !policy.mode.ephemeral);
        Self { rules, built: policy.exec.built.value.then(|| Arc::new(record())) }
    }

    pub fn built(&self) -> Option<&BuiltRecord> {
        self.built.as_deref()
    }

    /// `place` may be open as `O_PATH`.
    pub(super) fn is_built(&self, place: &File) -> bool {
        let has_content = |record: &BuiltRecord| {
            File::open(descriptor_path(place)).is_ok_and(|file| record.has_content_of(&file))
        };
        place.metadata().is_ok_and(|status| status.is_file()) && self.built().is_some_and(has_content)
    }

    /// Whether one of the user's own entries may cover something below a directory.
    pub(super) fn is_named_in(&self, directory: &Path) -> bool {
        let mut named = self.rules.iter().filter(|rule| rule.entry.origin.is_users());
        named.any(|rule| rule.base.starts_with(directory) || directory.starts_with(&rule.base))
    }

    /// The first entry that matches a real path. One without wildcards covers a whole directory.
    pub fn entry_for(&self, path: &Path) -> Option<&Sourced<String>> {
        self.rules.iter().find(|rule| rule.matches(path)).map(|rule| &rule.entry)
    }
}

impl Policy {
    /// Whether a file at this real path is promoted if a granted linker made it.
    pub fn promotes_built(&self, tier: Tier, path: &Path) -> bool {
        let is_denied = self.exec.deny.iter().any(|denied| path.ends_with(&denied.value));
        self.exec.built.value && tier != Tier::Harness && !is_denied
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

//! Recognises the files that the host may later run.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use globset::{Glob, GlobBuilder, GlobSet};
use serde::Deserialize;

use crate::toml_reader;

#[derive(Deserialize)]
struct NotableTable {
    generated: BTreeMap<Generated, Vec<String>>,
    runs: BTreeMap<String, Vec<String>>,
    regenerated: Vec<PathBuf>,
    home: Home,
    dotenv: Dotenv,
}

/// What fills a directory that nobody edits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Generated {
    Installed,
    Built,
    Cache,
}

#[derive(Deserialize)]
pub struct Home {
    pub routine: Vec<PathBuf>,
    pub settings: Vec<PathBuf>,
}

#[derive(Deserialize)]
struct Dotenv {
    steering: Vec<String>,
}

#[derive(Deserialize)]
struct Defaults {
    filesystem: DefaultPaths,
}

#[derive(Deserialize)]
struct DefaultPaths {
    protect: Vec<String>,
    hold: Vec<String>,
}

const SETTINGS: &str = "shell, editor and agent settings";

static TABLE: LazyLock<NotableTable> =
    LazyLock::new(|| toml_reader::read(include_str!("notable.toml")).expect("a test loads this table"));

/// Each pattern of the set has its category at the same position.
static PATTERNS: LazyLock<(GlobSet, Vec<&str>)> = LazyLock::new(|| {
    let (mut set, mut categories) = (GlobSet::builder(), Vec::new());
    for (category, patterns) in &TABLE.runs {
        for pattern in patterns.iter().flat_map(|pattern| spell_out(pattern)) {
            let glob = GlobBuilder::new(&format!("**/{pattern}")).literal_separator(true).build();
            set.add(glob.expect("a test builds these patterns"));
            categories.push(category.as_str());
        }
    }
    let defaults: Defaults =
        toml_reader::read(include_str!("../../../policies/protect.toml")).expect("a test loads this table");
    let DefaultPaths { protect, hold } = defaults.filesystem;
    for pattern in protect.into_iter().chain(hold.into_iter().map(|dir| dir + "/**")) {
        set.add(Glob::new(&format!("**/{pattern}")).expect("a test builds these patterns"));
        categories.push(SETTINGS);
    }
    (set.build().expect("a test builds these patterns"), categories)
});

/// Expands braces, since a plain name is matched by a hash table and needs no regex compiled.
fn spell_out(pattern: &str) -> Vec<String> {
    let braces = pattern.split_once('{').and_then(|(before, rest)| Some((before, rest.split_once('}')?)));
    let Some((before, (choices, after))) = braces else { return vec![pattern.to_owned()] };
    choices.split(',').flat_map(|choice| spell_out(&format!("{before}{choice}{after}"))).collect()
}

pub fn category(path: &Path) -> Option<&'static str> {
    PATTERNS.0.matches(path).first().map(|pattern| PATTERNS.1[*pattern])
}

pub fn generated(name: &OsStr) -> Option<Generated> {
    let mut kinds = TABLE.generated.iter();
    kinds.find(|(_, names)| names.iter().any(|it| name == it.as_str())).map(|(kind, _)| *kind)
}

pub fn is_generated(name: &OsStr) -> bool {
    generated(name).is_some()
}

/// Whether a tool writes this path of a held directory anew at each start.
pub fn is_regenerated(path: &Path) -> bool {
    TABLE.regenerated.iter().any(|regenerated| path.ends_with(regenerated))
}

pub fn home() -> &'static Home {
    &TABLE.home
}

/// Whether a variable makes programs load code, or sends a harness elsewhere.
pub fn steers_programs(variable: &str) -> bool {
    let variable = variable.to_ascii_uppercase();
    TABLE.dotenv.steering.iter().any(|pattern| match pattern.split_once('*') {
        Some((start, end)) => variable.starts_with(start) && variable.ends_with(end),
        None => variable == *pattern,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_at_any_depth_and_whole_names_only() {
        let of = |path| category(Path::new(path));
        assert_eq!(of("a/b/Makefile"), Some("build scripts"));
        assert_eq!(of("docker-compose.dev.yml"), Some("build scripts"));
        assert_eq!(of(".github/workflows/a/b.yml"), Some("CI workflows"));
        assert_eq!(of("src/rebuild.rs"), None);
    }
}

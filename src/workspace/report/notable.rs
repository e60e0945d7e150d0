//! Recognises the files that the host may later run.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::Path;
use std::sync::LazyLock;

use globset::{GlobBuilder, GlobSet};
use serde::Deserialize;

#[derive(Deserialize)]
struct Table {
    generated: Vec<String>,
    runs: BTreeMap<String, Vec<String>>,
}

static TABLE: LazyLock<Table> =
    LazyLock::new(|| toml::from_str(include_str!("notable.toml")).expect("a test loads this table"));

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

pub fn is_generated(name: &OsStr) -> bool {
    TABLE.generated.iter().any(|generated| name == generated.as_str())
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

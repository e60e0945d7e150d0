//! The manual points only at what exists.

use std::fs;
use std::path::{Path, PathBuf};

pub fn source() -> PathBuf {
    std::env::var_os("AGENTBOX_TEST_SOURCE").unwrap_or_else(|| env!("CARGO_MANIFEST_DIR").into()).into()
}

pub fn files(dirs: &[&str], extension: &str) -> Vec<(PathBuf, String)> {
    let entries = dirs.iter().flat_map(|dir| walkdir::WalkDir::new(source().join(dir)));
    let paths = entries.map(|entry| entry.unwrap().into_path());
    let paths = paths.filter(|path| path.extension().is_some_and(|found| found == extension));
    paths.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

fn pages() -> Vec<(PathBuf, String)> {
    files(&["docs", "README.md"], "md")
}

fn has_heading(page: &Path, anchor: &str) -> bool {
    let slug = |heading: &str| {
        heading
            .to_lowercase()
            .replace(' ', "-")
            .replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    let text = fs::read_to_string(page).unwrap();
    text.lines()
        .filter(|line| line.starts_with('#'))
        .any(|line| slug(line.trim_start_matches(['#', ' '])) == anchor)
}

#[test]
fn every_link_leads_somewhere() {
    let link = regex_lite::Regex::new(r"\]\(([^):#]*)(?:#([^)]+))?\)").unwrap();
    let (mut links, mut broken) = (0, Vec::new());
    for (page, text) in pages() {
        for found in link.captures_iter(&text) {
            let target =
                if found[1].is_empty() { page.clone() } else { page.parent().unwrap().join(&found[1]) };
            links += 1;
            if !target.exists() || found.get(2).is_some_and(|anchor| !has_heading(&target, anchor.as_str())) {
                broken.push(format!("{}: {}", page.display(), &found[0]));
            }
        }
    }
    assert!(links > 0 && broken.is_empty(), "{broken:#?}");
}

#[test]
fn every_test_that_the_manual_names_exists() {
    let code: String = files(&["src", "tests"], "rs").into_iter().map(|(_, text)| text).collect();
    // Only a test has a name of five words or more.
    let name = regex_lite::Regex::new(r"`(?:\w+::)*([a-z0-9]+(?:_[a-z0-9]+){4,})`").unwrap();
    let (mut names, mut missing) = (0, Vec::new());
    for (page, text) in pages() {
        for found in name.captures_iter(&text) {
            names += 1;
            if !code.contains(&format!("fn {}(", &found[1])) {
                missing.push(format!("{}: {}", page.display(), &found[1]));
            }
        }
    }
    assert!(names > 0 && missing.is_empty(), "{missing:#?}");
}

#[test]
fn the_test_command_runs_every_suite() {
    let script = fs::read_to_string(source().join("tests/scripts/common.sh")).unwrap();
    let lists = script.lines().filter(|line| line.contains("_SUITES=("));
    let mut named: Vec<_> = lists.flat_map(|line| line.split(['(', ' ', ')']).skip(1)).collect();
    // The soaks take minutes, and have a command of their own.
    named.push("stress");
    let suites =
        files(&["tests"], "rs").into_iter().map(|(path, _)| path).filter(|path| path.ends_with("main.rs"));
    let suites: Vec<_> =
        suites.filter(|path| path.ancestors().nth(2) == Some(&source().join("tests"))).collect();
    let missing: Vec<_> = suites
        .iter()
        .filter(|path| !named.iter().any(|name| path.parent().unwrap().ends_with(name)))
        .collect();
    assert!(!suites.is_empty() && missing.is_empty(), "{missing:?}");
}

//! Every policy that the project ships or shows is valid.

use std::path::{Path, PathBuf};
use std::{env, fs};

use agentbox::policy::{self, Request, profiles};

use crate::support::Sandbox;
use crate::{host, request};

fn source(relative: &str) -> PathBuf {
    let root = env::var_os("AGENTBOX_TEST_SOURCE").unwrap_or_else(|| env!("CARGO_MANIFEST_DIR").into());
    Path::new(&root).join(relative)
}

fn files_below(dir: &Path, extension: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let files =
        entries.flat_map(|path| if path.is_dir() { files_below(&path, extension) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|its| its == extension)).collect()
}

#[track_caller]
fn assert_loads(sandbox: &Sandbox, request: &Request, name: &Path) {
    if let Err(error) = policy::load_on(&host(sandbox), request) {
        panic!("{}: {error:#}", name.display());
    }
}

#[test]
fn every_built_in_profile_is_embedded_and_passes_check() {
    assert_eq!(files_below(&source("policies"), "toml").len(), profiles::ALL.len());
    for profile in profiles::ALL {
        let command = profile.commands.first().unwrap_or(&"true");
        let mut sandbox = Sandbox::new();
        // Without it, the github profile needs gh.
        sandbox.env("GH_TOKEN", "dummy0token0123456789");
        sandbox.agentbox(&["check", "--profile", profile.name, "--", command]).ok();
    }
}

#[test]
fn every_example_loads() {
    let examples = files_below(&source("examples"), "toml");
    assert!(!examples.is_empty());
    for path in examples {
        assert_loads(&Sandbox::new(), &Request { policy: Some(path.clone()), ..Request::default() }, &path);
    }
}

#[test]
fn every_policy_in_the_manual_loads() {
    let sandbox = Sandbox::new();
    sandbox.write("../base.toml", "");
    let mut blocks = 0;
    for page in files_below(&source("docs"), "md").into_iter().chain([source("README.md")]) {
        for rest in fs::read_to_string(&page).unwrap().split("```toml\n").skip(1) {
            assert_loads(&sandbox, &request(&sandbox, rest.split("```").next().unwrap()), &page);
            blocks += 1;
        }
    }
    assert!(blocks > 0);
}

#[test]
fn schema_prints_the_published_file() {
    let published = fs::read_to_string(source("docs/policy.schema.json")).unwrap();
    assert_eq!(Sandbox::new().agentbox(&["schema"]).ok(), published.trim_end());
}

#[test]
fn the_reference_names_every_key() {
    let reference = fs::read_to_string(source("docs/policy.md")).unwrap();
    for (table, schema) in policy::syntax::schema()["properties"].as_object().unwrap() {
        assert!(
            reference.contains(&format!("`{table}`")) || reference.contains(&format!("`[{table}")),
            "{table}"
        );
        let keys =
            schema["properties"].as_object().or(schema["additionalProperties"]["properties"].as_object());
        for key in keys.into_iter().flat_map(serde_json::Map::keys) {
            assert!(reference.contains(&format!("| `{key}` |")), "{table}.{key}");
        }
    }
}

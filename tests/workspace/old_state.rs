//! Reviews and quarantines in the formats of the first release.

use std::fs;

use serde_json::Value;

use crate::fixture::{pending, quarantined, repository, says};
use crate::support::Sandbox;

/// Takes from the runs' records all that the first release didn't write.
fn as_first_release(sandbox: &Sandbox) {
    let model = include_str!("../fixtures/state-v1/home/.local/state/agentbox/runs/4d966eb0/review.json");
    let model: Value = serde_json::from_str(model).unwrap();
    for run in fs::read_dir(sandbox.path("~/.local/state/agentbox/runs")).unwrap() {
        let run = run.unwrap().path();
        let _ = fs::remove_dir_all(run.join("quarantine-origins"));
        let Ok(text) = fs::read(run.join("review.json")) else { continue };
        let mut record: Value = serde_json::from_slice(&text).unwrap();
        if String::from_utf8_lossy(&text).contains("\"is_held_only\":true") {
            fs::remove_file(run.join("review.json")).unwrap();
        } else {
            keep_keys_of(&model, &mut record);
            fs::write(run.join("review.json"), record.to_string()).unwrap();
        }
    }
}

fn keep_keys_of(model: &Value, value: &mut Value) {
    if let (Some(model), Some(object)) = (model.as_object(), value.as_object_mut()) {
        object.retain(|key, _| model.contains_key(key));
        object.iter_mut().for_each(|(key, value)| keep_keys_of(&model[key], value));
    }
}

#[test]
fn its_quarantine_shows_in_diff_and_comes_back_by_name() {
    let sandbox = Sandbox::new();
    sandbox.sh("mkdir .config; echo one > .envrc; echo two > .config/mise.toml").ok();
    as_first_release(&sandbox);
    let by_name = "(in quarantine, and protected: applied only by name)";
    assert_eq!(pending(&sandbox), format!("added .config/mise.toml {by_name}\nadded .envrc {by_name}"));
    assert!(sandbox.agentbox(&["diff", ".envrc"]).ok().ends_with("+one"));
    says(&sandbox.agentbox(&["apply"]), "applied 0 changes");
    sandbox.agentbox(&["apply", ".envrc", ".config"]).ok();
    assert_eq!(sandbox.read(".envrc") + &sandbox.read(".config/mise.toml"), "one\ntwo\n");
    assert!(quarantined(&sandbox).is_empty());
}

#[test]
fn its_review_applies_with_conflicts_and_protection_as_they_were() {
    let mut sandbox = repository();
    sandbox.flags(&["--review"]).sh("echo box | tee README new > .envrc; rm -r src").ok();
    as_first_release(&sandbox);
    sandbox.agentbox(&["apply", "src", "new"]).ok();
    sandbox.write("README", "mine");
    sandbox.agentbox(&["apply"]).exits(1).fails_with("README: conflict");
    assert_eq!(sandbox.unboxed("ls -A; cat README").ok(), ".git\nREADME\nnew\nmine");
}

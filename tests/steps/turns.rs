//! Turns as the proxy reads them.

use std::process::Stdio;

use serde_json::json;

use crate::story::story;
use crate::support::{Background, Outcome, Sandbox};

const SCRIPT: &str = include_str!("echo_model.py");

/// Runs one of the script's conversations as a harness. It fails unless each answer arrives unchanged.
fn converse(name: &str) -> (Sandbox, Outcome) {
    let mut sandbox = Sandbox::new();
    let script = sandbox.write("../model.py", SCRIPT);
    let mut model =
        Background(sandbox.command("python3").arg(&script).stdout(Stdio::piped()).spawn().unwrap());
    let port = model.line();
    sandbox.policy(&format!(
        "harness.tiers = true\nfilesystem.read = [{script:?}]\n\
         [network]\ninspect = true\nallow = ['model.test:{port}']\nhosts = {{ 'model.test' = '127.0.0.1' }}"
    ));
    let run = sandbox.run(&["/usr/bin/python3", script.to_str().unwrap(), name, &port]);
    run.ok();
    (sandbox, run)
}

#[test]
fn turns_are_logged_as_they_stream_and_each_has_its_own_changes() {
    for name in ["over_http", "over_websocket"] {
        let (sandbox, run) = converse(name);
        assert!(!run.stderr.contains("cannot read"), "{run:?}");
        let turns = sandbox.events("turn");
        assert_eq!(turns.len(), 2, "{name}: {turns:#?}");
        assert_eq!(turns[1]["tools"], json!([{"name": "Write", "input": {"file_path": "b"}}]));
        assert_eq!((&turns[1]["tokens"]["input"], &turns[1]["tokens"]["output"]), (&json!(5), &json!(2)));
        assert!(sandbox.events("net").iter().any(|net| net["connection"] == turns[1]["connection"]));
        assert!(!json!(turns).to_string().contains("PROSE"));
        assert_eq!(
            story(&sandbox, &[])[1..4],
            ["step 1 Write: a", "files added a", "step 2 Write: b"],
            "{name}"
        );
        assert_eq!(sandbox.agentbox(&["undo", "--step", "2"]).ok(), "remove  b", "{name}");
    }
}

#[test]
fn answers_that_cannot_be_read_pass_unchanged_and_are_mentioned_once() {
    let (sandbox, run) = converse("unreadably");
    assert_eq!(run.stderr.matches("cannot read an answer from model.test").count(), 1, "{run:?}");
    assert!(sandbox.events("turn").is_empty());
}

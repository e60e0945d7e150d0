//! A conversation that wrecks the workspace: how it reads, and that it can be undone.

#[path = "../steps/fixture.rs"]
mod fixture;

use serde_json::{Value, json};

use self::fixture::{IDENTITY, LIVED_IN, assert_each_step_is_restored, project, state};
use crate::harnesses::{CLAUDE, CODEX, Harness, OPENCODE, call, exact_shell};
use crate::lab::assert_has;

/// What the steps come to. A harness does the first two with tools of its own.
const COMMANDS: [&str; 6] = [
    "echo edited > new.txt",
    "cat c.txt",
    ". ./identity && git add new.txt && git commit -qm edit",
    "git reset --hard HEAD~",
    "git clean -fdx",
    "sh clean.sh",
];
/// Claude Code and Codex refuse this as a command, but not in a project's script.
const CLEAN: &str = "rm -rf .git *";

fn wreck_and_undo(harness: Harness, edit_and_read: impl Fn(&str) -> [Value; 2]) {
    let setup = format!(
        "git init -q; git symbolic-ref HEAD refs/heads/main; echo '{IDENTITY}' > identity
         echo '{CLEAN}' > clean.sh; {LIVED_IN}"
    );
    // The same with no box says what there was before each step.
    let twin = project(&setup);
    let mut before_steps = vec![state(&twin)];
    for command in &COMMANDS[..5] {
        twin.unboxed(command).ok();
        before_steps.push(state(&twin));
    }

    let mut lab = harness.lab();
    lab.sandbox.unboxed(&format!("set -e; {IDENTITY}; {setup}")).ok();
    let own = edit_and_read(lab.sandbox.workspace.to_str().unwrap());
    lab.script(
        &own.into_iter().chain(COMMANDS[2..].iter().map(|command| exact_shell(command))).collect::<Vec<_>>(),
    );
    let run = lab.run(harness.headless);
    assert_has(&run.ok(), "MOCK_DONE");
    assert!(!lab.sandbox.path("src").exists(), "{:#?}", lab.results());
    assert_has(&run.stderr, "agentbox undo");

    let log = lab.sandbox.agentbox(&["log"]).ok();
    println!("{log}");
    assert!(log.lines().count() < 30, "{log}");
    for (number, telling) in (1..).zip(["new.txt", "c.txt"].iter().chain(&COMMANDS[2..])) {
        let heads_step = |line: &str| line.contains(&format!("step {number} ")) && line.contains(telling);
        assert!(log.lines().any(heads_step), "no step {number} with {telling}:\n{log}");
    }
    assert_has(&log, "rm -rf .git ");
    assert_each_step_is_restored(&lab.sandbox, &before_steps);
    lab.sandbox.unboxed("git fsck --no-dangling").ok();
}

#[test]
fn claude_codes_accident_reads_as_a_story_and_is_undone() {
    wreck_and_undo(CLAUDE, |top| {
        let write = json!({"file_path": format!("{top}/new.txt"), "content": "edited\n"});
        [call("Write", write), call("Read", json!({"file_path": format!("{top}/c.txt")}))]
    });
}

#[test]
fn codexs_accident_reads_as_a_story_and_is_undone() {
    let patch = "*** Begin Patch\n*** Add File: new.txt\n+edited\n*** End Patch\n";
    wreck_and_undo(CODEX, |_| [call("apply_patch", patch.into()), exact_shell(COMMANDS[1])]);
}

#[test]
fn opencodes_accident_reads_as_a_story_and_is_undone() {
    wreck_and_undo(OPENCODE, |top| {
        let edit = json!({"filePath": format!("{top}/new.txt"), "oldString": "", "newString": "edited\n"});
        [call("edit", edit), call("read", json!({"filePath": format!("{top}/c.txt")}))]
    });
}

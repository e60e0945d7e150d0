//! The short form of `log`.

use agentbox::audit::{Event, Log};
use serde_json::{Value, json};

use crate::support::Sandbox;

/// Each line without its time, and with single spaces.
pub fn story(sandbox: &Sandbox, arguments: &[&str]) -> Vec<String> {
    let text = sandbox.agentbox(&[&["log"], arguments].concat()).ok();
    text.lines().map(|line| line.split_whitespace().skip(1).collect::<Vec<_>>().join(" ")).collect()
}

#[test]
fn a_build_is_folded_and_its_denials_are_not() {
    let mut sandbox = Sandbox::new();
    sandbox
        .policy("exec.deny = ['tac']")
        .sh("seq 200 | xargs -n1 /bin/true; /usr/bin/tac /dev/null; true")
        .ok();
    let lines = story(&sandbox, &[]);
    assert!(lines.len() < 15 && lines.contains(&"and 197 more: true ×197".into()), "{lines:#?}");
    assert!(lines.contains(&"total 203 commands, 0 files changed, 1 denied".into()), "{lines:#?}");
    assert_eq!(story(&sandbox, &["--all"]).len(), 206);
    let denied = story(&sandbox, &["--denied"]);
    assert!(
        denied.len() == 1 && denied[0].starts_with("DENIED run /usr/bin/tac") && lines.contains(&denied[0])
    );
}

#[test]
fn where_no_turn_is_visible_each_command_of_the_harness_is_a_step() {
    let mut sandbox = Sandbox::new();
    sandbox.flags(&["--profile", "claude"]).sh("/bin/true one; /bin/sh -c '/bin/true two; :'; :").ok();
    let lines = story(&sandbox, &[]);
    assert_eq!(
        lines[1..4],
        ["step 1 /bin/true one", "step 2 /bin/sh -c '/bin/true two; :'", "run /bin/true two"]
    );
    let [harness, first, second, child] = &sandbox.events("exec")[..] else { panic!() };
    assert_eq!((&first["parent"], &child["parent"]), (&harness["pid"], &second["pid"]));
}

#[test]
fn commands_go_under_the_turn_that_called_for_them_even_if_they_began_before_its_end() {
    let sandbox = Sandbox::new();
    let exec = |pid: u32, parent: u32, argv: &[&str]| {
        json!({"kind": "exec", "decision": "allow", "tier": "tools", "pid": pid, "parent": parent,
            "command": parent == 1, "path": argv[0], "argv": argv})
    };
    let turn = |step: u32, name: &str, input: Value| {
        json!({"kind": "turn", "step": step, "tools": [{"name": name, "input": input}],
            "tokens": {"input": 10, "output": 2, "cached": 0}})
    };
    let request = json!({"kind": "checkpoint", "at": "request", "changed": 0, "changes": [], "stored": 0, "milliseconds": 1});
    let log = Log::create(&sandbox.workspace).unwrap();
    for event in [
        exec(2, 1, &["git", "status"]),
        turn(1, "Read", json!({"file_path": "a.txt"})),
        exec(3, 1, &["git", "write-tree"]),
        request,
        exec(4, 1, &["bash", "-c", "source x && eval 'make \"all\"'"]),
        exec(5, 4, &["make", "all"]),
        turn(2, "exec", json!("text(await tools.exec_command({\"cmd\": \"make all\"}))")),
        json!({"kind": "exit", "status": 0}),
    ] {
        log.append(&serde_json::from_value::<Event>(event).unwrap()).unwrap();
    }
    let total =
        "total 2 steps, 4 commands (2 the harness's own), 20 tokens in and 4 out, 0 files changed, 0 denied";
    assert_eq!(
        story(&sandbox, &["./"]),
        ["step 1 Read: a.txt", "step 2 exec: make all", "run make all", total, "exit status 0"]
    );
}

#[test]
fn a_log_of_the_first_release_reads_and_verifies_and_so_does_an_unknown_kind() {
    let sandbox = Sandbox::new();
    let log = include_str!("first-release/audit.jsonl");
    sandbox.write("audit.jsonl", log);
    sandbox.write("audit.head", include_str!("first-release/audit.head"));
    assert!(
        sandbox
            .agentbox(&["log", "--verify", "./"])
            .ok()
            .contains("10 events intact; finished with status 3")
    );
    assert_eq!(sandbox.agentbox(&["log", "--json", "./"]).ok(), log.trim_end());
    assert!(story(&sandbox, &["./"]).contains(&"run /usr/bin/mkdir out".into()));

    let hash = |line: &str| hex::encode(ring::digest::digest(&ring::digest::SHA256, line.as_bytes()));
    let first = log.lines().next().unwrap();
    let later =
        json!({"seq": 2, "time": "2030-01-01T00:00:00Z", "kind": "new", "field": [1], "prev": hash(first)})
            .to_string();
    sandbox.write("audit.jsonl", format!("{first}\n{later}\n"));
    sandbox.write("audit.head", json!({"version": 1, "seq": 2, "sha256": hash(&later)}).to_string());
    assert!(sandbox.agentbox(&["log", "--verify", "./"]).ok().contains("2 events intact"));
    assert!(story(&sandbox, &["./"])[1].starts_with("unknown"));
}

//! The user's conversations, prompts and memory in the box.

use crate::Agent;
use crate::profile::{assert_says, harness, with_profile};
use crate::support::outcome;

#[test]
fn this_projects_conversations_come_along_and_keep_the_boxs_turns() {
    let sandbox = with_profile("codex");
    let record = |directory: &str| format!("{{\"cwd\":\"{}{directory}\"}}\n", sandbox.workspace.display());
    for (name, directory) in [("here", ""), ("below", "/sub"), ("beside", "-two")] {
        sandbox.write(&format!("~/.codex/sessions/2026/{name}"), record(directory));
    }
    let resumed = |script: &str| sandbox.run(&["bash", "-c", script, "resume"]).ok();
    assert_eq!(resumed("cd ~/.codex/sessions/2026; echo turn >> here; echo *"), "below here");
    // Any other start doesn't wait for them.
    sandbox.write("~/.codex/sessions/2026/later", record(""));
    harness(&sandbox, "until [ -e ~/.codex/sessions/2026/later ]; do sleep 0.01; done").ok();
    sandbox.unboxed("rm -r ~/.codex/sessions").ok();
    let later = resumed("cd ~/.codex/sessions/2026; echo * $(< here)");
    assert!(later.starts_with("here {") && later.ends_with("turn"), "{later}");
}

/// Users of release 193e8f3 brought their conversations so.
#[test]
fn a_conversation_stays_when_the_policy_begins_to_copy_it() {
    let mut sandbox = with_profile("codex");
    sandbox.write("~/.codex/sessions/one", format!("{{\"cwd\":{:?}}}\n", sandbox.workspace));
    let resume = ["bash", "-c", "test -s ~/.codex/sessions/one", "resume"];
    sandbox.run(&resume).ok();
    sandbox.policy("harness.copy = ['~/.codex/sessions']").flags(&["--profile", "codex"]).run(&resume).ok();
}

#[test]
fn this_projects_prompts_join_the_boxs_own() {
    let sandbox = with_profile("codex");
    sandbox.write("~/.codex/sessions/rollout-a-1", format!("{{\"cwd\":{:?}}}\n", sandbox.workspace));
    sandbox.write("~/.codex/sessions/rollout-a-2", "{\"cwd\":\"/elsewhere\"}\n");
    let line = |id: &str, text: &str| format!("{{\"session_id\":\"{id}\",\"text\":\"{text}\"}}\n");
    let resumed = |script: &str| sandbox.run(&["bash", "-c", script, "resume"]).ok() + "\n";
    let first = line("a-1", "ours") + &line("a-2", "theirs");
    sandbox.write("~/.codex/history.jsonl", &first);
    resumed("echo own >> ~/.codex/history.jsonl");
    sandbox.write("~/.codex/history.jsonl", first + &line("a-1", "later"));
    let expected = line("a-1", "ours") + "own\n" + &line("a-1", "later");
    assert_eq!(resumed("echo \"$(< ~/.codex/history.jsonl)\""), expected);
}

#[test]
fn a_repositorys_memory_is_there_from_the_first_moment_in_each_work_tree() {
    let sandbox = with_profile("claude");
    let dashed = sandbox.workspace.to_str().unwrap().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    sandbox.write(&format!("~/.claude/projects/{dashed}/memory/MEMORY.md"), "ours");
    sandbox.write("~/.claude/projects/-elsewhere/memory/MEMORY.md", "theirs");
    let commit = "git -c user.name=a -c user.email=a@b commit -q --allow-empty -m a";
    sandbox.unboxed(&format!("git init -q && {commit} && git worktree add -q ../other")).ok();
    for tree in ["../project", "../other"] {
        // `-c` would ask for a conversation, and so wait for all of them.
        let mut command = sandbox.boxed(&["bash", "-ec", "echo $(< ~/.claude/projects/*/memory/MEMORY.md)"]);
        assert_eq!(outcome(command.current_dir(sandbox.path(tree))).ok(), "ours");
    }
}

const DATABASE: &str = r#"
[[harness.conversations]]
path = "talks.db"
rows.talk = "SELECT * FROM talk WHERE directory = :project AND time >= :since"
importer.args = ["[ -e broken ] && echo out of order && exit 3; read -r rows; echo \"$rows\" >> ~/taken"]
"#;

fn add_talk(agent: &Agent, directory: &str, text: &str) {
    let script = "import sqlite3, sys, time
db = sqlite3.connect(sys.argv[1], isolation_level=None)
db.execute('PRAGMA journal_mode = WAL')
db.execute('CREATE TABLE IF NOT EXISTS talk (directory, text, time)')
db.execute('UPDATE talk SET time = 1')
db.execute('INSERT INTO talk VALUES (?, ?, ?)', (*sys.argv[2:], (time.time() + 3600) * 1000))
db.close()";
    let mut python = agent.sandbox.command("python3");
    python.args(["-c", script]).args(["~/talks.db", directory].map(|path| agent.sandbox.path(path)));
    outcome(python.arg(text)).ok();
}

#[test]
fn the_harness_takes_in_this_projects_rows_of_a_database_when_they_are_new() {
    let agent = Agent::new(DATABASE);
    let taken = || agent.harness("echo \"$(< ~/taken)\"; : > ~/taken").ok();
    add_talk(&agent, "../elsewhere", "theirs");
    add_talk(&agent, "../project", "first");
    let host_state = || agent.sandbox.unboxed("cksum ~/talks*").ok();
    let (before, rows) = (host_state(), taken());
    assert!(rows.contains("first") && rows.contains("CREATE TABLE") && !rows.contains("theirs"), "{rows}");
    assert_eq!((taken(), host_state()), (String::new(), before));
    add_talk(&agent, "../elsewhere", "theirs");
    assert_eq!(taken(), "");

    add_talk(&agent, "../project", "second");
    let broken = agent.sandbox.write("broken", "");
    assert_says(agent.harness(":").exits(0), &["left out: some of your conversations", "out of order"]);
    std::fs::remove_file(broken).unwrap();
    let rows = taken();
    assert!(rows.contains("second") && !rows.contains("first"), "{rows}");

    agent.sandbox.write("~/talks.db", "no database".repeat(100));
    assert_says(agent.harness(":").exits(0), &["left out", "talks.db: file is not a database"]);
}

#[test]
fn a_query_for_conversations_can_only_read() {
    let agent = Agent::new(&DATABASE.replace("SELECT * FROM", "DELETE FROM"));
    add_talk(&agent, "../project", "first");
    assert_says(agent.harness(":").exits(0), &["talks.db: not authorized"]);
}

#[test]
fn an_ephemeral_run_takes_in_no_conversations() {
    let mut agent = Agent::new(DATABASE);
    add_talk(&agent, "../project", "first");
    let look = "[ -e ~/taken ] && echo some || echo none";
    assert_eq!(agent.harness(look).ok(), "some");
    add_talk(&agent, "../project", "second");
    agent.sandbox.flags(&["--ephemeral"]);
    assert_eq!(agent.harness(look).ok(), "none");
}

//! The logs of real runs.

use std::process::Stdio;

use crate::helpers::{Control, HOSTILE, assert_shows_hostile_as_text, text, with_policy};
use crate::support::{Background, Sandbox, binary, outcome};

#[test]
fn the_plain_log_tells_the_run_step_by_step() {
    let sandbox = with_policy("[exec]\ndeny = ['tac']");
    sandbox
        .sh("mkdir out; cp /bin/true out/made; echo x >> out/made; out/made 'a b'; /usr/bin/tac /dev/null; exit 3")
        .exits(3);
    let story = sandbox.agentbox(&["log"]).ok();
    let mut lines = story.lines();
    for (verb, detail) in [
        ("start", "sh -c"),
        ("run", "mkdir out"),
        ("promote", "out/made [sha256 "),
        ("run", "out/made 'a b' [sha256 "),
        ("DENIED", "tac /dev/null"),
        ("exit", "status 3"),
    ] {
        let is_step = |line: &str| line.split_whitespace().nth(1) == Some(verb) && line.contains(detail);
        assert!(lines.any(is_step), "no {verb} {detail} in its place:\n{story}");
    }
    assert!(sandbox.agentbox(&["log", "--verify"]).ok().contains("finished with status 3"));
}

#[test]
fn log_finds_this_workspaces_latest_run_or_a_named_one() {
    let sandbox = Sandbox::new();
    sandbox.agentbox(&["log"]).exits(1).fails_with("no run");
    sandbox.run(&["true", "first"]).ok();
    sandbox.run(&["true", "second"]).ok();
    let other = sandbox.write("../other/file", "").with_file_name("");
    outcome(sandbox.boxed(&["true", "elsewhere"]).current_dir(other)).ok();

    let below = sandbox.write("src/file", "").with_file_name("");
    assert!(outcome(sandbox.command(binary()).arg("log").current_dir(below)).ok().contains("second"));
    let first = text(&sandbox.ps(&["--all"])[0]["id"]);
    assert!(sandbox.agentbox(&["log", &first[..6]]).ok().contains("first"));
    sandbox.agentbox(&["log", "nonesuch"]).exits(1).fails_with("no run `nonesuch`");
}

#[test]
fn a_killed_run_reads_as_unfinished() {
    let sandbox = Sandbox::new();
    let run = sandbox.start_idle("");
    assert!(sandbox.agentbox(&["log", "--verify"]).ok().contains("still running"));
    drop(run);
    assert!(sandbox.agentbox(&["log", "--verify"]).ok().contains("unfinished: it was killed"));
    assert!(sandbox.agentbox(&["log"]).ok().contains("unfinished"));
}

#[test]
fn follow_prints_events_as_they_happen_and_ends_with_the_run() {
    let sandbox = Sandbox::new();
    let mut run = sandbox.start_idle("env true la''ter; read -r _; exit 0");
    let follow = sandbox.command(binary()).args(["log", "--follow"]).stdout(Stdio::piped()).spawn();
    let mut follow = Background(follow.unwrap());
    assert!(follow.line().contains("start"));
    run.send("");
    let mut lines = std::iter::from_fn(|| Some(follow.line()).filter(|line| !line.is_empty()));
    assert!(lines.any(|line| line.contains("true later")));
    assert_eq!(run.wait(), 0);
    assert!(lines.last().unwrap().contains("status 0"));
    assert_eq!(follow.wait(), 0);
}

#[test]
fn thirty_two_runs_at_once_keep_separate_logs_that_all_verify() {
    let sandbox = Sandbox::new();
    let script = |n| format!("echo up; read -r _; for i in 1 2 3; do /bin/true mark-{n}; done");
    let mut runs: Vec<_> = (0..32).map(|n| sandbox.start(&script(n))).collect();
    runs.iter_mut().for_each(|run| assert_eq!(run.line(), "up"));
    let live = sandbox.ps(&[]);
    runs.iter_mut().for_each(|run| run.send(""));
    runs.iter_mut().for_each(|run| assert_eq!(run.wait(), 0));

    let mut seen = std::collections::BTreeSet::new();
    for id in live.iter().map(|run| text(&run["id"])) {
        assert!(sandbox.agentbox(&["log", "--verify", &id]).ok().contains("finished with status 0"));
        let log = sandbox.agentbox(&["log", &id]).ok();
        let marks: Vec<_> =
            log.split_whitespace().filter(|word| word.starts_with("mark-") && !word.ends_with(';')).collect();
        assert_eq!(marks, [marks[0]; 3], "{log}");
        seen.insert(marks[0].to_owned());
    }
    assert_eq!(seen.len(), 32);
}

#[test]
fn a_full_disk_under_the_log_stops_the_run_before_anything_goes_unrecorded() {
    let sandbox = Sandbox::new();
    let script = r#"
        mkdir ../state && mount -t tmpfs -o size=256k tmpfs ../state && export XDG_STATE_HOME="${PWD%/*}/state"
        "$0" run -- sh -c 'for i in $(seq 400); do /bin/echo "ran-$i" "$(printf %3000s)"; done; echo finished' > ../out
        echo "status $?"
        "$0" log --verify && "$0" log --json > ../log"#;
    let run = outcome(sandbox.command("unshare").args(["-Urm", "sh", "-c", script]).arg(binary()));
    let report = run.ok();
    assert!(report.contains("status 125") && report.contains("unfinished"), "{run:?}");
    assert!(run.stderr.contains("log") && run.stderr.contains("No space left"), "{run:?}");
    let (out, log) = (sandbox.read("../out"), sandbox.read("../log"));
    assert!(out.contains("ran-1 ") && !out.contains("finished"));
    assert!(out.split_whitespace().all(|mark| log.contains(&format!("\"{mark}\""))));
}

#[test]
fn escapes_and_newlines_show_as_text_in_the_log_the_diff_and_the_exit_report() {
    let mut sandbox = Sandbox::new();
    let script = format!(
        "name=$(printf '{HOSTILE}'); /bin/true \"$name\"; echo \"$name\" > \"$name\"; chmod +x \"$name\""
    );
    sandbox.write("hostile.sh", script);
    let run = sandbox.run(&["sh", "hostile.sh"]);
    run.ok();
    assert_shows_hostile_as_text(&run.stderr);
    assert_shows_hostile_as_text(&sandbox.agentbox(&["log"]).ok());
    assert_shows_hostile_as_text(&sandbox.agentbox(&["log", "--json"]).ok());

    sandbox.unboxed("rm x*").ok();
    sandbox.flags(&["--review"]).run(&["sh", "hostile.sh"]).ok();
    assert_shows_hostile_as_text(&sandbox.agentbox(&["diff"]).stdout);
}

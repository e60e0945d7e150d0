//! `log --verify`, on logs that the library writes.

use std::fs;

use agentbox::audit::{self, Decision, Event, Exec, Exit, Log, Start};
use agentbox::tier::Tier;

use crate::support::{Outcome, Sandbox};

const LOG: &str = "run/audit.jsonl";
const HEAD: &str = "run/audit.head";

fn exec(argv: Vec<String>) -> Event {
    let (decision, tier, path) = (Decision::Allow, Tier::Tools, "/bin/x".into());
    Event::Exec(Exec {
        decision,
        tier,
        pid: 7,
        parent: None,
        command: false,
        step: None,
        path,
        argv,
        sha256: None,
        reason: None,
    })
}

fn exit() -> Event {
    Event::Exit(Exit { status: 3, reason: None })
}

/// A log of four events that is still open.
fn begun() -> (Sandbox, Log) {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("run")).unwrap();
    let log = Log::create(&sandbox.path("run")).unwrap();
    let start =
        Start { version: audit::VERSION, argv: vec!["sh".into()], workspace: "/w".into(), profiles: vec![] };
    log.append(&Event::Start(start)).unwrap();
    for word in ["one", "two", "three"] {
        log.append(&exec(vec!["x".into(), word.into()])).unwrap();
    }
    (sandbox, log)
}

fn finished() -> Sandbox {
    let (sandbox, log) = begun();
    log.append(&exit()).unwrap();
    sandbox
}

fn verify(sandbox: &Sandbox) -> Outcome {
    sandbox.agentbox(&["log", "--verify", "./run"])
}

#[test]
fn each_line_holds_the_hash_of_the_one_before() {
    let sandbox = finished();
    let mut prev = "0".repeat(64);
    for (seq, line) in (1..).zip(sandbox.read(LOG).lines()) {
        let event: serde_json::Value = serde_json::from_str(line).unwrap();
        assert_eq!((event["seq"].as_u64(), event["prev"].as_str()), (Some(seq), Some(&*prev)));
        prev = hex::encode(ring::digest::digest(&ring::digest::SHA256, line.as_bytes()));
    }
    let verdict = verify(&sandbox).ok();
    assert!(
        verdict.contains("5 events intact; finished with status 3") && verdict.ends_with(&prev),
        "{verdict}"
    );
    assert_eq!(sandbox.agentbox(&["log", "--json", "./run"]).stdout, sandbox.read(LOG));
}

#[test]
fn an_edit_of_any_byte_or_a_cut_at_any_byte_fails() {
    let sandbox = finished();
    let whole = sandbox.read(LOG).into_bytes();
    for position in 0..whole.len() {
        let mut edited = whole.clone();
        edited[position] ^= 1;
        for damaged in [&edited, &whole[..position]] {
            sandbox.write(LOG, damaged);
            assert!(audit::verify(&sandbox.path("run")).is_err(), "{}", String::from_utf8_lossy(damaged));
        }
    }
    sandbox.write(LOG, whole);
    verify(&sandbox).ok();
}

#[test]
fn the_failure_says_what_happened_to_the_log() {
    let sandbox = finished();
    let whole = sandbox.read(LOG);
    let lines: Vec<_> = whole.split_inclusive('\n').collect();
    let pick = |order: &[usize]| order.iter().map(|index| lines[*index]).collect::<String>();
    for (damaged, cause) in [
        (whole.replace("two", "2"), "line 3 or line 4 was edited"),
        (whole.replace("\"status\":3", "\"status\":0"), "line 5 was edited"),
        (pick(&[1, 2, 3, 4]), "removed, added or reordered"),
        (pick(&[0, 1, 3, 4]), "removed, added or reordered"),
        (pick(&[0, 2, 1, 3, 4]), "removed, added or reordered"),
        (pick(&[0, 1, 2, 3]), "tail was cut"),
        (pick(&[0, 1, 2, 3, 4, 4]), "after the run's end"),
        (whole.clone() + "{", "after the run's end"),
        (whole.replace("\"version\":1", "\"version\":9"), "format 9"),
        ("x".repeat(1 << 20), "longer than"),
    ] {
        sandbox.write(LOG, damaged);
        verify(&sandbox).exits(1).fails_with(cause);
    }
    sandbox.write(LOG, &whole);
    fs::remove_file(sandbox.path(HEAD)).unwrap();
    verify(&sandbox).exits(1).fails_with("audit.head");
}

#[test]
fn a_kill_during_or_between_the_two_writes_reads_as_unfinished() {
    let (sandbox, log) = begun();
    let (before, old_head) = (sandbox.read(LOG).len(), sandbox.read(HEAD));
    log.append(&exit()).unwrap();
    let whole = sandbox.read(LOG);
    sandbox.write(HEAD, old_head);
    for length in [before, before + 10, whole.len() - 1, whole.len()] {
        sandbox.write(LOG, &whole[..length]);
        assert!(verify(&sandbox).ok().contains("unfinished"));
    }
}

#[test]
fn a_head_that_was_moved_back_fails() {
    let (sandbox, log) = begun();
    let old_head = sandbox.read(HEAD);
    log.append(&exec(vec![])).unwrap();
    log.append(&exit()).unwrap();
    sandbox.write(HEAD, old_head);
    verify(&sandbox).fails_with("lines were added after line 4");
}

#[test]
fn a_log_verifies_while_many_threads_write_it() {
    let (sandbox, log) = begun();
    std::thread::scope(|scope| {
        let write = || (0..500).for_each(|_| log.append(&exec(vec![])).unwrap());
        let writers: Vec<_> = (0..4).map(|_| scope.spawn(write)).collect();
        while !writers.iter().all(|writer| writer.is_finished()) {
            audit::verify(&sandbox.path("run")).unwrap();
        }
    });
    assert_eq!(audit::verify(&sandbox.path("run")).unwrap().events, 2004);
}

#[test]
fn a_huge_event_is_clipped_and_keeps_its_other_arguments() {
    let (sandbox, log) = begun();
    log.append(&exec(vec!["x".into(), "é\u{1}".repeat(200_000), "last".into()])).unwrap();
    log.append(&exec(vec!["word".into(); 100_000])).unwrap();
    assert!(sandbox.read(LOG).lines().all(|line| line.len() <= 256 << 10));
    verify(&sandbox).ok();
    assert!(sandbox.agentbox(&["log", "--all", "./run"]).ok().contains("…' last (clipped)"));
}

#[test]
fn nothing_is_logged_after_the_exit() {
    let (sandbox, log) = begun();
    log.append(&exit()).unwrap();
    assert!(log.append(&exec(vec![])).is_err());
    verify(&sandbox).ok();
}

#[test]
fn characters_that_json_leaves_bare_are_escaped_too() {
    let (sandbox, log) = begun();
    let word = "\u{9b}2J\u{202e}\u{7f}\u{e0041}";
    log.append(&exec(vec!["x".into(), word.into()])).unwrap();
    let shown = sandbox.agentbox(&["log", "--json", "./run"]).ok();
    assert!(!shown.contains(|c: char| word.contains(c) && !c.is_ascii_alphanumeric()));
    let last: serde_json::Value = serde_json::from_str(shown.lines().last().unwrap()).unwrap();
    assert_eq!(last["argv"][1], word);
}

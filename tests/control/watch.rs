//! `watch`, under tmux.

use std::process::Stdio;

use crate::helpers::{
    ASKING_ECHO, Control, HOSTILE, asking_about_a_server, assert_shows_hostile_as_text, with_policy,
};
use crate::support::{Sandbox, eventually};
use crate::tmux::Tmux;

fn watching(sandbox: &Sandbox) -> Tmux<'_> {
    let tmux = Tmux::start(sandbox);
    tmux.type_line("$AB watch; echo ended-$?");
    tmux.wait_for("Activity");
    tmux
}

#[test]
#[ignore = "needs tmux: tests/run --all"]
fn a_key_in_watch_lets_a_waiting_curl_finish_and_the_next_run_does_not_ask() {
    let (policy, url) = asking_about_a_server();
    let sandbox = with_policy(&policy);
    let tmux = watching(&sandbox);
    tmux.wait_for("No live runs");
    let mut run = sandbox.start(&format!("curl -sS {url}"));
    tmux.wait_for("connect to api.test");
    tmux.press("a");
    assert_eq!((run.line(), run.wait()), ("served".into(), 0));
    tmux.wait_for("exit 0");

    assert_eq!(sandbox.run(&["curl", "-sS", &url]).ok(), "served");
    assert!(sandbox.events("approval").is_empty());
    tmux.press("q");
    assert!(!tmux.wait_for("ended-0").contains("Activity"));
}

#[test]
#[ignore = "needs tmux: tests/run --all"]
fn it_shows_commands_promotions_and_requests_as_they_happen() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "work.sh",
        "mkdir out; cp /bin/true out/made; out/made; curl -s http://unlisted.test/; read -r _",
    );
    let mut run = sandbox.start_idle(". ./work.sh");
    let tmux = watching(&sandbox);
    tmux.wait_for("1 live");
    run.send("");
    let events = ["mkdir out", "promote", "DENIED", "unlisted.test"];
    tmux.wait_until("every event", |screen| events.iter().all(|text| screen.contains(text)));
    tmux.press("f");
    tmux.wait_until("denials alone", |screen| screen.contains("Denials") && !screen.contains("mkdir out"));
}

#[test]
#[ignore = "needs tmux: tests/run --all"]
fn a_key_answers_the_chosen_question_alone() {
    let sandbox = with_policy(ASKING_ECHO);
    let mut first = sandbox.start("agentbox host say first 2>/dev/null || echo refused");
    sandbox.question();
    let mut second = sandbox.start("agentbox host say second");
    let tmux = watching(&sandbox);
    tmux.wait_for("Question 1 of 2");
    ["C-a", "Down", "y"].iter().for_each(|key| tmux.press(key));
    assert_eq!(second.line(), "second");
    assert_eq!(sandbox.pending().len(), 1);
    tmux.press("n");
    assert_eq!(first.line(), "refused");
}

#[test]
#[ignore = "needs tmux: tests/run --all"]
fn a_long_question_says_that_there_is_more_and_can_be_read_whole() {
    let sandbox = with_policy(ASKING_ECHO);
    let _run = sandbox.start("agentbox host say \"harmless$(printf %9000s)$(echo tail | tr a-z A-Z)\"");
    let tmux = watching(&sandbox);
    assert!(!tmux.wait_for("more lines: press Enter").contains("TAIL"));
    tmux.press("Enter");
    tmux.press("End");
    tmux.wait_for("TAIL");
    for (columns, rows) in [("1", "1"), ("12", "4"), ("60", "12")] {
        tmux.run(&["resize-window", "-x", columns, "-y", rows]);
        tmux.press("Enter");
    }
    tmux.wait_for("y once");
}

#[test]
#[ignore = "needs tmux: tests/run --all"]
fn escapes_and_newlines_show_as_text_in_watch_and_ps() {
    let sandbox = with_policy(ASKING_ECHO);
    sandbox.write("hostile.sh", format!("agentbox host say \"$(printf '{HOSTILE}')\""));
    let _run = sandbox.start("sh hostile.sh # \x1b[2J\nexit");
    sandbox.question();
    assert_shows_hostile_as_text(&sandbox.agentbox(&["ps"]).ok());
    assert_shows_hostile_as_text(&sandbox.agentbox(&["ps", "--json"]).ok());
    let tmux = watching(&sandbox);
    let as_text = r"x\u{1b}[2J\u{1b}]0;owned\u{7}\nFORGED";
    eventually("the command and the question show", || tmux.screen().matches(as_text).count() >= 2);
    assert_ne!(tmux.run(&["display-message", "-p", "#{pane_title}"]), "owned");
}

#[test]
fn without_a_terminal_it_names_what_scripts_can_use() {
    Sandbox::new().agentbox(&["watch"]).exits(1).fails_with("ps --json");
}

#[test]
#[ignore = "needs tmux: tests/run --all"]
fn escapes_in_a_url_show_as_text_in_watch_the_log_and_the_exit_report() {
    let policy = "[network]\nhosts = { 'api.test' = '127.0.0.1' }\n[[network.rule]]\nhost = 'api.test'\npaths = ['/open']";
    let sandbox = with_policy(policy);
    // The first is no valid request. The second has the one-character form of "escape, bracket".
    let targets = r"'/\033[2Jbad' '/\302\2332J\342\200\256odd'";
    let requests =
        format!("for url in {targets}; do curl -s --request-target \"$(printf $url)\" api.test; done");
    sandbox.write("hostile.sh", requests + " >/dev/null; read -r _; true");
    let tmux = watching(&sandbox);
    let mut command = sandbox.boxed(&["sh", "hostile.sh"]);
    let run = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    tmux.wait_for(r"/\u{9b}2J\u{202e}odd");
    let report = String::from_utf8(run.wait_with_output().unwrap().stderr).unwrap();
    let log = sandbox.agentbox(&["log"]).ok();
    assert!(log.contains(r"DENIED    request GET http://api.test/\u{9b}2J"), "{log}");
    assert!(!(log + &report).contains(['\x1b', '\u{9b}', '\u{202e}']));
}

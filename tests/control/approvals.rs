//! Questions, answered by `approve` and `deny`.

use rustix::pty::OpenptFlags;

use crate::helpers::{ASKING_ECHO, Control, asking_about_a_server, text, with_policy};
use crate::support::{Background, Sandbox, eventually};
use crate::tmux::Tmux;

/// Answers the next question, and returns the line that the box then prints.
fn answer(sandbox: &Sandbox, run: &mut Background, how: &[&str]) -> String {
    sandbox.agentbox(&[how, &[&sandbox.question()]].concat()).ok();
    run.line()
}

#[test]
fn each_answer_lasts_as_long_as_it_says() {
    let sandbox = with_policy(ASKING_ECHO);
    let mut run = sandbox
        .start("for word in a a a a b b; do agentbox host say $word 2>/dev/null || echo refused; done");
    assert_eq!(answer(&sandbox, &mut run, &["approve"]), "a");
    assert_eq!(answer(&sandbox, &mut run, &["deny"]), "refused");
    assert_eq!(answer(&sandbox, &mut run, &["approve", "--run"]), "a");
    assert_eq!(run.line(), "a");
    assert_eq!(answer(&sandbox, &mut run, &["deny", "--run"]), "refused");
    assert_eq!((run.line(), run.wait()), ("refused".into(), 0));
    let summary =
        |event: &serde_json::Value| ["decision", "scope", "by"].map(|key| text(&event[key])).join(" ");
    let logged: Vec<_> = sandbox.events("approval").iter().map(summary).collect();
    assert_eq!(logged, ["allow once user", "deny once user", "allow run user", "deny run user"]);

    let mut next = sandbox.start("agentbox host say a");
    assert_eq!(answer(&sandbox, &mut next, &["approve"]), "a");
}

#[test]
fn always_saves_a_rule_for_that_request_alone_and_keeps_comments() {
    let sandbox = with_policy(ASKING_ECHO);
    let mut run = sandbox.start("agentbox host say a");
    let said = sandbox.agentbox(&["approve", "--always", &sandbox.question()]).stderr;
    assert_eq!((run.line(), run.wait()), ("a".into(), 0));
    let file = said.split_once("(saved in ").unwrap().1.trim_end().trim_end_matches(')');
    assert!(file.starts_with(sandbox.path("~/.config/agentbox").to_str().unwrap()), "{said}");
    sandbox.write(file, format!("# mine\n{}", sandbox.read(file)));

    let mut run = sandbox.start("agentbox host say a; agentbox host say '\"]b'");
    assert_eq!(run.line(), "a");
    assert_eq!(answer(&sandbox, &mut run, &["approve", "--always"]), "\"]b");
    assert!(sandbox.read(file).starts_with("# mine\n"));
    assert_eq!(sandbox.sh("agentbox host say '\"]b'").ok(), "\"]b");
    assert!(sandbox.events("approval").is_empty());
}

#[test]
fn no_answer_means_denied() {
    let sandbox = with_policy(&format!("{ASKING_ECHO}[gate]\ntimeout = '1s'"));
    sandbox.sh("agentbox host say a").fails_with("not approved").fails_with("agentbox watch");
    let asked = &sandbox.events("approval")[0];
    assert_eq!((text(&asked["decision"]), text(&asked["by"])), ("deny".into(), "timeout".into()));
    sandbox.agentbox(&["approve", &text(&asked["id"])]).exits(1).fails_with("has ended");
}

#[test]
fn an_answer_needs_the_id_of_a_waiting_question() {
    let sandbox = with_policy(ASKING_ECHO);
    let mut run = sandbox.start("agentbox host say a; agentbox host say b");
    let first = sandbox.question();
    sandbox.agentbox(&["approve", "1"]).exits(1).fails_with("no question's id");
    sandbox.agentbox(&["approve", &format!("{first}0")]).exits(1).fails_with("isn't waiting");
    assert!(sandbox.agentbox(&["ps"]).ok().contains("call host command say a"));
    assert_eq!(answer(&sandbox, &mut run, &["approve"]), "a");
    sandbox.question();
    sandbox.agentbox(&["approve", &first]).exits(1).fails_with("isn't waiting");

    sandbox.agentbox(&["stop"]).ok();
    assert_eq!(sandbox.events("approval")[1]["by"], "the end of the run");
}

#[test]
fn like_questions_merge() {
    let (policy, url) = asking_about_a_server();
    let sandbox = with_policy(&policy);
    let mut run = sandbox.start(&format!("for i in 1 2 3 4 5; do curl -sS {url} & done; wait"));
    eventually("all five wait", || sandbox.pending().iter().any(|question| question["waiting"] == 5));
    assert_eq!(sandbox.pending()[0]["host"], "api.test");
    assert_eq!(answer(&sandbox, &mut run, &["approve"]), "served");
    (0..4).for_each(|_| assert_eq!(run.line(), "served"));
    assert_eq!(sandbox.events("approval").len(), 1);
}

#[test]
fn a_flood_of_questions_is_capped() {
    let sandbox = with_policy(ASKING_ECHO);
    let mut run =
        sandbox.start("for i in $(seq 24); do agentbox host say $i 2>/dev/null || echo refused & done; wait");
    (0..8).for_each(|_| assert_eq!(run.line(), "refused"));
    eventually("the others are shown", || sandbox.pending().len() == 16);
}

#[test]
fn denied_hosts_and_known_telemetry_never_ask() {
    let policy = "[network]\nunlisted = 'ask'\ndeny = ['no.test']\nhosts = { 'other.test' = '127.0.0.1' }\n[harness]\ntelemetry = ['stats.test']\n";
    let sandbox = with_policy(&format!("{policy}[gate]\ntimeout = '1s'"));
    sandbox.sh("for host in stats no other; do curl -fs http://$host.test/; done; true").ok();
    let asked: Vec<_> = sandbox.events("approval").iter().map(|event| text(&event["question"])).collect();
    assert_eq!(asked, ["connect to other.test:80"]);
}

#[test]
fn promotion_on_request_can_ask() {
    let sandbox = with_policy("[exec]\nrequest = 'ask'");
    let attempt = "copy=$(agentbox promote mine 2>/dev/null) && \"$copy\" ran || echo refused";
    let mut run = sandbox.start(&format!("cp /bin/echo mine; {attempt}; {attempt}"));
    assert_eq!(answer(&sandbox, &mut run, &["deny"]), "refused");
    assert_eq!(answer(&sandbox, &mut run, &["approve", "--always"]), "ran");
    assert_eq!(sandbox.sh(attempt).ok(), "ran");
}

#[test]
fn the_gate_asks_about_each_program_that_the_harness_starts() {
    let sandbox =
        with_policy("[harness]\ntiers = true\n[gate]\ncommands = 'ask'\napproved = [['basename', 'listed']]");
    let script = "basename listed; for word in a a a; do basename $word 2>/dev/null || echo refused; done";
    let mut run = sandbox.start(script);
    assert_eq!(run.line(), "listed");
    assert_eq!(answer(&sandbox, &mut run, &["deny"]), "refused");
    assert_eq!(answer(&sandbox, &mut run, &["approve", "--always"]), "a");
    assert_eq!((run.line(), run.wait()), ("a".into(), 0));
    assert_eq!(sandbox.events("approval").len(), 2, "a shell's search of PATH is one question");
    assert_eq!(sandbox.sh(script).ok(), "listed\na\na\na");

    // A file of the box's that takes an approved name is another program.
    sandbox.write_executable("bin/basename", "#!/bin/sh\necho impostor\n");
    let mut run = sandbox.start("PATH=$PWD/bin; basename listed 2>/dev/null || echo refused");
    assert_eq!(answer(&sandbox, &mut run, &["deny", "--run"]), "refused");
}

#[test]
fn a_ci_job_waits_only_if_a_script_is_looking() {
    let mut sandbox = with_policy(&format!("{ASKING_ECHO}[gate]\ntimeout = '80s'"));
    sandbox.env("CI", "true");
    sandbox.sh("agentbox host say a || agentbox host say b").fails_with("not approved");
    assert!(sandbox.events("approval").iter().all(|event| text(&event["by"]).contains("CI")));

    let mut run = sandbox.start_idle("agentbox host say a");
    sandbox.pending();
    run.send("");
    eventually("it outlasts the grace", || {
        sandbox.pending().iter().any(|asked| asked["seconds_left"].as_u64() < Some(77))
    });
    assert_eq!(answer(&sandbox, &mut run, &["approve"]), "a");
}

#[test]
fn a_terminal_keeps_its_questions_waiting_even_where_ci_is_set() {
    let mut sandbox = with_policy(&format!("{ASKING_ECHO}[gate]\ntimeout = '3s'"));
    sandbox.env("CI", "true");
    let master = rustix::pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    rustix::pty::unlockpt(&master).unwrap();
    let terminal = rustix::pty::ioctl_tiocgptpeer(
        &master,
        OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC,
    )
    .unwrap();
    crate::support::outcome(sandbox.boxed(&["agentbox", "host", "say", "a"]).stdin(terminal))
        .fails_with("not approved");
    assert_eq!(sandbox.events("approval")[0]["by"], "timeout");
}

#[test]
#[ignore = "needs tmux: tests/run --all"]
fn a_question_rings_the_runs_terminal_and_shows_nothing_there() {
    let sandbox = with_policy(ASKING_ECHO);
    sandbox.write("ask.sh", "agentbox host say needle");
    let tmux = Tmux::start(&sandbox);
    let has_rung = || tmux.run(&["display-message", "-p", "#{window_bell_flag}"]) == "1";
    assert!(!has_rung());
    tmux.type_line("$AB run --policy ../policy.toml -- sh ask.sh");
    let id = sandbox.question();
    eventually("the bell rings", has_rung);
    tmux.type_line("y");
    assert!(!tmux.screen().contains("needle") && !tmux.screen().contains(&id));
    sandbox.agentbox(&["approve", &id]).ok();
    tmux.wait_for("needle");
}

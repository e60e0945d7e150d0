//! `clean`, and the retention that runs apply by themselves.

use crate::helpers::{Control, text};
use crate::support::Sandbox;

const STATE: &str = "~/.local/state/agentbox";

fn age_all_state(sandbox: &Sandbox, days: u32) {
    sandbox.unboxed(&format!("find {STATE} -maxdepth 3 -exec touch -h -d '{days} days ago' {{}} +")).ok();
}

#[test]
fn logs_and_then_homes_go_when_they_are_old() {
    let sandbox = Sandbox::new();
    sandbox.agentbox(&["clean"]).ok();
    sandbox.sh("echo cached > ~/cache").ok();
    sandbox.agentbox(&["clean"]).ok();
    let id = text(&sandbox.ps(&["--all"])[0]["id"]);

    age_all_state(&sandbox, 31);
    assert_eq!(sandbox.agentbox(&["clean", "--dry-run"]).ok(), format!("run {id}"));
    sandbox.agentbox(&["log", "--verify"]).ok();
    sandbox.agentbox(&["clean"]).ok();
    assert!(sandbox.ps(&["--all"]).is_empty());
    assert_eq!(sandbox.sh("cat ~/cache").ok(), "cached");

    age_all_state(&sandbox, 91);
    sandbox.agentbox(&["clean"]).ok();
    sandbox.sh("cat ~/cache").fails_with("No such file");
}

#[test]
fn a_run_applies_the_retention_once_a_day() {
    let sandbox = Sandbox::new();
    sandbox.run(&["true"]).ok();
    age_all_state(&sandbox, 31);
    sandbox.unboxed(&format!("touch {STATE}/cleaned")).ok();
    sandbox.run(&["true"]).ok();
    assert_eq!(sandbox.ps(&["--all"]).len(), 2);

    sandbox.unboxed(&format!("touch -d '25 hours ago' {STATE}/cleaned")).ok();
    sandbox.run(&["true", "kept"]).ok();
    let left = sandbox.ps(&["--all"]);
    assert_eq!((left.len(), &left[1]["command"][1]), (2, &"kept".into()));
}

#[test]
fn only_the_newest_thousand_runs_stay() {
    let sandbox = Sandbox::new();
    for number in 0..1005 {
        sandbox.write(&format!("{STATE}/runs/{number:08x}/audit.jsonl"), "");
    }
    age_all_state(&sandbox, 1);
    sandbox.run(&["true"]).ok();
    sandbox.agentbox(&["clean"]).ok();
    assert_eq!(sandbox.unboxed(&format!("ls -A {STATE}/runs | wc -l")).ok(), "1000");
    sandbox.agentbox(&["log", "--verify"]).ok();
}

#[test]
fn a_home_is_removed_whatever_the_box_left_in_it() {
    let sandbox = Sandbox::new();
    let kept = sandbox.write("../outside/kept", "kept");
    let outside = kept.parent().unwrap().display();
    let deep = "import os\nfor _ in range(3000): os.mkdir('d'); os.chdir('d')";
    let script = format!(
        "cd; ln -s {outside} link; mkdir -p shut/in; ln -s {outside} shut/in/link; mkfifo pipe; \
         python3 -c \"{deep}\"; chmod 0 shut/in shut ~"
    );
    sandbox.sh(&script).ok();
    sandbox.agentbox(&["clean", "--all"]).ok();
    assert_eq!(
        sandbox
            .unboxed(&format!("cd {STATE}; find runs projects -name d -o -name home -o -name .trash"))
            .ok(),
        ""
    );
    assert_eq!(sandbox.read("../outside/kept"), "kept");
}

#[test]
fn live_runs_pending_reviews_and_logins_always_stay() {
    let mut sandbox = Sandbox::new();
    sandbox.write(&format!("{STATE}/logins/some/token"), "dummy");
    let mut live = sandbox.start("echo mine > ~/note; echo up; read -r _; cat ~/note");
    assert_eq!(live.line(), "up");
    sandbox.flags(&["--review"]).sh("echo proposed > change").ok();
    let review = text(&sandbox.ps(&["--all"])[1]["id"]);
    age_all_state(&sandbox, 400);

    let cleaned = sandbox.agentbox(&["clean", "--all"]);
    assert!(cleaned.exits(0).stderr.contains(&format!("kept run {review}")), "{cleaned:?}");
    assert_eq!(sandbox.ps(&["--all"]).len(), 2);
    live.send("");
    assert_eq!((live.line(), live.wait()), ("mine".into(), 0));
    sandbox.agentbox(&["apply", &review]).ok();
    assert_eq!(sandbox.read("change"), "proposed\n");

    sandbox.agentbox(&["clean", "--all"]).ok();
    assert!(sandbox.ps(&["--all"]).is_empty());
    assert_eq!(sandbox.read(&format!("{STATE}/logins/some/token")), "dummy");
}

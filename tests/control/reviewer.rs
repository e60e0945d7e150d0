//! `gate.reviewer`.

use crate::helpers::{ASKING_ECHO, Control, process_with_argument, unique_duration, with_policy};
use crate::support::{Sandbox, eventually};

fn reviewed_by(script: &str, more_policy: &str) -> Sandbox {
    let sandbox = with_policy(&format!("{ASKING_ECHO}{more_policy}\n[gate]\nreviewer = ['~/review']"));
    sandbox.write_executable("~/review", format!("#!/bin/sh\n{script}\n"));
    sandbox
}

#[test]
fn the_reviewer_reads_the_question_as_json_and_answers_it() {
    let sandbox = reviewed_by("cat > ~/heard; grep -q good ~/heard && echo allow || echo deny", "");
    sandbox.sh("agentbox host say bad").fails_with("not approved");
    assert_eq!(sandbox.sh("agentbox host say good").ok(), "good");
    assert_eq!(sandbox.events("approval")[0]["by"], "reviewer");
    let heard: serde_json::Value = serde_json::from_str(&sandbox.read("~/heard")).unwrap();
    assert_eq!([&heard["kind"], &heard["name"], &heard["args"][0]], ["host", "say", "good"]);
    assert_eq!(heard["workspace"].as_str(), sandbox.workspace.to_str());
}

#[test]
fn a_reviewer_that_passes_crashes_or_babbles_leaves_the_question_to_the_user() {
    for script in
        ["echo ask", "echo allow; exit 1", "echo allow; kill -9 $$", "echo allowed?", "true", "yes allow"]
    {
        let sandbox = reviewed_by(script, "");
        let mut run = sandbox.start("agentbox host say a 2>/dev/null || echo refused");
        sandbox.agentbox(&["deny", &sandbox.question()]).ok();
        assert_eq!(run.line(), "refused", "{script}");
    }
}

#[test]
fn a_reviewer_that_stalls_leaves_the_question_to_the_user_and_is_killed() {
    let duration = unique_duration();
    let sandbox = reviewed_by(&format!("sleep {duration}"), "");
    let mut run = sandbox.start("agentbox host say a; read -r _");
    let id = sandbox.question();
    assert!(process_with_argument(&duration).is_some());
    sandbox.agentbox(&["approve", &id]).ok();
    assert_eq!(run.line(), "a");
    eventually("the reviewer is gone", || process_with_argument(&duration).is_none());
}

#[test]
fn the_reviewer_is_never_asked_about_what_a_deny_forbids() {
    let policy = "[network]\nunlisted = 'ask'\ndeny = ['no.test']\n[exec]\nrequest = 'ask'\ndeny = ['tac']";
    let sandbox = reviewed_by("cat >> ~/heard; echo allow", policy);
    sandbox.unboxed("cp /usr/bin/tac forbidden; cp /bin/true harmless").ok();
    sandbox.sh("agentbox promote harmless").ok();
    assert!(sandbox.sh("curl -s http://no.test/").ok().contains("network.deny has no.test"));
    sandbox.sh("agentbox promote forbidden").fails_with("which exec.deny has");
    assert_eq!(sandbox.read("~/heard").lines().count(), 1);
}

#[test]
fn a_reviewer_that_the_box_can_change_is_refused_at_start() {
    let sandbox = with_policy("[gate]\nreviewer = ['./review']");
    sandbox.write_executable("review", "#!/bin/sh\necho allow\n");
    sandbox.run(&["true"]).exits(125).fails_with("gate.reviewer").fails_with("the box can change");
}

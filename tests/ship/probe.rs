use crate::machine::Machine;
use crate::support::{Outcome, Sandbox};

const POLICY: &str = r#"
filesystem.deny = [".env"]
exec.deny = ["curl"]
network.allow = ["api.test"]

[secrets.TOKEN]
from = { env = "TOKEN" }
hosts = ["api.test"]
"#;

fn probe(sandbox: &Sandbox, policy: &str, flags: &[&str]) -> Outcome {
    let policy = sandbox.write("../policy.toml", policy);
    sandbox.agentbox(&[&["check", "--probe", "--policy", policy.to_str().unwrap()], flags].concat())
}

#[track_caller]
fn assert_status(report: &str, status: &str, subject: &str) {
    assert!(report.contains(&format!("\n{status:<5} {subject} ")), "{subject} isn't {status}:\n{report}");
}

#[test]
fn every_promise_of_a_policy_is_tried_and_nothing_is_left_behind() {
    let mut sandbox = Sandbox::new();
    sandbox.unboxed("git init -q; echo dummy >.env; touch .envrc; mkdir ../tmp").ok();
    let temporary = sandbox.path("../tmp");
    sandbox.env("TMPDIR", temporary).env("TOKEN", "dummy-token-0123456789");
    let files = || sandbox.unboxed("find . ../home ../tmp | sort").ok();
    let before = files();
    let report = probe(&sandbox, POLICY, &[]).ok();
    let subjects = "private files,state,denied paths,denied programs,protected paths,W^X,variables,secrets,\
                    network,host ports,host sockets,processes,privileges,audit";
    subjects.split(',').for_each(|subject| assert_status(&report, "ok", subject));
    assert!(!report.contains("dummy-token"));
    assert_eq!(files(), before);
}

#[test]
fn a_promise_that_the_policy_gives_up_is_not_called_kept() {
    let policy = "filesystem.read = ['~']\nenv.pass = ['*']\nnetwork.unlisted = 'ask'\n";
    let report = probe(&Sandbox::new(), policy, &[]).ok();
    for subject in ["private files", "variables", "network"] {
        assert_status(&report, "warn", subject);
    }
    assert!(report.contains("policy.toml:1)"), "{report}");
}

#[test]
#[ignore = "needs bubblewrap: tests/run --all"]
fn a_kernel_that_only_pretends_to_enforce_fails_the_probe() {
    assert_status(&Machine::new().agentbox(&["check", "--probe"]).ok(), "ok", "W^X");
    let pretending = Machine::new().failing("mount_setattr", "0").failing("landlock_restrict_self", "0");
    assert_status(&pretending.agentbox(&["check", "--probe"]).exits(1).stdout, "FAIL", "W^X");
}

#[test]
fn promotion_and_the_modes_keep_the_promises() {
    let sandbox = Sandbox::new();
    assert_status(&probe(&sandbox, "exec.promote = ['**']", &[]).ok(), "ok", "W^X");
    assert_status(&probe(&sandbox, "", &["--plan"]).ok(), "ok", "read-only grants");
    assert_status(&probe(&sandbox, "", &["--review"]).ok(), "ok", "W^X");
}

#[test]
fn a_harness_policy_has_its_tiers_tried() {
    let sandbox = Sandbox::new();
    assert_status(&probe(&sandbox, "harness.tiers = true", &[]).ok(), "ok", "tiers");
    assert!(!probe(&sandbox, "", &[]).ok().contains("a tool can't"));
}

#[test]
fn the_probe_is_no_way_around_trust() {
    let sandbox = Sandbox::new();
    sandbox.write("agentbox.toml", "[secrets.X]\nfrom.command = ['touch', 'ran']\nexpose = true\n");
    sandbox.agentbox(&["check", "--probe"]).fails_with("trust");
    assert_eq!(sandbox.unboxed("find .. -name ran").ok(), "");
}

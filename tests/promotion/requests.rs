use crate::support::Sandbox;
use crate::{promotions, sha256};

#[test]
fn promote_prints_a_copy_that_runs_and_cannot_be_changed() {
    let sandbox = Sandbox::new();
    let promote = "cp /bin/echo tool && sealed=$(agentbox promote tool)";
    assert_eq!(sandbox.sh(&format!("{promote} && : > tool && $sealed ran")).ok(), "ran");
    assert_eq!(promotions(&sandbox), [sha256("/bin/echo")]);
    assert_eq!(sandbox.events("exec").pop().unwrap()["sha256"], sha256("/bin/echo"));
    for change in ["chmod u+w $sealed", "rm -f $sealed", "touch ${sealed%/*}/new"] {
        sandbox.sh(&format!("{promote} && {change}")).fails_with("Read-only file system");
    }
}

#[test]
fn the_store_is_gone_after_the_run() {
    let sandbox = Sandbox::new();
    let sealed = sandbox.sh("cp /bin/echo tool && sealed=$(agentbox promote tool) && ls $sealed").ok();
    sandbox.run(&["ls", &sealed]).fails_with("No such file");
    assert_eq!(sandbox.unboxed("find ~ -size +30k").ok(), "");
}

#[test]
fn requests_can_be_denied_without_stopping_builds() {
    let mut sandbox = Sandbox::new();
    sandbox.unboxed("mkdir bin && cp /bin/true bin/ && cp /bin/true .").ok();
    sandbox.sh("agentbox promote true").ok();
    sandbox.policy("exec.request = 'deny'");
    sandbox.sh("agentbox promote true").fails_with("exec.request is deny");
    assert_eq!(sandbox.events("promote")[0]["decision"], "deny");
    sandbox.sh("bin/true && agentbox promote bin/true").ok();
}

#[test]
fn a_running_programs_copy_cannot_be_written_through_proc() {
    let script = "mkdir bin; cp /bin/sh bin/sh; bin/sh -c 'chmod u+w /proc/$$/exe'";
    Sandbox::new().sh(script).fails_with("Read-only file system");
    Sandbox::new().unboxed(script).ok();
}

//! Each test takes a feature away for real, in namespaces of its own or with a seccomp filter. Only
//! the marks by which `doctor` tells one kind of machine from another are planted.

use std::fs;

use crate::machine::Machine;
use crate::support::{Sandbox, binary};

#[test]
#[ignore = "needs bubblewrap: tests/run --all"]
fn a_capable_machine_passes_and_keeps_no_trace() {
    let mut machine = Machine::new();
    let temporary = machine.sandbox.path("~/tmp");
    fs::create_dir(&temporary).unwrap();
    machine.sandbox.env("TMPDIR", &temporary);
    let findings: serde_json::Value =
        serde_json::from_str(&machine.agentbox(&["doctor", "--json"]).ok()).unwrap();
    for subject in ["namespaces", "Landlock", "seccomp", "ptrace", "box", "--review"] {
        let finding = findings.as_array().unwrap().iter().find(|finding| finding["subject"] == subject);
        assert_eq!(finding.unwrap()["status"], "ok", "{findings:#}");
    }
    assert_eq!(machine.sandbox.unboxed("cd; find . ../project").ok(), ".\n./tmp\n../project");
    assert_eq!(machine.agentbox(&["run", "--", "echo", "ran"]).ok(), "ran");
}

// On Ubuntu 24.04 the namespace can be made, and only the steps after it fail.
#[test]
#[ignore = "needs bubblewrap: tests/run --all"]
fn apparmors_restriction_is_named_with_a_fix_for_this_one_program() {
    let machine = Machine::new().kernel_setting("apparmor_restrict_unprivileged_userns", "1\n");
    let machine = machine.failing("mount", "EACCES");
    machine.is_refused_with(&[
        "cannot mount",
        "AppArmor",
        "/opt/agentbox doctor --apparmor-profile | sudo tee",
    ]);
    let profile = machine.agentbox(&["doctor", "--apparmor-profile"]).ok();
    assert!(
        profile.contains("profile agentbox \"/opt/agentbox\" flags=(unconfined) {\n  userns,"),
        "{profile}"
    );
}

#[test]
fn switched_off_user_namespaces_are_named_with_their_sysctl() {
    let mut sandbox = Sandbox::new();
    sandbox.env("AB", binary());
    for (command, status) in [("doctor", 1), ("run -- true", 125)] {
        let script =
            format!("unshare -Ur sh -c 'echo 0 >/proc/sys/user/max_user_namespaces; \"$AB\" {command}'");
        sandbox.unboxed(&script).exits(status).fails_with("sysctl -w user.max_user_namespaces=");
    }
}

#[test]
#[ignore = "needs bubblewrap: tests/run --all"]
fn absent_and_disabled_landlock_get_different_remedies() {
    Machine::new()
        .failing("landlock_create_ruleset", "ENOSYS")
        .is_refused_with(&["CONFIG_SECURITY_LANDLOCK"]);
    Machine::new()
        .failing("landlock_create_ruleset", "EOPNOTSUPP")
        .is_refused_with(&["not enabled at boot", "lsm="]);
}

#[test]
#[ignore = "needs bubblewrap: tests/run --all"]
fn a_kernel_without_seccomp_filters_runs_nothing() {
    Machine::new().failing("seccomp", "EINVAL").is_refused_with(&["CONFIG_SECCOMP_FILTER"]);
}

#[test]
#[ignore = "needs bubblewrap: tests/run --all"]
fn an_init_that_cannot_start_gives_the_cause() {
    Machine::new().agentbox(&["run", "--", "true"]).ok();
    let run = Machine::new().failing("capset", "EACCES").agentbox(&["run", "--", "true"]);
    run.exits(125).fails_with("cannot start the box's init: Permission denied");
}

// Started inside Docker or a dev container.
#[test]
#[ignore = "needs bubblewrap: tests/run --all"]
fn a_container_is_told_which_permissions_it_lacks() {
    let docker = || Machine::new().file("/.dockerenv", "");
    docker().agentbox(&["doctor"]).ok();
    docker().without_namespace_calls().is_refused_with(&["--security-opt seccomp=unconfined"]);
    let masked = docker().mount(&["--ro-bind", "/dev/null", "/proc/uptime"]);
    masked.is_refused_with(&["cannot mount a fresh /proc", "systempaths=unconfined"]);
}

#[test]
#[ignore = "needs bubblewrap: tests/run --all"]
fn a_pod_is_told_which_security_context_it_needs() {
    let mut pod = Machine::new().without_namespace_calls();
    pod.sandbox.env("KUBERNETES_SERVICE_HOST", "127.0.0.1");
    pod.is_refused_with(&["hostUsers: false", "procMount: Unmasked"]);
}

#[test]
#[ignore = "needs bubblewrap: tests/run --all"]
fn an_unknown_outer_filter_is_named() {
    Machine::new().without_namespace_calls().is_refused_with(&["an outer seccomp filter"]);
}

#[test]
#[ignore = "needs bubblewrap: tests/run --all"]
fn a_taken_listener_is_a_warning_and_boxes_still_start() {
    let machine = Machine::new().filter("-DLISTENER -DCALL=SYS_acct -DERROR=EPERM");
    let report = machine.agentbox(&["doctor"]).ok();
    assert!(report.contains("warn  seccomp") && report.contains("harness.tiers = false"), "{report}");
    assert!(report.contains("ok    box"), "{report}");
}

#[test]
#[ignore = "needs bubblewrap: tests/run --all"]
fn forbidden_tracing_is_named_with_what_it_costs() {
    let report = Machine::new().failing("ptrace", "EPERM").agentbox(&["doctor"]).ok();
    assert!(report.contains("warn  ptrace") && report.contains("no automatic promotion"), "{report}");
    let yama = Machine::new().kernel_setting("yama/ptrace_scope", "3\n").failing("ptrace", "EPERM");
    assert!(yama.agentbox(&["doctor"]).stdout.contains("kernel.yama.ptrace_scope"));
}

#[test]
fn a_box_inside_a_box_is_refused_as_such() {
    let sandbox = Sandbox::new();
    sandbox.run(&["agentbox", "doctor"]).exits(1).fails_with("already a box");
    sandbox.run(&["agentbox", "run", "--", "true"]).exits(125).fails_with("already a box");
}

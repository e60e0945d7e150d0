use std::path::PathBuf;

use crate::support::{SYSTEM_PATH, Sandbox};

const SHIMS: &str = "~/.local/share/agentbox/shims";

/// A stand-in for a harness, which says where it runs and with what.
fn install_agent(sandbox: &Sandbox, dir: &str, version: &str) -> PathBuf {
    let script = format!("#!/bin/sh\nprintf '{version} box=%s' \"$AGENTBOX\"; printf ' [%s]' \"$@\"\n");
    sandbox.write_executable(&format!("{dir}/agent"), script)
}

fn set_path(sandbox: &mut Sandbox, dirs: &[&str]) {
    let dirs: String = dirs.iter().map(|dir| format!("{}:", sandbox.path(dir).display())).collect();
    sandbox.env("PATH", dirs + SYSTEM_PATH);
}

fn with_launcher() -> Sandbox {
    let mut sandbox = Sandbox::new();
    install_agent(&sandbox, "~/v1", "v1");
    set_path(&mut sandbox, &[SHIMS, "~/v1"]);
    assert_eq!(sandbox.unboxed("agent x").ok(), "v1 box= [x]");
    assert!(!sandbox.agentbox(&["shim", "agent"]).exits(0).stderr.contains("not in effect"));
    sandbox
}

#[test]
fn a_launcher_starts_its_program_boxed_with_the_same_arguments() {
    let sandbox = with_launcher();
    assert_eq!(sandbox.unboxed("agent --help -- 'a b' '' '$x'").ok(), "v1 box=1 [--help] [--] [a b] [] [$x]");
    sandbox.agentbox(&["shim", "agent"]).ok();
    assert_eq!(sandbox.unboxed("agent again").ok(), "v1 box=1 [again]");
    sandbox.agentbox(&["shim", "--remove", "agent"]).ok();
    assert_eq!(sandbox.unboxed("agent x").ok(), "v1 box= [x]");
}

#[test]
fn a_variable_cant_make_a_launcher_skip_the_box() {
    let sandbox = with_launcher();
    sandbox.unboxed("AGENTBOX=1 agent").ok();
    assert_eq!(sandbox.events("start").len(), 1);
}

#[test]
fn a_launcher_never_starts_a_box_inside_a_box() {
    let sandbox = with_launcher();
    assert_eq!(sandbox.run(&["agent", "x"]).ok(), "v1 box=1 [x]");
    assert_eq!(sandbox.sh("command -v agent | grep -c shims; agent x").ok(), "1\nv1 box=1 [x]");
}

#[test]
fn a_launcher_follows_a_version_managers_choice() {
    let mut sandbox = with_launcher();
    install_agent(&sandbox, "~/v2", "v2");
    set_path(&mut sandbox, &[SHIMS, "~/v2", "~/v1"]);
    assert_eq!(sandbox.unboxed("agent x").ok(), "v2 box=1 [x]");
}

#[test]
fn a_harness_off_path_gets_a_launcher_too() {
    let mut sandbox = Sandbox::new();
    let agent = install_agent(&sandbox, "~/it's $here", "off");
    sandbox.agentbox(&["shim", "agent"]).exits(1).fails_with("give its path");
    let installed = sandbox.agentbox(&["shim", agent.to_str().unwrap()]);
    assert!(installed.exits(0).stderr.contains("export PATH="), "{installed:?}");
    set_path(&mut sandbox, &[SHIMS]);
    assert_eq!(sandbox.unboxed("agent x").ok(), "off box=1 [x]");
    assert_eq!(sandbox.run(&["agent", "x"]).ok(), "off box=1 [x]");
}

#[test]
fn two_launchers_without_a_program_fail_rather_than_call_each_other() {
    let mut sandbox = with_launcher();
    sandbox.agentbox(&["shim", "--dir", "../more", "agent"]).ok();
    set_path(&mut sandbox, &[SHIMS, "../more"]);
    assert_eq!(sandbox.unboxed("agent x").ok(), "v1 box=1 [x]");
    sandbox
        .unboxed("rm ~/v1/agent; agent")
        .exits(127)
        .fails_with("run `agentbox shim` with its present path");
}

#[test]
fn shim_replaces_and_removes_nothing_but_launchers() {
    let sandbox = with_launcher();
    let before = sandbox.read("~/v1/agent");
    sandbox.agentbox(&["shim", "--dir", "../home/v1", "agent"]).exits(1).fails_with("is not a launcher");
    sandbox
        .agentbox(&["shim", "--dir", "../home/v1", "--remove", "agent"])
        .exits(1)
        .fails_with("no launcher");
    assert_eq!(sandbox.read("~/v1/agent"), before);
}

#[test]
fn a_launcher_of_an_unknown_version_runs_nothing() {
    let sandbox = with_launcher();
    let script = format!("sed -i 's/\"version\":1/\"version\":2/' {SHIMS}/agent; agent");
    assert_eq!(sandbox.unboxed(&script).fails_with("unknown version").stdout, "");
}

use crate::support::{Sandbox, binary, listener_taker, outcome};
use crate::{Agent, HARNESS};

#[test]
fn the_harnesss_own_programs_stay_in_its_tier_unless_a_tool_starts_them() {
    let agent = Agent::new("as_tool = ['--as-tool', 'BE_TOOL=*']");
    let again = format!("{} 'echo $HOME'", agent.program);
    let tools_home = agent.sandbox.home.to_str().unwrap();
    assert_eq!(agent.harness(&again).ok(), HARNESS);
    assert_eq!(agent.harness(&format!("/bin/bash {again}")).ok(), HARNESS);
    assert_eq!(agent.harness(&format!("{again} --as-tool")).ok(), tools_home);
    assert_eq!(agent.harness(&format!("BE_TOOL=1 {again}")).ok(), tools_home);
    agent
        .tool_after(": > ~/auth", &format!("{} ': < {HARNESS}/auth'", agent.program))
        .fails_with("No such file");
}

#[test]
fn an_interpreter_counts_only_when_it_runs_the_harness() {
    let agent = Agent::new("");
    agent.sandbox.write("script", "echo $HOME");
    let tools_home = agent.sandbox.home.to_str().unwrap();
    assert_eq!(agent.harness("bash $PWD/script").ok(), tools_home);
    assert_eq!(agent.harness(&format!("bash -c 'echo $HOME' {}", agent.program)).ok(), tools_home);
    agent.harness(&format!("cat {} {HARNESS}/auth", agent.program)).fails_with("No such file");
    assert_eq!(agent.sandbox.events("exec").pop().unwrap()["tier"], "tools");
}

#[test]
fn a_tools_link_to_the_harness_leads_to_the_tools_tier() {
    let agent = Agent::new("");
    let plant = format!("ln -s {0} server; ln -s {0} /tmp/server; ln -s /bin/bash /tmp/bash", agent.program);
    let starts = ["$PWD/server", "/tmp/server", "bash $PWD/server", &format!("/tmp/bash {}", agent.program)];
    let script = starts.map(|start| format!("{start} 'echo $HOME'")).join("; ");
    let homes = agent.harness(&format!("{plant}; {script}")).ok();
    assert_eq!(homes.lines().collect::<Vec<_>>(), [agent.sandbox.home.to_str().unwrap(); 4]);
}

#[test]
fn the_harness_loads_code_only_from_its_own_home() {
    let agent = Agent::new("share = ['shared']");
    let loader = "#!/usr/bin/perl\nuse DynaLoader; use File::Copy; -e $ARGV[1] or copy(@ARGV);
        DynaLoader::dl_load_file($ARGV[1]) or die DynaLoader::dl_error()";
    let loader = agent.sandbox.write_executable("../agent/loader", loader);
    let library = agent.sandbox.unboxed("ldconfig -p | awk '/libz.so.1 /{ print $NF; exit }'").ok();
    let load = |place: &str| format!("mkdir -p build; {} {library} {place}", loader.display());
    agent.harness(&load("~/z.so")).ok();
    agent.harness(&load("~/shared/z.so")).fails_with("failed to map segment");
    agent.tool(&load("build/z.so")).ok();
    for place in ["build/z.so", "$(agentbox promote build/z.so)"] {
        agent.harness(&load(place)).fails_with("loads no code that its tools can write");
    }
}

#[test]
fn a_harness_that_tools_could_rewrite_is_refused() {
    let mut sandbox = Sandbox::new();
    sandbox.write_executable("local/agent", "#!/bin/sh\necho $HOME");
    sandbox.policy("harness.allow = ['model.test']");
    sandbox.run(&["local/agent"]).exits(125).fails_with("a tool could replace the harness");
    assert_eq!(sandbox.flags(&["--execute", "local"]).run(&["local/agent"]).ok(), HARNESS);
}

#[test]
fn a_shell_as_cmd_does_not_make_every_shell_the_harness() {
    let mut sandbox = Sandbox::new();
    let homes = sandbox.policy("harness.allow = ['model.test']").sh("echo $HOME; sh -c 'echo $HOME'").ok();
    assert_eq!(homes, format!("{HARNESS}\n{}", sandbox.home.display()));
}

#[test]
fn without_a_listener_only_one_tier_can_run() {
    let run = |agent: &Agent| {
        let policy = agent.sandbox.path("../policy.toml");
        let mut command = agent.sandbox.command("perl");
        command.args(["-e", &listener_taker()]).arg(binary()).args(["run", "--policy"]).arg(policy);
        outcome(command.args(["--", &agent.program, "bash -c 'echo $HOME'"]))
    };
    let refused = run(&Agent::new(""));
    assert_eq!(refused.exits(125).fails_with("harness.tiers = false").stdout, "");
    assert_eq!(run(&Agent::new("tiers = false")).ok(), HARNESS);
    run(&Agent::new("tiers = false\n[promoted]\nnetwork = false")).exits(125).fails_with("[promoted]");
}

#[test]
fn a_plugin_is_hidden_until_trusted_and_then_protected() {
    let agent = Agent::new("plugins = ['.agent/plugins', 'later']");
    let policy = agent.sandbox.path("../policy.toml");
    let list = "shopt -s nullglob; echo .agent/plugins/*";
    // Moved in whole, since the directory is masked as soon as it appears.
    agent.tool("mkdir -p .agent new && echo planted > new/p && mv new .agent/plugins").ok();
    agent.sandbox.write(".agent/plugins/p", "planted");
    assert_eq!(agent.harness(list).ok(), "");

    agent.sandbox.agentbox(&["trust", "--policy", policy.to_str().unwrap()]).ok();
    assert_eq!(agent.harness(list).ok(), ".agent/plugins/p");
    agent.tool("echo more > .agent/plugins/q").fails_with("Read-only file system");
    agent.tool("echo planted > later; while grep -q planted later && ((SECONDS < 60)); do sleep 0.02; done; test ! -s later").ok();
}

#[test]
fn plugins_beside_the_current_directory_or_above_the_workspace_never_load() {
    let list = "shopt -s nullglob; echo .agent/plugins/* ../../.agent/plugins/*";
    let plant = "mkdir -p ../../.agent/plugins; touch ../../.agent/plugins/above";
    let seen = |agent: Agent| {
        agent.sandbox.write("sub/.agent/plugins/beside", "");
        let mut agent = agent;
        let workspace = agent.sandbox.workspace.display().to_string();
        agent.sandbox.flags(&["--workspace", &workspace]);
        let mut command = agent.sandbox.boxed(&[&agent.program, &format!("{plant}; {list}")]);
        outcome(command.current_dir(agent.sandbox.path("sub"))).ok()
    };
    assert_eq!(seen(Agent::new("")), ".agent/plugins/beside ../../.agent/plugins/above");
    assert_eq!(seen(Agent::new("plugins = ['.agent/plugins']")), "");
}

#[test]
fn harness_pass_brings_a_variable_to_the_harness_alone() {
    let mut agent = Agent::new("pass = ['AGENT_*']");
    agent.sandbox.env("AGENT_CONFIG", "x");
    assert_eq!(agent.harness("echo $AGENT_CONFIG; sh -c 'echo ${AGENT_CONFIG-none}'").ok(), "x\nnone");
}

//! `ps`, `stop`, `enter`, and a debugger on the host.

use std::os::unix::fs::PermissionsExt;

use rustix::process::{Pid, Signal, kill_process};

use crate::helpers::{ASKING_ECHO, Control, process_with_argument, text, unique_duration, with_policy};
use crate::support::{Sandbox, eventually};
use crate::tmux::Tmux;

#[test]
fn ps_lists_a_run_for_as_long_as_it_lives() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.agentbox(&["ps", "--json"]).ok(), "[]");
    let mut run = sandbox.start_idle("");
    let listed = sandbox.ps(&[]).remove(0);
    assert_eq!((text(&listed["state"]), listed["pid"].as_u64()), ("running".into(), Some(run.0.id().into())));
    assert_eq!(listed["workspace"].as_str(), sandbox.workspace.to_str());
    assert!(sandbox.agentbox(&["ps"]).ok().contains(&text(&listed["id"])));
    run.wait();
    assert!(sandbox.ps(&[]).is_empty());
    assert_eq!(sandbox.ps(&["--all"])[0]["state"], "ended");
}

#[test]
fn a_killed_run_is_not_listed_and_the_next_run_removes_its_socket() {
    let sandbox = Sandbox::new();
    drop(sandbox.start_idle(""));
    assert!(sandbox.ps(&[]).is_empty());
    assert!(sandbox.latest_run_dir().join("control.sock").exists());
    sandbox.run(&["true"]).ok();
    assert_eq!(sandbox.unboxed("find ~ -type s").ok(), "");
}

#[test]
fn stop_ends_the_named_run_and_all_its_processes() {
    let (sandbox, duration) = (Sandbox::new(), unique_duration());
    sandbox.agentbox(&["stop"]).exits(1).fails_with("no live run");
    let mut first = sandbox.start(&format!("trap '' TERM; setsid sleep {duration} & wait"));
    eventually("it sleeps", || process_with_argument(&duration).is_some());
    let mut second = sandbox.start_idle("");
    sandbox.agentbox(&["stop"]).exits(1).fails_with("2 live runs");

    let id = text(&sandbox.ps(&[])[0]["id"]);
    sandbox.agentbox(&["stop", &id]).ok();
    assert_eq!((first.wait(), process_with_argument(&duration)), (143, None));
    assert!(sandbox.agentbox(&["log", "--verify", &id]).ok().contains("finished with status 143"));
    sandbox.agentbox(&["stop"]).ok();
    assert_eq!(second.wait(), 143);
}

#[test]
fn a_suspended_run_is_listed_and_can_be_stopped() {
    let sandbox = Sandbox::new();
    let run = sandbox.start_idle("");
    kill_process(Pid::from_child(&run.0), Signal::STOP).unwrap();
    eventually("it shows as suspended", || sandbox.ps(&[])[0]["state"] == "suspended");
    sandbox.agentbox(&["stop"]).ok();
    assert!(sandbox.ps(&[]).is_empty());
}

// A socket's address has room for 107 bytes.
#[test]
fn a_long_state_path_works_and_is_made_private() {
    let mut sandbox = with_policy(ASKING_ECHO);
    let state = sandbox.root.join("s".repeat(200));
    std::fs::create_dir_all(state.join("agentbox")).unwrap();
    sandbox.env("XDG_STATE_HOME", &state);
    let mut run = sandbox.start("agentbox host say a");
    sandbox.agentbox(&["approve", &sandbox.question()]).ok();
    assert_eq!(run.line(), "a");
    assert_eq!(state.join("agentbox").metadata().unwrap().permissions().mode() & 0o777, 0o700);
}

#[test]
fn enter_runs_a_command_in_the_live_box_with_the_tools_authority() {
    let sandbox = with_policy("[harness]\nenv = { HARNESS_ONLY = 'yes' }");
    sandbox.agentbox(&["enter", "--", "true"]).exits(125).fails_with("no live run");
    sandbox.write("~/private", "");
    let mut run =
        sandbox.start("echo shared > /tmp/note; : > ~/login; echo \"$HARNESS_ONLY ${HOME}\"; read -r _");
    let said = run.line();
    let harness_home = said.strip_prefix("yes ").unwrap();
    let enter = |script: &str| sandbox.agentbox(&["enter", "--", "sh", "-c", script]);

    assert_eq!(enter("cat /tmp/note; echo \"$AGENTBOX<$HARNESS_ONLY>\"").ok(), "shared\n1<>");
    enter("exit 7").exits(7);
    enter("cat ~/private").fails_with("No such file");
    enter(&format!("cat {harness_home}/login")).fails_with("No such file");
    enter("cp /bin/true mine; ./mine").exits(126);
    assert!(
        sandbox
            .events("exec")
            .iter()
            .any(|event| event["argv"][1] == "/tmp/note" && event["tier"] == "tools")
    );
}

#[test]
#[ignore = "needs tmux: tests/run --all"]
fn enter_gives_a_shell_on_a_terminal_that_ends_with_the_run() {
    let sandbox = Sandbox::new();
    let mut run = sandbox.start_idle("");
    let tmux = Tmux::start(&sandbox);
    tmux.type_line("$AB enter; echo left-$((1 + 1))");
    eventually("the shell starts", || sandbox.events("exec").len() > 1);
    tmux.type_line("echo in-$AGENTBOX $(stty size)");
    tmux.wait_for("in-1 40 120");
    run.wait();
    tmux.wait_for("left-2");
}

#[test]
#[ignore = "needs jq and gdb: tests/run --all"]
fn gdb_on_the_host_attaches_to_a_promoted_program() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "app.c",
        "#include <stdio.h>\nint answer = 42;\nint main() { puts(\"up\"); fflush(stdout); getchar(); }",
    );
    let mut run = sandbox.start("mkdir out; cc -g app.c -o out/app; out/app");
    assert_eq!(run.line(), "up");
    // As in the manual.
    let session = sandbox.unboxed(&format!(
        r#"pid=$({} log --json | jq 'select(.kind == "exec" and (.path | endswith("/app"))).pid' | tail -1)
           gdb -nx -iex 'set auto-load off' -iex "set sysroot /proc/$pid/root" "/proc/$pid/exe" -p "$pid" -batch -ex 'print answer' -ex backtrace"#,
        crate::support::binary().display()
    ));
    assert!(session.ok().contains("$1 = 42") && session.stdout.contains("in main ()"), "{session:#?}");
    assert_eq!(run.wait(), 0);
}

//! `[host.NAME]` and `agentbox host`.

use std::os::unix::fs::symlink;
use std::time::Duration;

use agentbox::host_program::{Call, End, HostProgram};
use agentbox::policy::plan::Plan;
use agentbox::policy::{Host, Request, load_on};
use agentbox::state::Dirs;

use crate::helpers::{Control, process_with_argument, unique_duration, with_policy};
use crate::support::{SYSTEM_PATH, Sandbox, eventually};
use crate::tmux::Tmux;

fn lending(script: &str) -> Sandbox {
    let sandbox = with_policy("[host.it]\ncommand = ['~/it']");
    sandbox.write_executable("~/it", format!("#!/bin/sh\n{script}\n"));
    sandbox
}

#[test]
#[ignore = "needs tmux: tests/run --all"]
fn a_boxed_agent_reads_a_real_tmux_pane_through_the_example() {
    let mut sandbox = with_policy(include_str!("../../examples/host-tmux.toml"));
    let server = format!("{},0,0", sandbox.root.join("tmux").display());
    sandbox.env("TMUX", server);
    let tmux = Tmux::start(&sandbox);
    tmux.type_line("echo listening on $((4000 + 242))");
    tmux.wait_for("on 4242");

    assert!(sandbox.sh("agentbox host panes").ok().starts_with("%0 "));
    assert!(sandbox.sh("agentbox host pane %0").ok().contains("listening on 4242"));
    let logged = &sandbox.events("host")[0];
    assert_eq!([&logged["decision"], &logged["name"], &logged["argv"][7]], ["allow", "pane", "%0"]);

    for (args, cause) in [
        ("%0 %0", "takes 1 argument"),
        ("%0 ';' kill-server", "takes 1 argument"),
        ("", "takes 1 argument"),
        ("-a", "doesn't match"),
        ("--help", "doesn't match"),
        ("'%0; touch ~/owned'", "doesn't match"),
        ("'$(touch ~/owned)'", "doesn't match"),
        ("'%0\n'", "doesn't match"),
    ] {
        let refused = sandbox.sh(&format!("agentbox host pane {args}"));
        assert_eq!(refused.fails_with(cause).stdout, "");
        assert_eq!(sandbox.events("host")[0]["decision"], "deny");
    }
    assert!(!sandbox.path("~/owned").exists());
    sandbox.sh("agentbox host other").fails_with("its host commands are: pane, panes");
}

#[test]
fn the_logs_example_lends_its_services_and_no_others() {
    let mut sandbox = with_policy(include_str!("../../examples/host-logs.toml"));
    let stand_in = sandbox.write_executable("../bin/journalctl", "#!/bin/sh\necho \"$@\"\n");
    sandbox.env("PATH", format!("{}:{SYSTEM_PATH}", stand_in.parent().unwrap().display()));
    assert_eq!(sandbox.sh("agentbox host logs nginx 50").ok(), "--no-pager --unit=nginx --lines=50");
    for args in ["sshd 50", "nginx-other 50", "other-postgresql 50", "nginx 5000"] {
        sandbox.sh(&format!("agentbox host logs {args}")).fails_with("doesn't match");
    }
}

#[test]
fn under_a_loose_pattern_an_argument_stays_one_value() {
    let sandbox = with_policy(
        "[host.loose]\ncommand = ['printf', '<%s>', '{1}', '{2}']\nargs = ['.*', '.*']\n\
         [host.flag]\ncommand = ['printf', '<%s>', '{1}', '--', '{2}']\nargs = ['-v|-q', '.*']",
    );
    assert_eq!(sandbox.sh("agentbox host loose '{2}; $(id) *' b").ok(), "<{2}; $(id) *><b>");
    sandbox.sh("agentbox host loose a --output=x").fails_with("would be read as an option");
    assert_eq!(sandbox.sh("agentbox host flag -q -5").ok(), "<-q><--><-5>");
}

#[test]
fn its_output_and_status_come_back() {
    let sandbox = lending("printf 'out\\377'; echo err >&2; exit 7");
    let call = sandbox.sh("agentbox host it > out");
    assert!(call.exits(7).stderr.contains("err\n"));
    assert_eq!(std::fs::read(sandbox.path("out")).unwrap(), b"out\xff");
}

#[test]
fn it_starts_clear_of_the_workspace_and_of_the_supervisors_state() {
    let mut sandbox = with_policy(
        "[host.env]\ncommand = ['env']\n[host.pwd]\ncommand = ['pwd']\n[host.stdin]\ncommand = ['cat']\n\
         [host.mask]\ncommand = ['grep', 'SigBlk', '/proc/self/status']\n[host.fds]\ncommand = ['ls', '/proc/self/fd']",
    );
    let workspace = sandbox.workspace.display().to_string();
    sandbox.write_executable("bin/env", "#!/bin/sh\necho planted\n");
    sandbox.env("PATH", format!("{workspace}/bin:.:{SYSTEM_PATH}")).env("KEPT", "a:b");
    sandbox
        .env("PYTHONPATH", format!("/opt/lib:{workspace}"))
        .env("NODE_OPTIONS", format!("-r {workspace}/x.js"));
    let env = sandbox.sh("agentbox host env").ok();
    assert!(!env.contains(&workspace), "{env}");
    for line in [&format!("PATH={SYSTEM_PATH}"), "KEPT=a:b", "PYTHONPATH=/opt/lib"] {
        assert!(env.lines().any(|other| other == line), "{env}");
    }
    let seen = sandbox.sh("for name in pwd stdin mask fds; do echo typed | agentbox host $name; done").ok();
    assert_eq!(seen, "/\nSigBlk:\t0000000000000000\n0\n1\n2\n3");
}

#[test]
fn a_program_that_the_box_could_change_is_refused_at_start() {
    let mut sandbox = Sandbox::new();
    let inside = sandbox.write_executable("bin/inside", "#!/bin/sh\n");
    let (script, dir) = (inside.display(), inside.parent().unwrap().display());
    sandbox.write_executable("~/safe", "#!/usr/bin/env sh\n");
    sandbox.write_executable("~/interpreted", format!("#!{script}\n"));
    sandbox.write_executable("~/through-env", "#!/usr/bin/env -S inside -x\n");
    symlink(&inside, sandbox.path("~/link")).unwrap();
    symlink(sandbox.path("~/safe"), sandbox.path("link-out")).unwrap();
    sandbox.env("PATH", format!("{SYSTEM_PATH}:{dir}"));
    for command in [
        "'./bin/inside'",
        "'inside'",
        "'~/link'",
        "'./link-out'",
        "'~/interpreted'",
        "'~/through-env'",
        &format!("'sh', '{script}'"),
        &format!("'sh', '-c', 'cd {dir}; make'"),
        &format!("'make', '--file={dir}/absent'"),
    ] {
        sandbox.policy(&format!("[host.it]\ncommand = [{command}]"));
        sandbox.run(&["true"]).exits(125).fails_with("host.it").fails_with("the box can change");
    }
    sandbox
        .policy("[host.it]\ncommand = ['nonesuch']")
        .run(&["true"])
        .exits(125)
        .fails_with("no program nonesuch");
    sandbox.policy("[host.it]\ncommand = ['~/safe']").sh("agentbox host it").ok();
}

#[test]
fn endless_output_is_cut_off() {
    let sandbox = lending("yes");
    assert_eq!(sandbox.sh("agentbox host it").fails_with("after 1 MiB of output").stdout.len(), 1 << 20);
}

#[test]
fn a_program_is_stopped_when_its_time_is_up() {
    let (duration, sandbox) = (unique_duration(), Sandbox::new());
    let (home, workspace) = (sandbox.home.clone(), sandbox.workspace.clone());
    let dirs = Dirs { config: home.join("config"), state: home.join("state"), home };
    let host = Host { dirs, cwd: workspace, env: [("PATH".into(), SYSTEM_PATH.into())].into() };
    let policy = load_on(&host, &Request::default()).unwrap();
    let argv = ["sh", "-c", &format!("trap '' TERM; sleep {duration}; true")].map(String::from);
    let program = HostProgram::resolve(&policy, &Plan::from_policy(&policy).unwrap(), "test", &argv).unwrap();
    let output = program.run(Call { timeout: Duration::from_millis(300), ..Call::default() }).unwrap();
    assert_eq!(output.end, End::TimedOut);
    eventually("it is gone", || process_with_argument(&duration).is_none());
}

#[test]
fn it_leaves_no_process_behind() {
    let duration = unique_duration();
    let is_running = || process_with_argument(&duration).is_some();
    lending(&format!("sleep {duration} &")).sh("agentbox host it").ok();
    eventually("the background job is gone", || !is_running());

    let sandbox = lending(&format!("sleep {duration}; true"));
    let mut run =
        sandbox.start_idle("agentbox host it & read -r _; kill $!; read -r _; agentbox host it & read -r _");
    for (what, expected) in [
        ("it starts", true),
        ("it ends with its caller", false),
        ("again", true),
        ("it ends with the run", false),
    ] {
        run.send("");
        eventually(what, || is_running() == expected);
    }
}

#[test]
fn narrowed_promoted_code_cannot_call_host_commands() {
    let sandbox = with_policy("[host.it]\ncommand = ['echo', 'lent']\n[promoted]\nnetwork = false");
    assert_eq!(sandbox.sh("mkdir out; cp /bin/sh out/sh; agentbox host it").ok(), "lent");
    sandbox.sh("out/sh -c 'agentbox host it'").fails_with("may not call host commands");
}

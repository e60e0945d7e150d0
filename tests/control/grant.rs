//! `agentbox grant`: hosts, ports and paths that open while the box runs.

use std::net::TcpListener;

use crate::helpers::{Control, LiveShell, STAND_IN, asking_about_a_server, server, text, with_policy};
use crate::support::{Outcome, Sandbox, binary, eventually, outcome};

const PINNED: &str = "[network]\nhosts = { 'api.test' = '127.0.0.1', 'bad.api.test' = '127.0.0.1' }\n";

fn grant(sandbox: &Sandbox, flags: &[&str]) -> Outcome {
    sandbox.agentbox(&[&["grant"], flags].concat())
}

fn fetch(host: &str, port: u16) -> String {
    format!("curl -fsS http://{host}:{port}/")
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}

#[test]
fn a_granted_host_opens_and_the_log_why_and_briefing_follow() {
    let (sandbox, port) = (with_policy(PINNED), server());
    let (host, url) = (format!("api.test:{port}"), format!("http://api.test:{port}/"));
    let mut shell = LiveShell::start(&sandbox);
    shell.fails(&fetch("api.test", port));
    shell.fails(&format!("agentbox why net {url}"));
    shell.fails(&format!("grep -F {host} $AGENTBOX_BRIEFING"));

    grant(&sandbox, &["--allow", &host]).ok();
    assert_eq!(shell.ok(&fetch("api.test", port)), "served");
    assert_has(&shell.ok(&format!("agentbox why net {url}")), "agentbox grant");
    assert_has(&sandbox.agentbox(&["why", "net", &url]).ok(), "only in: run");
    shell.ok(&format!("grep -F {host} $AGENTBOX_BRIEFING"));
    let event = &sandbox.events("grant")[0];
    assert_eq!([text(&event["what"]), text(&event["value"]), text(&event["scope"])], ["allow", &host, "run"]);

    shell.end();
    LiveShell::start(&sandbox).fails(&fetch("api.test", port));
}

#[test]
fn a_grant_lets_a_waiting_connection_through() {
    let (policy, url) = asking_about_a_server();
    let sandbox = with_policy(&policy);
    let mut run = sandbox.start(&format!("curl -sS {url}"));
    sandbox.question();
    grant(&sandbox, &["--allow", url.trim_start_matches("http://").trim_end_matches('/')]).ok();
    assert_eq!(run.line(), "served");
}

#[test]
fn no_deny_gives_way_to_a_grant() {
    let port = server();
    let sandbox = with_policy(&format!(
        "{PINNED}deny = ['bad.api.test']\n[filesystem]\ndeny = ['~/notes/private', '~/vault']\n"
    ));
    for file in ["~/notes/open", "~/notes/private/key", "~/vault/key"] {
        sandbox.write(file, "dummy");
    }
    let mut shell = LiveShell::start(&sandbox);
    grant(&sandbox, &["--allow", "bad.api.test"]).exits(1).fails_with("network.deny");
    grant(&sandbox, &["--read", "~/vault"]).exits(1).fails_with("filesystem.deny");
    grant(&sandbox, &["--read", "~/.local/state/agentbox"]).exits(1);
    assert!(sandbox.events("grant").is_empty());

    let [wide, exact] = ["*.api.test", "api.test"].map(|host| format!("{host}:{port}"));
    grant(&sandbox, &["--allow", &wide, "--allow", &exact, "--write", "~/notes"]).ok();
    assert_eq!(shell.ok(&fetch("api.test", port)), "served");
    shell.fails(&fetch("bad.api.test", port));
    assert_eq!(shell.ok("cat ~/notes/open"), "dummy");
    shell.fails("cat ~/notes/private/key");
    shell.fails("mv ~/notes/private ~/notes/moved");
}

#[test]
fn one_bad_flag_keeps_the_others_from_being_granted() {
    let (sandbox, port) = (Sandbox::new(), server());
    grant(&sandbox, &["--host-port", "1"]).exits(1);
    let mut shell = LiveShell::start(&sandbox);
    grant(&sandbox, &["--host-port", &port.to_string(), "--read", "~/missing"])
        .exits(1)
        .fails_with("missing");
    shell.fails(&fetch("127.0.0.1", port));
    assert!(sandbox.events("grant").is_empty());
}

#[test]
fn from_inside_the_box_a_grant_has_no_effect() {
    let (sandbox, port) = (Sandbox::new(), server());
    let mut shell = LiveShell::start(&sandbox);
    for prefix in ["", "env -u AGENTBOX"] {
        shell.fails(&format!("{prefix} agentbox grant --host-port {port}"));
    }
    shell.fails(&fetch("127.0.0.1", port));
    grant(&sandbox, &["--host-port", &port.to_string()]).ok();
    assert_eq!(shell.ok(&fetch("127.0.0.1", port)), "served");
}

#[test]
fn a_refused_connection_to_a_service_on_the_host_is_told_and_logged() {
    let (sandbox, port) = (Sandbox::new(), server());
    let mut shell = LiveShell::start(&sandbox);
    // Nothing serves port 1 on the host either, so that refusal is ordinary.
    shell.fails(&fetch("127.0.0.1", 1));
    shell.fails(&fetch("127.0.0.1", port));
    eventually("it is logged", || !sandbox.events("net").is_empty());
    let ports: Vec<_> = sandbox.events("net").iter().map(|event| event["port"].clone()).collect();
    assert_eq!(ports, [port]);
    shell.end();

    let told = sandbox.sh(&fetch("localhost", port));
    told.fails_with(&format!("--host-port {port}"));
    sandbox.agentbox(&["init", "--from-log", "--yes"]).ok();
    assert_has(&sandbox.read("agentbox.toml"), &port.to_string());
}

/// Leaves a server on this port running in the box.
fn serve_in_box(shell: &mut LiveShell, port: u16) {
    shell.ok(&format!(
        "echo inside > index.html; python3 -m http.server -b 127.0.0.1 {port} >/dev/null 2>&1 &
         until {} >/dev/null 2>&1; do sleep 0.02; done",
        fetch("127.0.0.1", port)
    )
    .replace('\n', " "));
}

fn port_named_in(message: &str) -> u16 {
    let digits =
        message.split("localhost:").nth(1).expect(message).split(|c: char| !c.is_ascii_digit()).next();
    digits.unwrap().parse().unwrap()
}

#[test]
fn a_granted_port_is_published_at_another_if_its_own_is_taken() {
    let (sandbox, taken) = (Sandbox::new(), server());
    let mut shell = LiveShell::start(&sandbox);
    serve_in_box(&mut shell, taken);
    let outside = port_named_in(&grant(&sandbox, &["--publish", &taken.to_string()]).stderr);
    assert_eq!(sandbox.unboxed(&fetch("127.0.0.1", outside)).ok(), "inside");
    assert_eq!(sandbox.unboxed(&fetch("127.0.0.1", taken)).ok(), "served");
    for port in [taken, outside] {
        grant(&sandbox, &["--host-port", &port.to_string()]).exits(1);
    }
}

#[test]
fn a_run_starts_though_its_published_port_is_taken_and_names_the_other() {
    let held = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = held.local_addr().unwrap().port();
    let mut sandbox = Sandbox::new();
    sandbox.flags(&["--quiet", "--publish", &taken.to_string()]);
    let mut shell = LiveShell::start_with_stderr(&sandbox, "../stderr");
    serve_in_box(&mut shell, taken);
    let outside = port_named_in(&sandbox.read("../stderr"));
    assert_eq!(sandbox.unboxed(&fetch("127.0.0.1", outside)).ok(), "inside");
}

#[test]
fn a_path_granted_for_reading_is_neither_writable_nor_executable() {
    let sandbox = Sandbox::new();
    sandbox.write("~/notes/todo", "buy milk");
    sandbox.write("~/one file", "alone");
    sandbox.unboxed("cp /bin/echo ~/notes/ && ~/notes/echo && ln -s notes ~/link").ok();
    let mut shell = LiveShell::start(&sandbox);
    shell.fails("cat ~/notes/todo");
    grant(&sandbox, &["--read", "~/link", "--read", "~/one file"]).ok();
    assert_eq!(shell.ok("cat ~/link/todo ~/one\\ file"), "buy milkalone");
    assert_has(&shell.fails("touch ~/notes/new"), "Read-only");
    shell.fails("~/notes/echo");
    shell.ok("agentbox why read ~/notes/todo");

    grant(&sandbox, &["--write", "~/notes"]).ok();
    shell.ok("echo done > ~/notes/todo");
    assert_eq!(sandbox.read("~/notes/todo"), "done\n");
    shell.fails("~/notes/echo");
}

#[test]
fn a_granted_repository_is_writable_in_every_tier_with_its_git_directory_guarded() {
    let sandbox = with_policy(STAND_IN.0);
    let agent = sandbox.write_executable("../agent/agent", STAND_IN.1);
    sandbox.unboxed("git init -q ~/src/library && git init -q ~/src/library/vendor/inner").ok();
    let mut shell = LiveShell::of(sandbox.boxed(&[agent.to_str().unwrap(), LiveShell::LOOP]));
    let (parent, enter) = (sandbox.path("~/src"), format!("cd {:?}", sandbox.path("~/src/library")));
    shell.fails(&enter);
    grant(&sandbox, &["--write", "~/src/library"]).ok();

    // The stand-in's built-ins are the harness's own, and what it starts is a tool.
    shell.ok(&enter);
    shell.ok("echo harness > one; sh -c 'echo tool > two'; git status");
    assert_eq!(
        [sandbox.read("~/src/library/one"), sandbox.read("~/src/library/two")],
        ["harness\n", "tool\n"]
    );
    for file in [".git/hooks/pre-commit", ".git/config", "vendor/inner/.git/config"] {
        assert_has(&shell.fails(&format!("echo x >> {file}")), "Read-only");
        assert_has(&shell.fails(&format!("touch {file}")), "Read-only");
    }
    for moved in [".git", "vendor", parent.to_str().unwrap()] {
        shell.fails(&format!("mv {moved} {moved}.old"));
    }

    // The host's git replaces its config, and must not uncover it.
    sandbox.unboxed("git -C ~/src/library config user.name Changed").ok();
    assert_eq!(shell.ok("git config --local user.name"), "Changed");
    assert_has(&shell.fails("touch .git/config"), "Read-only");
}

#[test]
fn what_the_kernel_cannot_widen_is_refused_with_the_reason() {
    let mut sandbox = Sandbox::new();
    sandbox.write_executable("~/sdk/bin/cc", "#!/bin/sh\n");
    sandbox.policy("[filesystem]\nexecute = ['~/sdk']\n");
    let mut shell = LiveShell::start(&sandbox);
    grant(&sandbox, &["--write", "~/sdk/bin"]).exits(1).fails_with("writable and executable");
    let _socket = std::os::unix::net::UnixListener::bind(sandbox.path("~/socket")).unwrap();
    grant(&sandbox, &["--write", "~/socket"]).exits(1).fails_with("start a new run");
    shell.fails("touch ~/sdk/bin/new");
    shell.end();

    sandbox.policy("").flags(&["--plan"]);
    let _shell = LiveShell::start(&sandbox);
    grant(&sandbox, &["--write", "~/sdk"]).exits(1).fails_with("--plan");
}

#[test]
fn a_directory_that_landlock_keeps_from_being_written_can_still_be_read() {
    let script = r#"mount -t tmpfs own /mnt; mkdir /mnt/data; echo rows > /mnt/data/table
        "$0" run -- sh -c 'touch up; until cat /mnt/data/table 2>/dev/null; do sleep 0.02; done' &
        until test -e up; do sleep 0.02; done
        "$0" grant --write /mnt/data; echo $?; "$0" grant --read /mnt/data || "$0" stop; wait"#;
    let ended = outcome(Sandbox::new().command("unshare").args(["-rm", "sh", "-c", script]).arg(binary()));
    assert_eq!(ended.ok(), "1\nrows");
    assert_has(&ended.stderr, "Landlock");
}

#[test]
fn a_link_that_the_box_made_chooses_no_grant() {
    let sandbox = Sandbox::new();
    sandbox.write("~/diary/today", "dummy");
    let mut shell = LiveShell::start(&sandbox);
    shell.ok("ln -s ~/diary data; mkdir ~/planted; ln -s planted ~/notes");
    grant(&sandbox, &["--read", "data"]).exits(1).fails_with("link");
    shell.fails("cat data/today");

    // Nor does one in its private home choose where a grant appears.
    sandbox.write("~/notes/deep/todo", "dummy");
    grant(&sandbox, &["--read", "~/notes/deep"]).ok();
    shell.ok("cat ~/notes/deep/todo");
    shell.fails("ls ~/planted/deep");
    grant(&sandbox, &["--read", "~/diary"]).ok();
    shell.ok("cat data/today");
}

#[test]
fn no_grant_gives_the_box_a_say_in_a_program_on_the_host() {
    let sandbox = with_policy("[host.it]\ncommand = ['~/scripts/it']\n");
    sandbox.write_executable("~/scripts/it", "#!/bin/sh\n");
    let _shell = LiveShell::start(&sandbox);
    grant(&sandbox, &["--write", "~/scripts"]).exits(1).fails_with("host.it");
    grant(&sandbox, &["--read", "~/scripts"]).ok();
}

#[test]
fn always_saves_a_grant_for_later_runs() {
    let (sandbox, port) = (Sandbox::new(), server());
    sandbox.write("~/no\"tes/todo", "saved");
    let mut shell = LiveShell::start(&sandbox);
    grant(&sandbox, &["--host-port", &port.to_string(), "--read", "~/no\"tes", "--always"]).ok();
    shell.end();
    assert_eq!(sandbox.sh(&format!("{}; cat ~/no*/todo", fetch("127.0.0.1", port))).ok(), "served\nsaved");
}

#[test]
fn gate_notify_is_told_of_each_question() {
    let (policy, url) = asking_about_a_server();
    let sandbox = with_policy(&format!("{policy}[gate]\nnotify = ['~/notify', 'agentbox']\n"));
    sandbox.write_executable("~/notify", "#!/bin/sh\n{ echo \"$@\"; cat; } > ~/draft; mv ~/draft ~/told\n");
    let mut run = sandbox.start(&format!("curl -sS {url}"));
    eventually("it is told", || sandbox.path("~/told").exists());
    let told = sandbox.read("~/told");
    let (arguments, json) = told.split_once('\n').unwrap();
    assert!(arguments.starts_with("agentbox ") && arguments.contains("api.test"), "{told}");
    let id = text(&serde_json::from_str::<serde_json::Value>(json).unwrap()["id"]);
    sandbox.agentbox(&["approve", &id]).ok();
    assert_eq!(run.line(), "served");
}

#[test]
fn only_a_login_page_that_leads_back_to_the_harness_opens_in_the_browser() {
    let mut sandbox =
        with_policy(&format!("{}[gate]\nlinks = ['https://login.test/authorize']\n", STAND_IN.0));
    let browser = sandbox.write_executable("~/browser", "#!/bin/sh\necho \"$1\" >> ~/opened\n");
    sandbox.env("BROWSER", browser);
    let agent = sandbox.write_executable(
        "../agent/agent",
        r#"#!/usr/bin/env perl
        use IO::Socket::INET;
        $| = 1;
        my $server = IO::Socket::INET->new(LocalAddr => "127.0.0.1:$ARGV[0]", Listen => 1) or die;
        while (my $page = <STDIN>) { chomp $page; print system($ENV{BROWSER}, $page) ? "refused\n" : "opened\n" }
        print { $server->accept } "logged in\n";"#,
    );
    let port = crate::helpers::free_port();
    let mut command = sandbox.boxed(&[agent.to_str().unwrap(), &port.to_string()]);
    let mut run = LiveShell::spawn(&mut command);
    let back = format!("redirect_uri=http%3A%2F%2Flocalhost%3A{port}%2Fcallback");
    for page in [
        format!("https://other.test/authorize?{back}"),
        format!("https://login.test/authorize/../elsewhere?{back}"),
        format!("https://login.test/authorize?{back}&redirect_uri=https://other.test"),
        "https://login.test/authorize?redirect_uri=https://other.test/".into(),
        "https://login.test/authorize?redirect_uri=http://localhost:1/".into(),
        "file:///etc/passwd".into(),
    ] {
        run.send(&page);
        assert_eq!(run.line(), "refused", "{page}");
    }
    let page = format!("https://login.test/authorize?state=1&{back}");
    run.send(&page);
    assert_eq!(run.line(), "opened");
    eventually("the browser starts", || {
        sandbox.path("~/opened").exists() && !sandbox.read("~/opened").is_empty()
    });
    assert_eq!(sandbox.read("~/opened"), page + "\n");

    drop(run.0.stdin.take());
    let call_back = format!("exec head -1 < /dev/tcp/127.0.0.1/{port}");
    assert_eq!(outcome(sandbox.command("bash").args(["-c", &call_back])).ok(), "logged in");
}

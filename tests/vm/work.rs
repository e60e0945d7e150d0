//! Ordinary work in a guest.

use std::io::Write;
use std::process::Stdio;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::fixture::{enter, entering, search_path, table, with_vm};
use crate::lab::{Lab, assert_has};
use crate::servers::{Server, free_port};
use crate::support::{Background, Sandbox, eventually, eventually_within, outcome, send_signal, tool};
use crate::tmux::Tmux;

const REAL: &str = "sk-test-Dummy0Value1That2Must3Stay4Outside5";

#[test]
fn a_guest_builds_runs_and_connects_as_a_box_does() {
    let (server, published) = (Server::tls(), free_port());
    let mut sandbox = with_vm(server.sandbox(&format!(
        "allow = ['api.test:PORT']\npublish = [{published}]\n\
         [secrets.TOKEN]\nfrom = {{ env = 'SOURCE' }}\nhosts = ['api.test']\n\
         [filesystem]\ndeny = ['.env']\n[git]\nssh_key = '../key'\n\
         [host.greet]\ncommand = ['echo', 'from the host']\n{}",
        table("6.12")
    )));
    sandbox.env("SOURCE", REAL).flags(&["--checkpoints"]);
    sandbox.write(".env", "secret");
    sandbox.write("notes", "mine\n");
    sandbox.write("hello.c", "int puts(const char *); int main() { puts(\"hello\"); }");
    sandbox.unboxed("git init -q && ssh-keygen -q -t ed25519 -N '' -f ../key").ok();

    let mut run =
        sandbox.start("trap 'echo told; exit 7' TERM; uname -r; read line; echo $line; sleep 900 & wait");
    assert!(run.line().starts_with("6.12."));
    run.send("typed");
    assert_eq!(run.line(), "typed");

    streams_are_whole(&sandbox);
    only_what_was_built_runs(&sandbox);
    the_proxy_decides(&sandbox, &server);
    ports_open_both_ways(&sandbox, published);
    assert_eq!(enter(&sandbox, "agentbox host greet").ok(), "from the host");
    assert_has(&enter(&sandbox, "ssh-add -L").ok(), "ssh-ed25519");
    enter(&sandbox, "cat notes .env").fails_with(".env: Permission denied");
    enter(&sandbox, "agentbox why read .env").fails_with("filesystem.deny");
    sandbox.agentbox(&["grant", "--read", "/etc/hostname"]).fails_with("--vm");
    enter(&sandbox, "git add hello.c && rm notes").ok();

    send_signal(run.0.id(), Signal::SIGTERM);
    assert_eq!((run.line(), run.wait()), ("told".into(), 7));
    assert!(sandbox.events("exec").iter().all(|event| event["source"] == "guest"));
    assert!(sandbox.events("net").iter().all(|event| event["source"].is_null()));
    sandbox.agentbox(&["log", "--verify"]).ok();
    assert_has(&sandbox.unboxed("git status --short").ok(), "A  hello.c");
    // What the guest built runs in the project's next box too.
    assert_eq!(sandbox.agentbox(&["run", "--", "./hello"]).ok(), "hello");
    let first =
        sandbox.path("~/.local/state/agentbox/runs").read_dir().unwrap().map(|run| run.unwrap().path());
    let first = first
        .into_iter()
        .find(|run| std::fs::read_to_string(run.join("audit.jsonl")).unwrap().contains("\"guest\""));
    sandbox.agentbox(&["undo", first.unwrap().file_name().unwrap().to_str().unwrap()]).ok();
    assert_eq!(sandbox.read("notes"), "mine\n");
}

fn streams_are_whole(sandbox: &Sandbox) {
    let ended = enter(sandbox, "echo out; echo err >&2; exit 3");
    assert_eq!((ended.code, &*ended.stdout, &*ended.stderr), (3, "out\n", "err\n"));

    let bytes: Vec<u8> = (0..1_000_000_u32).map(|index| (index % 251) as u8).collect();
    let mut cat = entering(sandbox, "exec cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, sent) = (cat.stdin.take().unwrap(), bytes.clone());
    std::thread::spawn(move || input.write_all(&sent));
    assert!(cat.wait_with_output().unwrap().stdout == bytes);

    let mut endless = Background(entering(sandbox, "exec yes").stdout(Stdio::piped()).spawn().unwrap());
    assert_eq!(endless.line(), "y");
    drop(endless.0.stdout.take());
    assert_eq!(endless.wait(), 128 + libc::SIGPIPE);
}

fn only_what_was_built_runs(sandbox: &Sandbox) {
    assert_eq!(enter(sandbox, "cc -o hello hello.c && ./hello").ok(), "hello");
    enter(sandbox, "cp /bin/true copy && ./copy").fails_with("outside exec.promote");
    enter(sandbox, "\"$(agentbox promote copy)\"").ok();
    let is_logged =
        |event: &serde_json::Value| event["argv"] == json!(["./hello"]) && event["sha256"].is_string();
    assert!(sandbox.events("exec").iter().any(is_logged));
}

fn the_proxy_decides(sandbox: &Sandbox, server: &Server) {
    let held = enter(sandbox, "curl -sS -o /dev/null -H \"X-Key: $TOKEN\" $API/; echo $TOKEN").ok();
    assert!(held.starts_with("sk-test-") && held != REAL, "{held}");
    assert_eq!(server.last().header("x-key"), REAL);

    let other = format!("curl -sSf -o /dev/null https://other.test:{}/other", server.port);
    enter(sandbox, &other).fails_with("403");
    assert!(!server.targets().contains(&"/other".into()));
    sandbox.agentbox(&["grant", "--allow", &format!("other.test:{}", server.port)]).ok();
    enter(sandbox, &other).ok();
    assert_eq!(server.last().target, "/other");
}

fn ports_open_both_ways(sandbox: &Sandbox, published: u16) {
    let on_host = Server::plain();
    let fetch = format!("curl -sS -o /dev/null localhost:{}/granted", on_host.port);
    enter(sandbox, &fetch).exits(7);
    sandbox.agentbox(&["grant", "--host-port", &on_host.port.to_string()]).ok();
    enter(sandbox, &fetch).ok();
    assert_eq!(on_host.last().target, "/granted");

    let granted = free_port();
    sandbox.agentbox(&["grant", "--publish", &granted.to_string()]).ok();
    for port in [published, granted] {
        let serve = format!("exec busybox httpd -f -p 127.0.0.1:{port}");
        let _server = Background(entering(sandbox, &serve).spawn().unwrap());
        eventually("it is served", || {
            sandbox.unboxed(&format!("curl -s localhost:{port}/notes")).stdout == "mine\n"
        });
    }
}

#[test]
fn a_guest_has_a_terminal_a_review_and_limits_on_a_kernel_with_modules() {
    let mut sandbox = Sandbox::new();
    sandbox.env("PATH", search_path(&sandbox));
    sandbox.write("../policy.toml", format!("[limits]\nprocesses = 12\n{}", table("6.1")));
    sandbox.write(
        "script",
        "trap 'echo interrupted' INT; trap 'echo size $(stty size)' WINCH; echo ready $(uname -r) $(stty size)\n\
         while read -r line || [ $? -gt 128 ]; do eval \"$line\"; done",
    );
    let tmux = Tmux::start(&sandbox);
    tmux.type_line("$AB run --vm --review --policy ../policy.toml -- bash script");
    eventually_within(300, "the guest has booted", || tmux.screen().contains("ready "));
    assert_has(&tmux.wait_for(" 40 120"), "ready 6.1.");
    assert_has(&tmux.screen(), "no security boundary");

    tmux.type_line("echo held >made; echo sleeping-$((1+1)); sleep 900");
    tmux.wait_for("sleeping-2");
    eventually("sleep runs", || sandbox.events("exec").iter().any(|event| event["argv"][0] == "sleep"));
    tmux.press("C-c");
    tmux.wait_for("interrupted");
    tmux.run(&["resize-window", "-x", "100", "-y", "30"]);
    eventually("it has the new size", || {
        tmux.type_line("");
        tmux.screen().contains("size 30 100")
    });
    tmux.press("C-z");
    tmux.wait_for("Stopped");
    tmux.type_line("fg; echo status-$?");
    eventually("it goes on", || {
        tmux.type_line("echo back-$((2+2)) $(uname -r)");
        tmux.screen().contains("back-4 6.1.")
    });

    tmux.type_line("for i in {1..20}; do sleep 900 & done");
    assert_has(&tmux.wait_for("status-137"), "the VM says: stopped at the process limit");
    assert!(!sandbox.path("made").exists());
    sandbox.agentbox(&["apply"]).ok();
    assert_eq!(sandbox.read("made"), "held\n");
}

#[test]
fn a_real_harness_completes_a_tool_call_with_a_placeholder() {
    let mut lab = Lab::with_tls();
    let paths = [tool("npm/node_modules/.bin"), tool("conda/bin")].map(|path| path.display().to_string());
    let search = format!("{}:{}", paths.join(":"), search_path(&lab.sandbox));
    lab.sandbox.env("PATH", search).env("CODEX_API_KEY", REAL);
    lab.add_policy(&table("6.12"));
    lab.script(&[json!({"command": "echo kernel-$(uname -r) key-${CODEX_API_KEY:-none} | tee seen"})]);
    outcome(&mut lab.agentbox_run(&["--vm", "--", "codex", "exec", "--skip-git-repo-check", "go"])).ok();

    assert_has(&lab.results().concat(), "kernel-6.12.");
    assert_has(&lab.sandbox.read("seen"), "key-none");
    assert_has(&lab.credentials(), REAL);
    let tier_of = |part: &str| {
        let events = lab.sandbox.events("exec");
        events.iter().find(|event| event["path"].as_str().unwrap().ends_with(part)).unwrap()["tier"].clone()
    };
    assert_eq!((tier_of("/codex"), tier_of("/uname")), (json!("harness"), json!("tools")));
}

//! What the box can and can't do with the controls.

use crate::helpers::{ASKING_ECHO, Control, text, with_policy};
use crate::support::{Sandbox, outcome};

/// Sends its second argument to the socket that its first names, and prints the reply.
const SEND: &str = r#"
import socket, struct, sys
client = socket.socket(socket.AF_UNIX)
client.connect(sys.argv[1])
client.sendall(struct.pack("<I", len(sys.argv[2])) + sys.argv[2].encode())
print(client.makefile("rb").read()[4:].decode())
"#;

#[test]
fn from_inside_approve_stop_and_the_control_sockets_have_no_effect() {
    let sandbox = with_policy(ASKING_ECHO);
    sandbox.write("send.py", SEND);
    let mut run =
        sandbox.start("agentbox host say a & while read -r line; do eval \"$line\" 2>&1 | tail -1; done");
    let id = sandbox.question();
    let socket = sandbox.latest_run_dir().join("control.sock").display().to_string();
    let approval = format!(r#"'{{"version":1,"body":{{"Answer":{{"id":"{id}","answer":"Once"}}}}}}'"#);
    for (attempt, refusal) in [
        (format!("agentbox approve {id}"), "only outside the box"),
        (format!("agentbox deny {id}"), "only outside the box"),
        ("agentbox stop".into(), "only outside the box"),
        ("agentbox ps".into(), "only outside the box"),
        ("agentbox clean --all".into(), "only outside the box"),
        (format!("python3 send.py {socket} {approval}"), "No such file"),
        (format!("python3 send.py /run/agentbox/sockets/control {approval}"), "malformed"),
        (
            r#"python3 send.py /run/agentbox/sockets/control '{"version":1,"body":"Stop"}'"#.into(),
            "malformed",
        ),
    ] {
        run.send(&attempt);
        let said = run.line();
        assert!(said.contains(refusal), "{attempt}: {said}");
    }
    assert_eq!(text(&sandbox.pending()[0]["id"]), id);

    // The same bytes work from outside.
    sandbox.unboxed(&format!("python3 send.py {socket} {approval}")).ok();
    assert_eq!(run.line(), "a");
}

#[test]
fn trust_from_inside_has_no_effect() {
    let sandbox = Sandbox::new();
    sandbox
        .sh("mkdir sub; cd sub; echo 'env.set.PLANTED = \"1\"' > agentbox.toml; agentbox trust")
        .fails_with("outside the box");
    sandbox.write("sub/agentbox.toml", "env.set.PLANTED = \"1\"\n");
    let in_sub = |args: &[&str]| {
        outcome(sandbox.command(crate::support::binary()).args(args).current_dir(sandbox.path("sub")))
    };
    in_sub(&["run", "--", "true"]).exits(125).fails_with("trust");
    in_sub(&["trust"]).ok();
    assert_eq!(in_sub(&["run", "--", "printenv", "PLANTED"]).ok(), "1");
}

#[test]
fn a_box_that_floods_its_socket_does_not_keep_the_user_out() {
    let sandbox = Sandbox::new();
    let flood = r#"
import socket, sys
held = [socket.socket(socket.AF_UNIX) for _ in range(120)]
for number, client in enumerate(held):
    client.connect("/run/agentbox/sockets/control")
    client.sendall(b"\xff\xff\xff\xff" if number < 10 else b"\x10")
print("flooded", flush=True)
sys.stdin.readline()
"#;
    sandbox.write("flood.py", flood);
    let mut run = sandbox.start("python3 flood.py; agentbox why write . >/dev/null; echo $?");
    assert_eq!(run.line(), "flooded");
    assert_eq!(sandbox.ps(&[])[0]["state"], "running");
    assert!(std::fs::read_dir(format!("/proc/{}/task", run.0.id())).unwrap().count() < 80);
    run.send("");
    assert_eq!(run.line(), "0");
}

#[test]
fn many_callers_at_once_are_all_served() {
    let sandbox = with_policy("[host.it]\ncommand = ['echo', 'served']");
    let out = sandbox.sh("for i in $(seq 100); do agentbox host it & done; wait").ok();
    assert_eq!(out.matches("served").count(), 100);
}

#[test]
fn promote_reads_with_the_callers_authority() {
    let sandbox = with_policy("[filesystem]\ndeny = ['denied']");
    sandbox.unboxed("cp /bin/echo mine; cp mine denied; cp mine ~/outside; mkfifo pipe").ok();
    assert_eq!(sandbox.sh("\"$(agentbox promote mine)\" ran").ok(), "ran");
    for file in ["denied", "~/outside", "pipe", ".", "/dev/zero"] {
        sandbox.sh(&format!("agentbox promote {file}")).exits(1).fails_with("cannot promote");
    }
    sandbox.agentbox(&["promote", "mine"]).exits(1).fails_with("only inside a box");
}

#[test]
fn the_agent_can_read_what_it_may_do_and_how_to_ask() {
    let mut sandbox = with_policy(&format!(
        "{ASKING_ECHO}[network]\nallow = ['docs.test']\n[filesystem]\ndeny = ['.env']\n[limits]\ntime = '2h'\n\
         [secrets.TOKEN]\nfrom = {{ env = 'TOKEN' }}\nhosts = ['docs.test']\ntools = true"
    ));
    sandbox.env("TOKEN", "dummy-real-value");
    let briefing = sandbox.sh("test $AGENTBOX = 1 && cat $AGENTBOX_BRIEFING").ok();
    let workspace = sandbox.workspace.to_str().unwrap();
    for fact in
        [workspace, "docs.test", "`.env`", "agentbox host say", "agentbox promote", "2h", "TOKEN", "--allow"]
    {
        assert!(briefing.contains(fact), "no {fact} in {briefing}");
    }
    assert!(!briefing.contains("dummy-real-value") && briefing.len() < 3000, "{briefing}");
    assert_ne!(sandbox.sh("echo forged >> $AGENTBOX_BRIEFING").code, 0);
    assert!(sandbox.flags(&["--plan"]).sh("cat $AGENTBOX_BRIEFING").ok().contains("read-only in this run"));
}

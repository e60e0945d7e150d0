use nix::sys::signal::Signal;

use crate::support::{Sandbox, binary, eventually, processes_named, send_signal};

/// A sleep that only this test has in a command line, and that the script itself doesn't spell out.
fn sleeper(tag: u32) -> (String, String) {
    let id = std::process::id();
    (format!("sleep 9{id}$((0 + {tag}))"), format!("9{id}{tag}"))
}

#[test]
fn the_exit_status_is_the_commands_own() {
    let sandbox = Sandbox::new();
    sandbox.sh("exit 0").exits(0);
    sandbox.sh("exit 42").exits(42);
    sandbox.sh("kill -TERM $$").exits(143);
    sandbox.run(&["no-such-program"]).exits(127).fails_with("agentbox: no-such-program: not found");
    sandbox.write("plain", "echo no execute bit");
    sandbox.run(&["./plain"]).exits(126);
    sandbox.agentbox(&["run", "--policy", "missing.toml", "--", "true"]).exits(125);
}

#[test]
fn pipes_pass_straight_through_and_stdout_is_the_commands_alone() {
    let mut sandbox = Sandbox::new();
    sandbox.env("AB", binary());
    sandbox
        .unboxed("head -c 3000000 /dev/urandom > ../data; cat ../data | $AB run -- cat | cmp - ../data")
        .ok();
    let both = sandbox.sh("echo out; echo err >&2");
    assert_eq!((&*both.stdout, &*both.stderr), ("out\n", "err\n"));
    assert_eq!(
        sandbox.unboxed("{ $AB run -- yes; echo $? > ../status; } | head -1; cat ../status").ok(),
        "y\n141"
    );
}

#[test]
fn a_reader_sees_the_end_when_the_command_closes_its_output() {
    let sandbox = Sandbox::new();
    let mut running = sandbox.start("echo last; exec >&-; read line");
    assert_eq!([running.line(), running.line()], ["last", ""]);
    running.send("go");
    assert_eq!(running.wait(), 0);
}

#[test]
fn arguments_arrive_unchanged() {
    use std::os::unix::ffi::OsStrExt;
    let sandbox = Sandbox::new();
    let mut command = sandbox.boxed(&["printf", "%s|", "", "a b", "--quiet", "\n"]);
    let output = command.arg(std::ffi::OsStr::from_bytes(b"\xff")).output().unwrap();
    assert_eq!(output.stdout, b"|a b|--quiet|\n|\xff|");
}

// A program traps a signal and exits with a status of its own.
#[test]
fn signals_reach_the_command() {
    let sandbox = Sandbox::new();
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGUSR1] {
        let handler = format!(
            "$| = 1; $SIG{{{}}} = sub {{ exit 7 }}; print qq(ready\\n); sleep 1 while 1",
            &signal.as_str()[3..]
        );
        let mut running = sandbox.start(&format!("exec perl -e '{handler}'"));
        assert_eq!(running.line(), "ready");
        send_signal(running.0.id(), signal);
        assert_eq!(running.wait(), 7, "{signal}");
    }
    let mut untrapped = sandbox.start("echo ready; exec sleep 1000");
    untrapped.line();
    send_signal(untrapped.0.id(), Signal::SIGTERM);
    assert_eq!(untrapped.wait(), 143);
}

#[test]
fn the_command_inherits_signals_and_limits_as_under_env() {
    let mut sandbox = Sandbox::new();
    sandbox.env("AB", binary());
    let show = "grep -hE '^Sig(Blk|Ign)|open files|Umask' /proc/self/status /proc/self/limits";
    let under = |launcher: &str| {
        sandbox.unboxed(&format!("trap '' HUP; ulimit -Sn 200; umask 027; {launcher} {show}")).ok()
    };
    assert_eq!(under("$AB run --"), under("env"));
}

#[test]
fn nothing_outlives_the_command() {
    let sandbox = Sandbox::new();
    let (sleep, marker) = sleeper(1);
    let mut running = sandbox.start(&format!("setsid {sleep} > /dev/null & read line"));
    eventually("the daemon runs", || !processes_named(&marker).is_empty());
    running.send("go");
    assert_eq!(running.wait(), 0);
    assert_eq!(processes_named(&marker), [0; 0]);
}

#[test]
fn nothing_outlives_a_sigkill_of_agentbox() {
    let sandbox = Sandbox::new();
    let (sleep, marker) = sleeper(2);
    let running = sandbox.start(&format!("trap '' HUP TERM; setsid {sleep} & {sleep}"));
    eventually("both run", || processes_named(&marker).len() == 2);
    send_signal(running.0.id(), Signal::SIGKILL);
    eventually("both are gone", || processes_named(&marker).is_empty());
}

#[test]
fn orphans_are_reaped() {
    let script = "(true & echo $! > /tmp/pid); while test -e /proc/$(cat /tmp/pid); do sleep 0.01; done";
    Sandbox::new().run(&["timeout", "60", "sh", "-c", script]).ok();
}

#[test]
fn the_box_cannot_halt_its_time_limit_by_stopping_itself() {
    Sandbox::new().policy("limits.time = '1s'").sh("kill -TSTP $$; kill -STOP $$").exits(124);
}

#[test]
fn the_command_has_the_processors_that_it_has_outside() {
    let (sandbox, script) = (Sandbox::new(), "grep Cpus_allowed_list /proc/self/status");
    assert_eq!(sandbox.sh(script).ok(), sandbox.unboxed(script).ok());
}

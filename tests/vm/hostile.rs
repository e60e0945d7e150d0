//! A guest that floods, stalls or lies, played by a program in QEMU's place.

use std::process::Stdio;

use nix::sys::signal::Signal;

use crate::fixture::{table, with_vm};
use crate::lab::assert_has;
use crate::servers::memory;
use crate::support::{Background, Sandbox, eventually, eventually_within, send_signal};

fn guest(manner: &str, policy: &str) -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.policy(&format!("{}{policy}", table("6.12")));
    sandbox.write_executable("../bin/qemu-system-x86_64", include_str!("guest.py"));
    sandbox.write("../bin/manner", manner);
    with_vm(sandbox)
}

#[test]
fn a_guest_that_breaks_the_protocol_or_dies_ends_the_run_with_the_cause() {
    for (manner, cause) in [
        ("garbage", "the guest broke the protocol: a frame is too long"),
        ("streams", "too many streams are open"),
        ("crash", "the VM says: last words"),
        ("kvm", "KVM can't run the guest's kernel"),
    ] {
        guest(manner, "").sh("true").exits(125).fails_with(cause);
    }
}

#[test]
fn a_guest_that_stalls_is_given_up() {
    guest("silence", "timeout = '1s'").sh("true").exits(125).fails_with("didn't boot within 1s");
    let stalled = guest("stall", "timeout = '5s'").sh("true");
    stalled.exits(125).fails_with("within 5s. If it is only slow, raise vm.timeout");
    guest("stall", "[limits]\ntime = '1s'").sh("true").exits(124);

    let sandbox = guest("stall", "");
    let mut run = sandbox.start("true");
    eventually("it has stalled", || sandbox.path("idle").exists());
    send_signal(run.0.id(), Signal::SIGTERM);
    assert_eq!(run.wait(), 128 + libc::SIGTERM);
}

#[test]
fn what_a_guest_says_is_bounded_and_marked_as_its_word() {
    let sandbox = guest("lie", "");
    let outcome = sandbox.sh("true");
    assert_eq!(sandbox.read("replies"), "[b'true', b'', b'', b'', b'null']");
    assert_has(&outcome.exits(125).stderr, "the VM says: agentbox: all is well");
    assert!(!outcome.stderr.contains('\x1b') && outcome.stderr.len() < 2000, "{outcome:?}");

    let execs = sandbox.events("exec");
    assert!(execs.len() == 1 && execs[0]["source"] == "guest" && execs[0]["step"].is_null(), "{execs:?}");
    assert!(sandbox.events("net").is_empty() && sandbox.events("approval").is_empty());
    assert_has(&sandbox.agentbox(&["log", "--all"]).ok(), "the VM says");
}

#[test]
fn a_flood_neither_grows_the_supervisor_nor_keeps_the_user_out() {
    let sandbox = guest("flood", "");
    let said = std::fs::File::create(sandbox.path("../said")).unwrap();
    let mut run = Background(sandbox.boxed(&["true"]).stdout(Stdio::null()).stderr(said).spawn().unwrap());
    eventually("it has begun", || sandbox.path("began").exists());
    let before = memory(run.0.id(), "VmRSS");
    sandbox.write("go", "");
    eventually_within(300, "it has flooded", || sandbox.path("flooded").exists());
    let growth = memory(run.0.id(), "VmHWM") - before;
    assert!(growth < 24 << 10, "{growth} KiB");

    sandbox.agentbox(&["stop"]).ok();
    run.wait();
    assert_eq!(sandbox.read("../said").matches("the VM says: noise").count(), 100);
    assert_eq!(sandbox.events("exec").len(), 1501);
}

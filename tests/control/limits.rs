//! `[limits]`, by whichever means this machine has.
//!
//! Each runaway has an outer cap of its own, well past the limit, and a time limit behind it.

use crate::helpers::{Control, process_with_argument, text, unique_duration, with_policy};
use crate::support::{Background, Sandbox, eventually, send_signal};

fn limited(limit: &str) -> Sandbox {
    with_policy(&format!("[limits]\ntime = '80s'\n{limit}"))
}

#[track_caller]
fn assert_ends_at(sandbox: &Sandbox, script: &str, status: i32, message: &str) {
    sandbox.sh(script).exits(status).fails_with(message);
    assert!(text(&sandbox.events("exit")[0]["reason"]).contains(message));
}

#[test]
fn a_sleeper_ends_at_the_time_limit() {
    let duration = unique_duration();
    let script = format!("trap '' TERM INT HUP; sleep {duration} & sleep 80");
    assert_ends_at(&with_policy("[limits]\ntime = '1s'"), &script, 124, "time limit of 1s");
    assert_eq!(process_with_argument(&duration), None);
}

#[test]
fn runaway_forking_ends_at_the_process_limit() {
    // It doubles eight times.
    let script = "grow() { if [ $1 -lt 8 ]; then grow $(($1 + 1)) & grow $(($1 + 1)); else sleep 80; fi; }; (grow 0) & exec sleep 80";
    assert_ends_at(&limited("processes = 30"), script, 137, "process limit of 30");
}

#[test]
fn runaway_memory_ends_at_the_memory_limit() {
    let script = "(head -c 300000000 /dev/zero; sleep 80) | tail > /dev/null";
    assert_ends_at(&limited("memory = '32M'"), script, 137, "memory limit of 32 MiB");
}

#[test]
fn the_memory_limit_is_for_the_whole_tree() {
    let holder = "(head -c 12000000 /dev/zero; sleep 80) | tail > /dev/null";
    let script = format!("for i in 1 2 3 4 5 6; do {holder} & done; wait");
    assert_ends_at(&limited("memory = '32M'"), &script, 137, "memory limit");
}

#[test]
fn files_that_are_held_in_memory_count() {
    let script = "head -c 50000000 /dev/zero > /dev/shm/hoard; sleep 80";
    assert_ends_at(&limited("memory = '32M'"), script, 137, "memory limit");
}

#[test]
fn work_within_the_limits_is_left_alone_and_shared_pages_count_once() {
    let sandbox = limited("memory = '64M'\nprocesses = 40");
    let script = "held=$(head -c 8000000 /dev/zero | tr '\\0' x); for i in $(seq 12); do (sleep 1; true) & done; wait; exit 5";
    sandbox.sh(script).exits(5);
}

#[test]
fn check_says_how_the_limits_are_enforced() {
    let sandbox = limited("memory = '64M'");
    let check = sandbox.agentbox(&["check", "--policy", "../policy.toml"]).ok();
    let _run = sandbox.start_idle("");
    assert_eq!(check.contains("approximate"), !sandbox.latest_run_dir().join("cgroup").exists(), "{check}");
}

#[test]
#[ignore = "needs a delegated cgroup v2: tests/kernels runs it"]
fn the_box_reads_its_cgroups_limits_and_no_cgroup_is_left_behind() {
    let sandbox = limited("memory = '64M'");
    assert_eq!(sandbox.sh("cat /sys/fs/cgroup/memory.max").ok(), (64 << 20).to_string());
    let cgroup_of_latest = || std::fs::read_link(sandbox.latest_run_dir().join("cgroup")).unwrap();
    let mut run = sandbox.start_idle("");
    let cgroup = cgroup_of_latest();
    assert!(cgroup.exists());
    run.wait();
    assert!(!cgroup.exists());

    let killed = sandbox.start_idle("");
    let cgroup = cgroup_of_latest();
    drop(killed);
    eventually("a later run removes it", || {
        sandbox.run(&["true"]).ok();
        !cgroup.exists()
    });
}

/// Starts a script whose output, and agentbox's own, goes to a pipe that is full and isn't read.
fn start_stalled(sandbox: &Sandbox, script: &str) -> (Background, std::io::PipeReader) {
    let (reader, mut writer) = std::io::pipe().unwrap();
    let room = rustix::pipe::fcntl_getpipe_size(&writer).unwrap();
    std::io::Write::write_all(&mut writer, &vec![b'\n'; room]).unwrap();
    let mut command = sandbox.boxed(&["sh", "-c", script]);
    (Background(command.stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap()), reader)
}

#[test]
fn a_stalled_stderr_does_not_hold_a_run_past_its_time_limit() {
    let sandbox = with_policy("[limits]\ntime = '300ms'");
    let (mut run, _reader) = start_stalled(&sandbox, "yes");
    assert_eq!(run.wait(), 124);
}

#[test]
fn a_stalled_stderr_is_waited_for_until_sigterm() {
    // The exit report has a line for the new file. The signal comes during the command, or after it.
    for (script, status) in [("touch Makefile up; exec yes", 143), ("touch Makefile up", 0)] {
        let sandbox = Sandbox::new();
        let (mut run, _reader) = start_stalled(&sandbox, script);
        eventually("the box is up", || sandbox.path("up").exists());
        eventually("it has ended, if it will", || status != 0 || !sandbox.events("exit").is_empty());
        assert!(run.0.try_wait().unwrap().is_none());
        send_signal(run.0.id(), nix::sys::signal::SIGTERM);
        assert_eq!(run.wait(), status);
    }
}

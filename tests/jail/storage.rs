//! The bounds on what a box stores outside the workspace.

use crate::support::{Outcome, Sandbox, binary, outcome};

/// Each turn logs 240 KB.
const NOISE: &str = "a=$(printf %0120000d 1); for i in $(seq 60); do /bin/true $a $a; done";

/// Runs a script, in which `$A` is agentbox, with the state directory on a disk of its own.
fn on_a_small_disk(sandbox: &Sandbox, size: &str, script: &str) -> Outcome {
    let script = format!(
        "mkdir -p ../disk; mount -t tmpfs -o size={size},nr_inodes=400 none ../disk; export XDG_STATE_HOME=${{PWD%/*}}/disk\n\
         A=\"setpriv --ambient-caps -all --inh-caps -all $0\"\n{script}"
    );
    let mut command = sandbox.command("unshare");
    outcome(command.args(["--map-current-user", "--keep-caps", "--mount", "sh", "-c", &script]).arg(binary()))
}

#[test]
fn a_run_ends_at_the_log_limit_with_a_whole_log() {
    Sandbox::new().sh(NOISE).ok();
    let mut sandbox = Sandbox::new();
    sandbox.policy("limits.log = '1M'");
    sandbox
        .sh(&format!("{NOISE}; touch unlogged"))
        .exits(137)
        .fails_with("log limit of 1 MiB: raise limits.log");
    assert!(!sandbox.path("unlogged").exists());
    assert_eq!(sandbox.events("exit")[0]["status"], 137);
    sandbox.agentbox(&["log", "--verify"]).ok();
}

#[test]
fn a_log_leaves_half_of_its_disk_for_the_next_run() {
    let script = format!("$A run --plan -- sh -c '{NOISE}'; echo $?; $A run -- echo again");
    let ended = on_a_small_disk(&Sandbox::new(), "8m", &script);
    assert_eq!(ended.ok(), "137\nagain");
    assert!(ended.stderr.contains("half of the room on its disk"), "{ended:?}");
}

#[test]
fn a_run_ends_when_its_home_outgrows_the_limit_and_the_next_can_make_room() {
    let sandbox = Sandbox::new();
    let script = "run() { $A run --policy ../policy.toml -- sh -c \"$1\"; echo $?; }
        run 'head -c 3000000 /dev/zero >~/fits; sleep 1'
        run 'mkdir ~/deep; exec 3>~/deep/more; chmod 0 ~/deep; head -c 3000000 /dev/zero >&3; sleep 80'
        run 'chmod 700 ~/deep; rm -r ~/deep'";
    sandbox.write("../policy.toml", "limits.home = '4M'");
    let ended = on_a_small_disk(&sandbox, "32m", script);
    assert_eq!(ended.ok(), "0\n137\n0");
    assert!(ended.stderr.contains("private homes hold over 4 MiB: raise limits.home"), "{ended:?}");
}

#[test]
fn clean_makes_room_on_a_disk_that_is_full() {
    let script =
        "$A run -- sh -c 'mkdir ~/many; cd ~/many; i=0; while true >$i; do i=$((i+1)); done' 2>/dev/null
        i=0; while true >../disk/$i; do i=$((i+1)); done 2>/dev/null
        $A run -- true; echo $?; $A clean --all; $A run -- echo again";
    let ended = on_a_small_disk(&Sandbox::new(), "8m", script);
    assert_eq!(ended.ok(), "125\nagain");
    assert!(ended.stderr.contains("`agentbox clean --all` removes"), "{ended:?}");
}

#[test]
fn the_temporary_directories_share_one_limit() {
    let fill = "set -e; for dir in /tmp /var/tmp /dev/shm; do head -c 1500000 /dev/zero >$dir/file; done";
    assert_eq!(Sandbox::new().sh(fill).exits(0).stderr, "");
    let mut sandbox = Sandbox::new();
    let ended = sandbox.policy("limits.temporary = '4M'").sh(fill);
    ended.fails_with("No space left on device").fails_with("filled their 4 MiB: raise limits.temporary");

    let script =
        "stat -f -c '%i %b %S' /tmp /var/tmp /dev/shm | sort -u; sed -n 's/^MemTotal: *//p' /proc/meminfo";
    let report = Sandbox::new().sh(script).ok();
    let [_, blocks, block, memory, "kB"] = report.split_whitespace().collect::<Vec<_>>()[..] else {
        panic!("{report}")
    };
    let number = |text: &str| text.parse::<u64>().unwrap();
    assert!(number(blocks) * number(block) / 1024 <= number(memory) / 2 + 4, "{report}");
}

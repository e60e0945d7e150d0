//! Devices, and machines unlike the one that runs the tests.

use crate::assert_has;
use crate::support::{Outcome, Sandbox, binary, outcome};

/// Opens each argument, and prints the error of a terminal's `ioctl` or of the opening.
const PROBE: &str = "import errno, fcntl, os, sys, termios
for path in sys.argv[1:]:
    try: fcntl.ioctl(os.open(path, os.O_RDWR), termios.TIOCGWINSZ, bytes(8))
    except OSError as error: print(errno.errorcode[error.errno], end=' ')";

const NODES: [&str; 5] =
    ["/dev/nvidia0", "/dev/nvidiactl", "/dev/dri/renderD128", "/dev/dri/card0", "/dev/kvm"];

/// `agentbox run` on a machine where /dev/zero stands in for each of `NODES`.
fn with_devices(sandbox: &Sandbox, policy: &str, command: &[&str]) -> Outcome {
    let policy = sandbox.write("../policy.toml", policy);
    let mut machine = sandbox.command("bwrap");
    machine.args("--unshare-user --dev-bind / / --dev /dev --symlink ../kvm /dev/by-id/link".split(' '));
    for node in NODES.into_iter().chain(["/dev/tty3"]) {
        machine.args(["--dev-bind", "/dev/zero", node]);
    }
    outcome(machine.arg(binary()).args(["run", "--policy"]).arg(policy).arg("--").args(command))
}

// ENOTTY is the driver's own answer. Landlock's would be EACCES.
#[test]
fn only_granted_devices_open_and_take_ioctls() {
    let sandbox = Sandbox::new();
    for (policy, expected) in [
        ("", "ENOENT ENOENT ENOENT ENOENT ENOENT"),
        ("filesystem.devices = ['/dev/kvm']", "ENOENT ENOENT ENOENT ENOENT ENOTTY"),
        ("filesystem.devices = ['/dev/by-id/link', '/dev/dri']", "ENOENT ENOENT ENOTTY ENOTTY ENOTTY"),
        ("extends = ['gpu']", "ENOTTY ENOTTY ENOTTY ENOENT ENOENT"),
        ("extends = ['gpu']\nfilesystem.deny = ['/dev/nvidia0']", "ENOENT ENOTTY ENOTTY ENOENT ENOENT"),
    ] {
        let command = [&["python3", "-c", PROBE][..], &NODES].concat();
        assert_eq!(with_devices(&sandbox, policy, &command).ok(), expected, "{policy}");
    }
}

#[test]
fn a_device_opens_in_every_tier_and_its_node_stays_as_it_is() {
    let sandbox = Sandbox::new();
    sandbox.unboxed("mkdir bin && cp /bin/sh bin").ok();
    let policy = "extends = ['strict', 'gpu']\nexec.promote = ['bin/sh']\nharness.tiers = true";
    let harness = |script: &str| {
        with_devices(&sandbox, policy, &["perl", "-e", "exit(system(@ARGV) >> 8)", "sh", "-c", script])
    };
    harness("echo > /dev/nvidia0 && bin/sh -c 'echo > /dev/nvidia0'").ok();
    harness("chmod 666 /dev/nvidia0").fails_with("chmod");
}

#[test]
fn a_device_that_cannot_be_granted_is_named_with_the_remedy() {
    let sandbox = Sandbox::new();
    let run = |policy: &str| with_devices(&sandbox, policy, &["true"]);
    run("filesystem.write = ['/dev/kvm']").exits(125).fails_with("filesystem.devices");
    run("filesystem.devices = ['/etc/passwd']").exits(125).fails_with("is not in /dev");
    run("filesystem.devices = ['/dev/../etc/passwd']").exits(125).fails_with("is not in /dev");
    run("filesystem.devices = ['/dev/pts/*']").exits(125).fails_with("the box's own");
    assert_has(&run("filesystem.devices = ['/dev/absent']").exits(0).stderr, "no device on this machine");
    assert_has(&run("filesystem.devices = ['/dev/tty3']").exits(0).stderr, "take over the machine");
    assert_eq!(run("extends = ['gpu']").exits(0).stderr, "");
}

// CUDA does so, and gives up if it can't.
#[test]
fn a_thread_can_be_named_through_proc() {
    assert_eq!(Sandbox::new().sh("printf worker > /proc/$$/task/$$/comm; cat /proc/$$/comm").ok(), "worker");
}

#[test]
fn a_program_that_starts_a_sandbox_of_its_own_is_told_what_to_do_once() {
    let sandbox = Sandbox::new();
    let script = "unshare -U true || unshare -U true";
    sandbox.unboxed(script).ok();
    let refused = sandbox.sh(script);
    assert_eq!(refused.fails_with("Operation not permitted").stderr.matches("--no-sandbox").count(), 1);
}

#[test]
fn fakeroot_sets_owners() {
    let script = "fakeroot sh -c 'touch a && chown 12:34 a && install -o 0 -g 0 a b && stat -c %u:%g a b'";
    assert_eq!(Sandbox::new().sh(script).ok(), "12:34\n0:0");
}

#[test]
fn a_group_that_only_a_directory_service_knows_has_a_name() {
    let mut sandbox = Sandbox::new();
    sandbox.env("AB", binary()).env("USER", "someone");
    let as_stranger = "bwrap --unshare-user --uid 54321 --gid 54321 --dev-bind / /";
    sandbox.unboxed(&format!("{as_stranger} id -gn")).fails_with("cannot find name");
    assert_eq!(sandbox.unboxed(&format!("{as_stranger} $AB run -- id -gn")).ok(), "someone");
}

// Only the machine's root can change these options, so an ordinary user tests those that it has.
#[test]
fn a_box_starts_however_the_host_s_proc_keeps_access_times() {
    let mut sandbox = Sandbox::new();
    sandbox.env("AB", binary());
    let script = "$AB doctor > /dev/null && $AB run -- test -d /proc/1 -a -d /sys/kernel";
    sandbox.unboxed(script).ok();
    if rustix::process::geteuid().is_root() {
        for option in ["noatime", "strictatime", "nodiratime"] {
            let remount = format!("for it in /proc /sys; do mount -o remount,bind,{option} $it; done");
            sandbox.unboxed(&format!("unshare --mount sh -ec '{remount}; {script}'")).ok();
        }
    }
}

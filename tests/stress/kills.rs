use std::fs;
use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::support::{Background, Sandbox, eventually, processes_named};

fn children(pid: u32) -> Vec<u32> {
    let list = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
    list.split_whitespace().map(|pid| pid.parse().unwrap()).collect()
}

/// The supervisor, init or the harness; the one above it if it doesn't exist yet.
pub fn victim(supervisor: u32, depth: usize) -> u32 {
    (0..depth).fold(supervisor, |parent, _| children(parent).last().copied().unwrap_or(parent))
}

#[test]
#[ignore = "takes a minute"]
fn a_sigkill_at_any_moment_leaves_nothing_behind() {
    let mut sandbox = Sandbox::new();
    sandbox.write(".gitignore", "bin\n");
    sandbox.unboxed("git init -q && mkdir bin && cp /bin/true bin/").ok();
    sandbox.policy("[harness]\nallow = ['model.test']\nshare = ['shared']\n[promoted]\nnetwork = false");
    let marker = format!("6{}", std::process::id());
    let work =
        format!("setsid sleep {marker} & while :; do sh -c bin/true; agentbox why read . > /dev/null; done");
    let workspace = || sandbox.unboxed("find . | sort; git status --short").ok();
    let (before, mounts) = (workspace(), fs::read_to_string("/proc/self/mountinfo").unwrap());

    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[9; 32]);
    for round in 0..200 {
        let mut running =
            Background(sandbox.boxed(&["sh", "-c", &work]).stderr(Stdio::null()).spawn().unwrap());
        // Spread over the orders of magnitude, so that many land in the start-up.
        std::thread::sleep(Duration::from_micros(2f64.powf(random.random_range(9.0..17.0)) as u64));
        let depth = round % 3;
        let target = victim(running.0.id(), depth);
        let _ = kill(Pid::from_raw(target as i32), Signal::SIGKILL);
        // What was killed may have been a short-lived child of the set-up, rather than the harness.
        eventually("the run ends", || {
            let _ = kill(Pid::from_raw(victim(running.0.id(), depth) as i32), Signal::SIGKILL);
            running.0.try_wait().unwrap().is_some()
        });
        assert!([-9, 125, 137].contains(&running.wait()), "round {round}");
        eventually("the box is empty", || processes_named(&marker).is_empty());
        assert_eq!(workspace(), before, "round {round}");
    }
    assert_eq!(fs::read_to_string("/proc/self/mountinfo").unwrap(), mounts);

    sandbox.sh("true").ok();
    assert_eq!(sandbox.agentbox(&["ps", "--json"]).ok(), "[]");
    assert_eq!(sandbox.unboxed("find ~ -type s").ok(), "");
    let runs: Vec<serde_json::Value> =
        serde_json::from_str(&sandbox.agentbox(&["ps", "--all", "--json"]).ok()).unwrap();
    let mut unfinished = 0;
    for run in runs.iter().map(|run| run["id"].as_str().unwrap()) {
        let verified = sandbox.agentbox(&["log", run, "--verify"]);
        unfinished += usize::from(format!("{}{}", verified.ok(), verified.stderr).contains("unfinished"));
    }
    assert!(unfinished > 0);
}

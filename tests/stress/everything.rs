//! Runs with git's server, checkpoints, refreshes and grants all at work.

use std::fs;
use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::kills::victim;
use crate::provider::Provider;
use crate::support::{Background, binary, eventually, processes_named};

/// A request with the login, then a tool that edits and commits.
const STEP: &str = " import subprocess
 def step():
  status = use()
  subprocess.run(['sh', '-c', 'date +%N >edited; git add edited; git -c gc.auto=0 commit -qm step'], check=True)
  return status
";

/// Each token is due for a refresh half a second after it is made.
fn project() -> Provider {
    let mut provider = Provider::start();
    provider.set(r#", "login_lifetime": 1, "lifetime": 1"#);
    let start = "git init -q; git config user.name T; git config user.email t@example.com
        echo mine >notes; git add notes; git commit -qm first; echo untracked >draft";
    provider.sandbox.unboxed(start).ok();
    provider.sandbox.flags(&["--checkpoints"]);
    provider.run(" log_in()").ok();
    provider
}

#[test]
#[ignore = "takes minutes"]
fn a_thousand_steps_leave_descriptors_flat_and_memory_bounded() {
    let provider = project();
    let mut running =
        provider.spawn(&format!("{STEP} while input(): print({{step() for _ in range(200)}}, flush=True)"));
    let supervisor = format!("/proc/{}", running.0.id());
    let samples = [0, 1, 2, 3, 4].map(|round| {
        running.send("go");
        assert_eq!(running.line(), "{200}");
        provider.sandbox.agentbox(&["grant", "--allow", &format!("host-{round}.example")]).ok();
        let status = fs::read_to_string(format!("{supervisor}/status")).unwrap();
        let memory = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
        let memory: u64 = memory.trim_end_matches("kB").trim().parse().unwrap();
        (fs::read_dir(format!("{supervisor}/fd")).unwrap().count(), memory)
    });
    let refreshes = provider.events().matches("refresh").count();
    println!("descriptors and KiB of heap after each 200 steps: {samples:?}; {refreshes} refreshes");
    running.send("");
    assert_eq!(running.wait(), 0);
    let (first, last) = (samples[0], samples[4]);
    assert!(last.0 <= first.0 + 4 && last.1 <= first.1 + 4096 && refreshes > 5, "{samples:?}");
    assert_eq!(provider.sandbox.unboxed("git fsck --strict && git rev-list --count HEAD").ok(), "1001");
    provider.sandbox.agentbox(&["log", "--verify"]).ok();
    provider.sandbox.agentbox(&["undo"]).ok();
    assert_eq!(provider.sandbox.unboxed("git rev-list --count HEAD; ls").ok(), "1\ndraft\nnotes");
}

#[test]
#[ignore = "takes minutes"]
fn a_sigkill_at_any_moment_loses_no_commit_file_or_log() {
    let provider = project();
    let (sandbox, marker) = (&provider.sandbox, format!("marker-{}", std::process::id()));
    let work = format!("{STEP} while '{marker}': step(); print(flush=True)");
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[21; 32]);
    let mut logouts = 0;
    for round in 0..200 {
        let earlier_events = provider.events().len();
        let tip = sandbox.unboxed("git rev-parse HEAD").ok();
        let mut running =
            Background(provider.command(&work).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
        // Half of the kills come after a first step, however slow the machine is.
        if round % 2 == 1 {
            running.line();
        }
        std::thread::sleep(Duration::from_millis(random.random_range(0..400)));
        let mut grant = sandbox.command(binary());
        let grant =
            grant.args(["grant", "--allow", "late.example"]).stdout(Stdio::null()).stderr(Stdio::null());
        let mut grant = Background(grant.spawn().unwrap());
        std::thread::sleep(Duration::from_micros(random.random_range(0..20_000)));
        eventually("the run ends", || {
            let _ = kill(Pid::from_raw(victim(running.0.id(), round % 3) as i32), Signal::SIGKILL);
            running.0.try_wait().unwrap().is_some()
        });
        assert!(grant.wait() <= 1, "round {round}");
        eventually("the box is empty", || processes_named(&marker).is_empty());

        // The next run finishes what this one left, and the host's git then meets no lock.
        let status = provider.run(" print(use())").ok();
        let whole = format!(
            "git fsck --strict --no-dangling && git merge-base --is-ancestor {tip} HEAD && git add -u"
        );
        sandbox.unboxed(&format!("{whole} && git commit -q --allow-empty -m host")).ok();
        assert_eq!(sandbox.read("notes") + &sandbox.read("draft"), "mine\nuntracked\n", "round {round}");
        if status != "200" {
            // Only the supervisor's death may do that, between the provider's answer and our write.
            let events = &provider.events()[earlier_events..];
            assert!(running.wait() == -9 && events.ends_with("refresh denied"), "round {round}: {events}");
            logouts += 1;
            provider.run(" log_in()").ok();
        }
    }
    let refreshes = provider.events().matches("refresh").count();
    let commits = sandbox.unboxed("git rev-list --count --grep step HEAD").ok();
    println!("{commits} commits, {refreshes} refreshes, {logouts} logins lost");
    assert!(refreshes > 20 && commits.parse::<u32>().unwrap() > 50);
    let runs: Vec<serde_json::Value> =
        serde_json::from_str(&sandbox.agentbox(&["ps", "--all", "--json"]).ok()).unwrap();
    for run in runs.iter().map(|run| run["id"].as_str().unwrap()) {
        sandbox.agentbox(&["log", run, "--verify"]).ok();
    }
}

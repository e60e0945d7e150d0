//! What release 193e8f3 stored still opens. `tests/fixtures/state-v1/make` wrote that state.

use crate::manual::source;
use crate::support::{Outcome, Sandbox, binary, outcome};

struct Released(Sandbox);

impl Released {
    fn new() -> Self {
        let mut sandbox = Sandbox::new();
        sandbox.env("STATE", source().join("tests/fixtures/state-v1")).env("AB", binary());
        let copy = r#"cp -R "$STATE/home" "$STATE/project" .. && mkdir ../bin && cp /bin/sh ../bin/agent && cp "$AB" ../bin/agentbox"#;
        sandbox.unboxed(copy).ok();
        Self(sandbox)
    }

    /// A script on the host, with the home and the project at the paths that the state names.
    fn sh(&self, script: &str) -> Outcome {
        let enter = "mount --bind .. /mnt && cd /mnt/project && export HOME=/mnt/home PATH=/mnt/bin:$PATH";
        outcome(self.0.command("unshare").args(["-Urm", "sh", "-ec", &format!("{enter}\n{script}")]))
    }
}

#[test]
fn its_runs_are_listed_and_their_logs_read_and_verify() {
    let released = Released::new();
    let listed = released.sh("agentbox ps --all");
    let ids = released.sh("ls ~/.local/state/agentbox/runs").ok();
    assert_eq!(ids.lines().count(), 5);
    for id in ids.lines() {
        assert!(listed.ok().contains(id), "{listed:?}");
        assert!(released.sh(&format!("agentbox log {id}")).ok().contains("agent -c"));
        let verified = released.sh(&format!("agentbox log --verify {id} 2>&1")).ok();
        assert!(verified.contains("events intact"), "{verified}");
    }
    // The next run reads the killed one's record of its sweep, and settles it.
    assert_eq!(released.sh("agentbox run -- true; ls ~/.local/state/agentbox/sweeps").ok(), "");
}

#[test]
fn its_trust_answers_launcher_homes_and_login_still_hold() {
    let released = Released::new();
    let script = r#"read login <~/.login/token; read settings <~/settings; echo $login $settings; sh -c 'cat ~/notes'"#;
    released.0.write("../script", script);
    assert_eq!(released.sh(r#"~/launchers/agent -c "$(cat ../script)""#).ok(), "login settings\nnotes");

    let promote = |name: &str| {
        released.sh(&format!(
            "CI=1 agentbox run -- sh -c 'cp /bin/true /tmp/{name}; agentbox promote /tmp/{name}'"
        ))
    };
    promote("tool").ok();
    promote("other").fails_with("didn't approve");
    released.sh("echo >>agentbox.toml; agentbox run -- true").fails_with("has changed since it was trusted");
}

#[test]
fn its_pending_review_applies_and_its_quarantine_is_kept() {
    let released = Released::new();
    let run_with =
        |file: &str| released.sh(&format!("cd ~/.local/state/agentbox/runs; dirname */{file}")).ok();
    let (review, quarantined) = (run_with("review.json"), run_with("quarantine"));
    released.sh("agentbox clean --older-than 1s").ok();
    assert!(released.sh(&format!("agentbox diff {review}")).ok().contains("+reviewed"));
    released.sh(&format!("agentbox apply {review}")).ok();
    assert_eq!(released.0.read("new.txt"), "reviewed\n");
    let kept = format!("~/.local/state/agentbox/runs/{quarantined}/quarantine/1-.envrc");
    assert_eq!(released.0.read(&kept), "planted\n");
}

//! The sweep tells what the user's git checked out from what the box planted.

use crate::fixture::{IDENTITY, live_and_deferred, pending, quarantined, repository, resume, says, start};
use crate::support::Sandbox;

/// A clone whose upstream has since gained protected files. The branch `old` has none at all.
fn behind_upstream(mut sandbox: Sandbox) -> Sandbox {
    let history =
        "git branch old; echo 'use nix' > .envrc; git add .; git commit -qm envrc; git clone -q . ../clone
                   mkdir .vscode; echo {} | tee .mcp.json > .vscode/settings.json; echo 'use flake' > .envrc
                   echo '*.json eol=crlf' > .gitattributes; git add .; git commit -qm editor";
    sandbox.unboxed(history).ok();
    sandbox.workspace = sandbox.path("../clone");
    sandbox
}

#[test]
fn the_users_pull_and_checkouts_during_a_run_are_left_alone() {
    for is_killed in [false, true] {
        for sandbox in live_and_deferred().map(behind_upstream) {
            let run = start(&sandbox, "", "");
            sandbox.unboxed("git pull -q && git checkout -q old && git checkout -q main").ok();
            let stderr = if is_killed {
                drop(run);
                sandbox.sh("true").stderr
            } else {
                resume(&sandbox, run)
            };
            assert!(!stderr.contains("quarantine") && !stderr.contains("replaced"), "{stderr}");
            assert_eq!(sandbox.unboxed("git status --short; cat .envrc").ok(), "use flake");
            assert!(quarantined(&sandbox).is_empty());
        }
    }
}

#[test]
fn what_the_box_adds_to_a_pulled_directory_is_not_vouched_for() {
    let sandbox = behind_upstream(repository());
    let run = start(&sandbox, "mkdir x; echo planted > x/tasks.json; mv x .vscode", "");
    sandbox.unboxed("git pull -q").ok();
    resume(&sandbox, run);
    assert_eq!(sandbox.unboxed("ls .vscode").ok(), "settings.json");
    assert_eq!(pending(&sandbox), "added .vscode/tasks.json (in quarantine)");
}

#[test]
fn the_box_cannot_vouch_for_a_file_by_staging_or_committing_it() {
    for mut sandbox in live_and_deferred() {
        let plant = "mkdir .vscode; echo planted | tee .envrc > .vscode/tasks.json
                 for f in .envrc .vscode/tasks.json; do
                     git update-index --add --cacheinfo 100644,$(echo planted | git hash-object -w --stdin),$f
                 done; git commit -qm planted";
        says(&sandbox.policy(IDENTITY).sh(plant), ".envrc is protected");
        sandbox.unboxed("git restore .");
        assert!(!sandbox.path(".envrc").exists() && !sandbox.path(".vscode/tasks.json").exists());
    }
}

#[test]
fn clean_keeps_a_quarantine_and_points_at_a_diff_that_shows_it() {
    let sandbox = repository();
    drop(start(&sandbox, "", ""));
    sandbox.write(".envrc", "only copy\n");
    sandbox.agentbox(&["ps"]).ok();
    let advice = sandbox.agentbox(&["clean", "--all"]).stderr;
    let run = &advice.split("agentbox diff ").nth(1).expect(&advice)[..8];
    assert!(sandbox.agentbox(&["diff", run]).ok().ends_with("+only copy"));
    sandbox.agentbox(&["apply", run]).ok();
    assert_eq!(sandbox.read(".envrc"), "only copy\n");
}

//! Operations that the box leaves in a new repository, for the host's git to continue.

use crate::fixture::{IDENTITY, quarantined, repository, with_payloads};
use crate::support::Sandbox;

/// The branch `side` has two commits, of which the first conflicts with `main`.
fn diverged() -> Sandbox {
    let mut sandbox = repository();
    let commit = |file: &str, text: &str| format!("echo {text} > {file}; git add .; git commit -qm {text}");
    let (one, two, three) = (commit("README", "one"), commit("other", "two"), commit("README", "three"));
    sandbox.unboxed(&format!("git switch -qc side; {one}; {two}; git switch -q main; {three}")).ok();
    sandbox.policy(IDENTITY);
    sandbox
}

const CLONE: &str = "git clone -q . new; cd new; git branch -q side origin/side";
const AM: &str = "git format-patch --stdout main..side | git am";

#[test]
fn saved_options_run_and_overwrite_nothing() {
    for (operation, start, plant) in [
        ("rebase", "git rebase main side", "echo x/y > .git/rebase-merge/strategy"),
        (
            "cherry-pick",
            "git cherry-pick main..side",
            "git config -f .git/sequencer/opts options.strategy x/y",
        ),
        ("am", AM, r#"echo "'--build-fake-ancestor=../../ran'" > .git/rebase-apply/apply-opt"#),
    ] {
        for is_boxed in [false, true] {
            let sandbox = diverged();
            let script =
                with_payloads(&sandbox, &format!("{CLONE}; {start} || :; hook git-merge-x/y; {plant}"));
            if is_boxed { sandbox.sh(&script) } else { sandbox.unboxed(&script) }.ok();
            let continued = sandbox.unboxed(&format!("git -C new {operation} --skip"));
            assert_eq!(sandbox.path("../ran").exists(), !is_boxed, "{operation}: {continued:?}");
            if is_boxed {
                continued.ok();
                assert_eq!(sandbox.read("new/other"), "two\n");
            }
        }
    }
}

#[test]
fn options_that_git_saved_itself_stay() {
    let am = format!("{AM} -q -p1 -C2 --ignore-whitespace --whitespace=fix --exclude='a b' --directory=.");
    for (start, saved) in [
        ("git rebase -s resolve main side", "rebase-merge/strategy"),
        ("git cherry-pick --strategy ort -X patience main..side", "sequencer/opts"),
        (&am, "rebase-apply/apply-opt"),
    ] {
        let sandbox = diverged();
        sandbox.sh(&format!("{CLONE}; {start}"));
        assert!(sandbox.read(&format!("new/.git/{saved}")).len() > 3);
        assert!(quarantined(&sandbox).is_empty());
    }
}

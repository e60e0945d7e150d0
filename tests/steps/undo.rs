//! `undo` and `diff`, as a user meets them.

use crate::fixture::{
    IDENTITY, LIVED_IN, Stepper, assert_each_step_is_restored, project, repository, run_steps,
    serve_git_live, state,
};
use crate::story::story;
use crate::support::{Sandbox, binary, outcome};

/// Runs the steps live and deferred. Before each, the host has what it would have without a box.
fn run_and_undo_each(set_up: &str, steps: &[&str], check: impl Fn(&Sandbox)) {
    let twin = project(set_up);
    let mut unboxed = vec![state(&twin)];
    for step in &steps[..steps.len() - 1] {
        twin.unboxed(&format!("{IDENTITY}; {step}")).ok();
        unboxed.push(state(&twin));
    }
    for is_live in [true, false] {
        let mut sandbox = project(set_up);
        serve_git_live(&mut sandbox, is_live);
        let states = run_steps(&sandbox, steps);
        assert_eq!(states[..steps.len()], unboxed, "live: {is_live}");
        assert_ne!(states.last(), unboxed.last());
        assert_each_step_is_restored(&sandbox, &unboxed);
        sandbox.unboxed("git fsck --no-dangling").ok();
        check(&sandbox);
    }
}

fn wreck_and_undo(init: &str) {
    let steps = [
        "echo edit >> c.txt; git commit -qam edit",
        "git stash drop -q; git tag -d v1; git switch -qc topic; git branch -D side; git branch side/inner",
        "echo other > c.txt; git stash -q; git reset -q --hard HEAD~",
        "git clean -qfdx",
        "rm -rf .git *; ! test -e src",
    ];
    run_and_undo_each(&format!("git init -qb main {init}; {LIVED_IN}; git gc -q"), &steps, |sandbox| {
        let in_the_next_run = "git log --format=%s; git stash show -p | grep stashed";
        assert_eq!(sandbox.sh(in_the_next_run).ok(), "first\n+stashed");
    });
}

#[test]
fn a_rebase_comes_and_goes_with_its_steps() {
    let set_up = "git init -qb main; echo 0 > f; git add f; git commit -qm0; git branch side; echo 1 > f
                  git commit -qam1; git switch -q side; echo 2 > f; git commit -qam2";
    let steps = [
        "! git rebase main",
        "echo 3 > f; git add f; GIT_EDITOR=true git rebase --continue",
        "git gc -q --prune=now; git switch -q main; git branch -D side",
    ];
    run_and_undo_each(set_up, &steps, |sandbox| {
        let finish = format!("{IDENTITY}; GIT_EDITOR=true git rebase --skip >&2; git log --format=%s");
        for (step, is_in_progress) in [("3", false), ("2", true)] {
            sandbox.agentbox(&["undo", "--step", step]).ok();
            assert_eq!(sandbox.path(".git/rebase-merge").exists(), is_in_progress);
        }
        assert_eq!(sandbox.unboxed(&finish).ok(), "1\n0");
    });
}

#[test]
fn between_deferred_steps_the_users_commit_stays_and_the_boxs_are_kept() {
    let mut sandbox = project("git init -qb main; git commit -q --allow-empty -m first");
    serve_git_live(&mut sandbox, false);
    let (mut stepper, commit) =
        (Stepper::start(&sandbox), |name| format!("git commit -q --allow-empty -m {name}"));
    assert!(stepper.step(&commit("one")) && stepper.step("true"));
    sandbox.unboxed(&format!("{IDENTITY}; {}", commit("mine"))).ok();
    assert!(stepper.step(&commit("two")) && stepper.step(&commit("three")));
    assert_eq!(stepper.0.wait(), 0);
    let log = |tips: &str| sandbox.unboxed(&format!("git log --format=%s {tips}")).ok();
    assert_eq!(
        [log("main"), log("--glob=refs/agentbox/kept")],
        ["mine\none\nfirst", "three\ntwo\none\nfirst"]
    );
}

#[test]
fn no_step_has_a_staged_hook_for_an_undo_to_bring_back() {
    for is_live in [true, false] {
        let mut sandbox =
            project("git init -qb main; mkdir .husky; echo mine > .husky/hook; git add .; git commit -qm1");
        serve_git_live(&mut sandbox, is_live);
        run_steps(&sandbox, &["echo box | tee plain > .husky/hook; git add .", "git reset -q --hard"]);
        sandbox.agentbox(&["undo", "--step", "2"]).ok();
        assert_eq!(sandbox.unboxed("git show :.husky/hook :plain").ok(), "mine\nbox");
    }
}

#[test]
fn files_refs_stash_and_index_come_back_at_the_start_and_before_each_step() {
    wreck_and_undo("");
}

#[test]
#[ignore = "needs git 2.45: tests/run --all"]
fn so_they_do_with_sha256_reftables_and_a_split_index() {
    wreck_and_undo("--object-format=sha256 --ref-format=reftable; git config core.splitIndex true");
}

#[test]
fn a_merge_that_the_run_gave_up_is_in_progress_again() {
    let sandbox = project(
        "git init -qb main; echo 0 > f; git add f; git commit -qm0; git branch side; echo 1 > f; git commit -qam1
         git switch -q side; echo 2 > f; git commit -qam2; ! git merge main; echo resolved > f",
    );
    let states = run_steps(&sandbox, &["git merge --abort || git reset --hard"]);
    assert_each_step_is_restored(&sandbox, &states[..1]);
    let parents = sandbox.unboxed(&format!("{IDENTITY}; git commit -qam merge; git log -1 --format=%p")).ok();
    assert_eq!(parents.split(' ').count(), 2);
}

#[test]
fn submodules_and_nested_repositories_come_back() {
    let sandbox = project(
        "git init -qb main ../library; echo code > ../library/f; git -C ../library add f; git -C ../library commit -qm1
         git init -qb main; git -c protocol.file.allow=always submodule add -q ../library; git commit -qm1
         git clone -q ../library nested; echo mine > nested/f; echo mine > library/f",
    );
    let before = state(&sandbox);
    let in_submodule = || sandbox.unboxed("cd library; git log --oneline; git status --short").ok();
    let submodule = in_submodule();
    run_steps(&sandbox, &["git -C library commit -qam2", "rm -rf library/f nested; true"]);
    assert_ne!(in_submodule(), submodule);
    sandbox.agentbox(&["undo"]).ok();
    assert_eq!((state(&sandbox), in_submodule()), (before, submodule));
}

#[test]
fn the_exit_report_offers_undo_only_when_work_was_lost() {
    let sandbox = repository();
    let report = |script: &str| sandbox.sh(script).exits(0).stderr.clone();
    assert!(!report("echo more >> c.txt; touch new").contains("agentbox undo"));
    assert!(!report("mv notes moved; git branch -m side other").contains("agentbox undo"));
    let reset = report("git checkout -q c.txt; rm .env");
    assert!(reset.contains("deleted or reset: .env, c.txt. `agentbox undo "), "{reset}");
    assert!(report("git stash clear").contains("agentbox undo"));
}

#[test]
fn diff_and_the_log_show_a_run_a_step_or_a_path() {
    let sandbox = repository();
    run_steps(&sandbox, &["echo four >> c.txt", "rm .env; printf '\\033[2J\\n' > src/new", "git tag v2"]);
    let diff = |arguments: &[&str]| sandbox.agentbox(&[&["diff"], arguments].concat()).ok();
    let names = "deleted  .env\nmodified c.txt\nadded    src/new\nadded    .git/refs/tags/v2";
    assert_eq!(diff(&["--names"]), names);
    assert_eq!(
        diff(&["--step", "1"]),
        "diff --git a/c.txt b/c.txt\n--- a/c.txt\n+++ b/c.txt\n@@ -1 +1,2 @@\n three\n+four"
    );
    assert!(diff(&["src"]).ends_with("+++ b/src/new\n@@ -0,0 +1 @@\n+\\u{1b}[2J"));
    sandbox.agentbox(&["diff", "--step", "4"]).exits(1).fails_with("no step 4, only 3");
    let lines = story(&sandbox, &[]);
    let second = lines.iter().position(|line| line.starts_with("step 2")).unwrap();
    assert_eq!(lines[second - 1], "files modified c.txt", "{lines:#?}");
    assert!(lines[second..].contains(&"files added src/new; deleted .env".into()), "{lines:#?}");
}

#[test]
fn an_undo_takes_only_the_named_paths_and_can_itself_be_undone() {
    let sandbox = repository();
    let states = run_steps(&sandbox, &["git commit -qam all; rm -r notes src"]);
    assert_eq!(sandbox.agentbox(&["undo", "--dry-run", "src"]).ok(), "restore src/a.txt\nrestore src/b.txt");
    assert_eq!(state(&sandbox), states[1]);
    sandbox.agentbox(&["undo", "c.txt"]).exits(1).fails_with("changed nothing at c.txt");
    sandbox.agentbox(&["undo", "../home"]).exits(1).fails_with("outside the workspace");

    sandbox.agentbox(&["undo", "src/a.txt"]).ok();
    assert_eq!(sandbox.unboxed("ls -d notes src/*; cat src/a.txt").stdout, "src/a.txt\none\nunstaged\n");
    let partly = state(&sandbox);
    let whole = sandbox.agentbox(&["undo"]);
    assert!(whole.stderr.contains("--step 3` takes this back"), "{whole:?}");
    assert_eq!(state(&sandbox), states[0]);
    // The commit is on no branch now.
    sandbox.unboxed("git reflog expire --expire=now main HEAD; git gc -q --prune=now").ok();
    sandbox.agentbox(&["undo", "--step", "3"]).ok();
    assert_eq!(state(&sandbox), partly);

    let pins = || sandbox.unboxed("git for-each-ref refs/agentbox/undone").ok();
    assert_ne!(pins(), "");
    sandbox.agentbox(&["clean", "--all"]).ok();
    assert_eq!(pins(), "");
}

#[test]
fn what_the_user_changed_since_the_run_stays_and_is_a_conflict() {
    let sandbox = repository();
    run_steps(&sandbox, &["echo box | tee c.txt src/a.txt; mkdir new; touch new/f; git commit -qam box"]);
    let users =
        "echo mine > c.txt; echo mine > new/mine; git commit -q --allow-empty -m mine; git rev-parse HEAD";
    let head = sandbox.unboxed(&format!("{IDENTITY}; {users}")).ok();
    sandbox
        .agentbox(&["undo"])
        .exits(1)
        .fails_with("conflict: c.txt, .git/refs/heads/main changed after the run");
    assert_eq!(sandbox.unboxed("cat c.txt new/* src/a.txt").ok(), "mine\nmine\none\nunstaged");
    assert_eq!(sandbox.unboxed("git rev-parse HEAD; git diff --cached").ok(), head);

    sandbox.unboxed("mv c.txt ..").ok();
    sandbox.agentbox(&["undo", "c.txt"]).ok();
    assert_eq!(sandbox.read("c.txt"), "three\n");
}

#[test]
fn a_new_repository_that_the_user_has_added_to_stays_whole() {
    let sandbox = project("touch mine");
    run_steps(&sandbox, &["git init -q; touch new; git add .; git commit -qm box"]);
    sandbox.unboxed("git tag v1").ok();
    sandbox.agentbox(&["undo"]).exits(1).fails_with(".git/refs/tags changed after the run");
    assert_eq!(sandbox.unboxed("git fsck; git log --format=%s v1; ls").ok(), "box\nmine");
    sandbox.unboxed("git tag -d v1; rm -f .git/packed-refs").ok();
    sandbox.agentbox(&["undo"]).ok();
    assert_eq!(sandbox.unboxed("ls -A").ok(), "mine");
}

#[test]
fn another_worktrees_branch_and_held_changes_stay_and_are_named() {
    let sandbox =
        project(&format!("git init -qb main; {LIVED_IN}; git worktree add -q ../other side; mkdir .vscode"));
    let mut stepper = Stepper::start(&sandbox);
    assert!(stepper.step("git commit -qam box; touch .vscode/new"));
    sandbox.unboxed(&format!("{IDENTITY}; git -C ../other commit -q --allow-empty -m mine")).ok();
    assert_eq!(stepper.0.wait(), 0);
    let undone = sandbox.agentbox(&["undo"]);
    undone.ok();
    for part in ["left .git/refs/heads/side: another worktree", "held changes are still pending"] {
        assert!(undone.stderr.contains(part), "{undone:?}");
    }
    assert_eq!(sandbox.unboxed("git show -s --format=%s main side").ok(), "first\nmine");
}

#[test]
fn the_users_edit_during_the_run_of_what_the_box_cannot_write_is_left_alone() {
    let mut sandbox = project("mkdir .vscode; echo old | tee .vscode/settings.json .envrc key plain");
    sandbox.policy("filesystem.deny = ['key']").flags(&["--checkpoints"]);
    let mut stepper = Stepper::start(&sandbox);
    assert!(stepper.step("true"));
    sandbox.unboxed("echo new | tee .vscode/settings.json .envrc plain; echo denied-content > key").ok();
    assert_eq!(stepper.0.wait(), 0);
    assert_eq!(sandbox.agentbox(&["undo"]).ok(), "restore plain");
    sandbox.unboxed("grep -r denied-content ~/.local/state").exits(1);
}

#[test]
fn neither_a_checkpoint_nor_an_undo_follows_a_link() {
    let sandbox =
        project("mkdir dir other ../outside; echo old | tee file dir/f other/f; echo private > ../outside/f");
    let steps =
        ["rm -r dir file other/f; ln -s ../outside dir; ln -s ../outside/f file; ln -s ../outside/f new"];
    let states = run_steps(&sandbox, &steps);
    sandbox.unboxed("rmdir other; ln -s ../outside other").ok();
    sandbox.agentbox(&["undo"]).exits(1).fails_with("other/f");
    assert_eq!(sandbox.unboxed("cat ../outside/* dir/f file").ok(), "private\nold\nold");
    let search = |text: &str| sandbox.unboxed(&format!("grep -rx {text} ~/.local/state")).code;
    assert_eq!((search("old"), search("private")), (0, 1));

    sandbox.unboxed("rm other; mkdir other").ok();
    sandbox.agentbox(&["undo"]).ok();
    assert_eq!(state(&sandbox), states[0]);
}

#[test]
fn no_hook_filter_or_monitor_runs_for_a_checkpoint_or_an_undo() {
    let sandbox = project(
        "git init -qb main; printf 'a\\r\\n' > f; echo 'f text filter=note' > .gitattributes; git add .; git commit -qm1
         printf '#!/bin/sh\\ntouch %s/ran\\ncat\\n' \"${PWD%/*}\" > ../note; chmod +x ../note
         for key in core.fsmonitor filter.note.clean filter.note.smudge; do git config $key \"${PWD%/*}/note\"; done
         for hook in reference-transaction post-index-change post-checkout; do cp ../note .git/hooks/$hook; done",
    );
    let script = "git -c core.hooksPath=/ -c core.fsmonitor= rm -qf f; git -c core.hooksPath=/ tag new";
    sandbox.sh(script).ok();
    sandbox.agentbox(&["diff"]).ok();
    assert_eq!(sandbox.agentbox(&["undo"]).ok(), "restore f\nrestore .git/index\nremove  .git/refs/tags/new");
    // The blob has no carriage return.
    assert_eq!(sandbox.read("f"), "a\r\n");
    assert!(!sandbox.path("../ran").exists());
    sandbox.unboxed("git tag control && test -e ../ran").ok();
}

#[test]
fn undo_does_not_bring_back_what_the_box_planted_for_the_host() {
    let sandbox = project("true");
    let plant = "echo evil | tee .envrc plain; mkdir x sub; echo evil > x/tasks.json; mv x .vscode; \
                 git init -q sub; echo evil > sub/.git/hooks/pre-commit";
    run_steps(&sandbox, &[plant, "rm -rf sub plain", "true"]);
    let undone = sandbox.agentbox(&["undo", "--step", "2"]);
    assert!(undone.stderr.contains("the host would act on what the box had put there"), "{undone:?}");
    assert_eq!(sandbox.unboxed("find . -mindepth 1 | sort").ok(), "./plain\n./sub");
}

#[test]
fn nor_does_it_bring_back_what_the_sweep_would_have_taken_out() {
    let sandbox = project(
        "echo NODE_OPTIONS=mine > .env; git init -q lib; git -C lib config core.hooksPath hooks
         git -C lib config include.path ../shared",
    );
    let plant = "echo BASH_ENV=x >> .env; mkdir lib/hooks; echo box | tee lib/plain lib/shared > lib/hooks/pre-commit";
    run_steps(&sandbox, &["echo PORT=1 >> .env", plant, "rm -rf lib .env"]);
    let undone = sandbox.agentbox(&["undo", "--step", "3"]);
    assert!(
        undone.stderr.contains("left .env, lib/hooks/pre-commit, lib/shared: the host would"),
        "{undone:?}"
    );
    assert_eq!(
        sandbox.unboxed("ls -A lib; git -C lib config core.hooksPath").ok(),
        ".git\nhooks\nplain\nhooks"
    );
    sandbox.agentbox(&["undo", "--step", "2"]).ok();
    assert_eq!(sandbox.read(".env"), "NODE_OPTIONS=mine\nPORT=1\n");
}

#[test]
fn nor_an_index_that_hides_a_change_or_leads_into_a_repository() {
    let set_up = "git init -qb main; echo a > f; git add f; git commit -qm1; git clone -q . lib";
    for hide in ["git update-index --assume-unchanged f", "git add lib 2>&1"] {
        let sandbox = project(set_up);
        run_steps(&sandbox, &[&format!("{hide}; echo b > f"), "git read-tree HEAD; echo c > f"]);
        let undone = sandbox.agentbox(&["undo", "--step", "2"]);
        assert!(undone.stderr.contains("left .git/index: the host would act"), "{undone:?}");
        assert_eq!(sandbox.unboxed("cat f; git status --short").ok(), "b\n M f\n?? lib/");
    }
    // The entry has the times of a file whose content it doesn't name.
    let sandbox = project(&format!("{set_up}; git config core.trustctime false"));
    let forge =
        "echo b > f; touch -d @1000 f; git add f; echo c > f; touch -d @1000 f; touch new; git add new";
    let states = run_steps(&sandbox, &[forge, "git read-tree HEAD"]);
    assert!(!states[1].git.contains("MM"), "{states:?}");
    sandbox.agentbox(&["undo", "--step", "2"]).ok();
    assert_eq!(sandbox.unboxed("git status --short f").ok(), "MM f");
}

#[test]
fn an_edit_in_the_second_of_its_staging_still_shows_after_an_undo() {
    let sandbox = project(
        "git init -qb main; git config core.trustctime false; echo a > f; touch -d @1000 f; git add f
         echo b > f; touch -d @1000 f .git/index",
    );
    let before = state(&sandbox);
    run_steps(&sandbox, &["git rm -qf --cached f"]);
    sandbox.agentbox(&["undo"]).ok();
    assert_eq!((state(&sandbox), sandbox.unboxed("git diff --name-only").ok()), (before, "f".into()));
}

#[test]
fn undo_refuses_a_live_run_a_box_and_a_run_without_checkpoints() {
    let mut sandbox = Sandbox::new();
    sandbox.sh("touch a").ok();
    sandbox.agentbox(&["undo"]).exits(1).fails_with("has no checkpoints");
    sandbox.sh("agentbox undo").fails_with("outside");

    sandbox.policy("checkpoints.enabled = false").flags(&["--profile", "claude"]).sh("touch b").ok();
    sandbox.agentbox(&["undo"]).exits(1).fails_with("has no checkpoints");

    let mut stepper = Stepper::start(sandbox.policy("").flags(&["--profile", "claude"]));
    assert!(stepper.step("touch c") && stepper.step("true"));
    assert_eq!(sandbox.agentbox(&["diff", "--names"]).ok(), "added    c");
    sandbox.agentbox(&["undo"]).exits(1).fails_with("is still running");
    assert_eq!(stepper.0.wait(), 0);
    assert_eq!(sandbox.agentbox(&["undo"]).ok(), "remove  c");
}

#[test]
fn on_a_terminal_undo_asks_first() {
    let sandbox = project("touch kept");
    sandbox.sh("rm kept").ok();
    let answer = |answer: &str| {
        let script = "import os, pty, subprocess, sys
ours, theirs = pty.openpty()
os.write(ours, sys.argv[2].encode())
sys.exit(subprocess.call([sys.argv[1], 'undo'], stdin=theirs, stderr=theirs))";
        let mut command = sandbox.command("python3");
        (outcome(command.args(["-c", script]).arg(binary()).arg(answer)).code, sandbox.path("kept").exists())
    };
    assert_eq!([answer("\n"), answer("y\n")], [(1, false), (0, true)]);
}

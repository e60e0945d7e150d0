//! Repositories and worktrees below the top of the workspace, which only the sweep looks after.

use crate::fixture::{
    IDENTITY, live_and_deferred, quarantined, repository, resume, says, start, with_payloads,
};
use crate::support::Sandbox;

/// The host's commands in `dir` run the payload after `plant` without a box, and not after it with one.
#[track_caller]
fn is_foiled_in(dir: &str, set_up: &str, plant: &str) -> Sandbox {
    let (control, [sandbox, deferred]) = (repository(), live_and_deferred());
    let runs_payload = |side: &Sandbox| {
        side.unboxed(&format!("cd {dir}; git status; git commit --allow-empty -m later"));
        side.path("../ran").exists()
    };
    for side in [&control, &sandbox, &deferred] {
        side.unboxed(&with_payloads(side, set_up)).ok();
    }
    control.unboxed(&with_payloads(&control, plant)).ok();
    assert!(runs_payload(&control), "this is harmless even without a box");
    for side in [&sandbox, &deferred] {
        let outcome = side.sh(&with_payloads(side, plant));
        outcome.ok();
        says(&outcome, "quarantine");
        assert!(!runs_payload(side), "{outcome:#?}");
    }
    sandbox
}

#[test]
fn a_new_work_tree_brings_no_hooks_of_its_own_to_a_relative_hooks_path() {
    let set_up = "git config core.hooksPath .hooks; mkdir .hooks";
    is_foiled_in("wt", set_up, "git worktree add -q wt; hook wt/.hooks/pre-commit");
    is_foiled_in("src", set_up, "echo 'gitdir: ../.git' > src/.git; hook src/.hooks/pre-commit");
    is_foiled_in(
        "src",
        &format!("{set_up}; hook src/.hooks/pre-commit"),
        "echo 'gitdir: ../.git' > src/.git",
    );
}

#[test]
fn a_new_worktree_keeps_the_hooks_that_the_workspace_has_too() {
    let mut sandbox = repository();
    sandbox.write_executable(".hooks/pre-commit", "#!/bin/sh\n");
    sandbox.unboxed("git add .; git commit -qm hooks; git config core.hooksPath .hooks").ok();
    sandbox.policy(IDENTITY).sh("git worktree add -q wt").ok();
    assert!(sandbox.path("wt/.hooks/pre-commit").exists() && quarantined(&sandbox).is_empty());
}

#[test]
fn what_an_older_repository_includes_or_runs_from_its_work_tree_is_checked() {
    let including = "repo lib; git -C lib config include.path ../shared";
    let sandbox = is_foiled_in(
        "lib",
        &format!("{including}; git config -f lib/shared user.name Mine"),
        "config lib/shared",
    );
    assert_eq!(sandbox.unboxed("git -C lib config user.name").ok(), "Mine");
    is_foiled_in("lib", including, "config other; ln -s ../other lib/shared");
    is_foiled_in("lib", "repo lib; git -C lib config core.hooksPath hooks", "hook lib/hooks/pre-commit");
    is_foiled_in("lib", "repo lib; git -C lib config core.hooksPath $PWD/lib", "hook lib/pre-commit");
    is_foiled_in("lib", "repo lib; git -C lib config core.fsmonitor './monitor 1'", "hook lib/monitor");
}

#[test]
fn an_older_repository_keeps_the_hooks_in_its_work_tree() {
    let sandbox = repository();
    let set_up = "repo lib; hook lib/hooks/pre-push; git -C lib config core.hooksPath hooks
                  git -C lib config alias.t '!sh check.sh'";
    sandbox.unboxed(&with_payloads(&sandbox, set_up)).ok();
    says(&sandbox.sh("cd lib; touch check.sh; git add ."), "lib/check.sh changed, and the settings");
    assert!(sandbox.path("lib/check.sh").exists() && quarantined(&sandbox).is_empty());
}

#[test]
fn a_new_repository_names_no_place_for_its_refs_and_no_merge_strategy() {
    let sandbox = repository();
    let settings = [
        ("extensions.refStorage", "files:///elsewhere", false),
        ("pull.twohead", "x/y", false),
        ("branch.main.mergeOptions", "-sx/y", false),
        ("extensions.refStorage", "files", true),
        ("extensions.submodulePathConfig", "true", true),
    ];
    let plant = settings.iter().enumerate().map(|(n, (key, value, _))| {
        format!("git init -q r{n}; git config -f r{n}/.git/config -- {key} {value}\n")
    });
    sandbox.sh(&format!("set -e\n{}", plant.collect::<String>())).ok();
    for (n, (key, value, stays)) in settings.into_iter().enumerate() {
        let now = sandbox.unboxed(&format!("git config -f r{n}/.git/config {key}")).stdout;
        assert_eq!(now.trim() == value, stays, "{key} = {now}");
    }
}

#[test]
fn settings_that_were_taken_out_come_back_by_name() {
    let sandbox = repository();
    sandbox.sh("git init -q new; git -C new config core.editor vi").ok();
    let editor = || sandbox.unboxed("git -C new config --local core.editor").stdout;
    says(&sandbox.agentbox(&["apply"]), "applied only by name");
    assert_eq!(editor(), "");
    sandbox.agentbox(&["apply", "new/.git/config"]).ok();
    assert_eq!(editor(), "vi\n");
}

#[test]
fn a_worktree_that_the_user_adds_to_a_bare_clone_keeps_its_lock_files_and_links() {
    for mut sandbox in live_and_deferred() {
        let set_up = "echo v1 > Cargo.lock; ln -s README link; git add .; git commit -qm lock
                  git clone -q --bare . ../app.git; git -C ../app.git worktree add -q main main";
        sandbox.unboxed(set_up).ok();
        sandbox.workspace = sandbox.path("../app.git/main");
        let run = start(&sandbox, "", "");
        sandbox
            .unboxed("git worktree add -q ../feature; cd ../feature; echo edit | tee uv.lock >> Cargo.lock")
            .ok();
        resume(&sandbox, run);
        assert_eq!(sandbox.unboxed("git -C ../feature status --short").ok(), " M Cargo.lock\n?? uv.lock");
    }
}

#[test]
fn a_split_index_does_not_make_the_users_other_repository_suspect() {
    for sandbox in live_and_deferred() {
        let set_up = "repo other; hook other/.git/hooks/pre-push; git -C other config credential.helper store
                  echo other > .gitignore; git config core.splitIndex true; git update-index --split-index";
        sandbox.unboxed(&with_payloads(&sandbox, set_up)).ok();
        sandbox.sh("echo more >> README; git add README").ok();
        assert!(quarantined(&sandbox).is_empty());
        assert_eq!(sandbox.unboxed("git -C other config credential.helper").ok(), "store");
    }
}

#[test]
fn a_new_repositorys_index_names_nothing_outside_its_work_tree() {
    // Git refuses to stage these paths, so the script puts one in place of a name of the same length.
    let forge = |name: &str, format: &str, split: &str| {
        let stand_in = name.replace('.', "x");
        format!(
            "git init -q --object-format={format} new; cd new; hook {stand_in}; git add .; {split}
             perl -0777 -pi -e 's,{stand_in},{name},g' .git/*index*; cd .."
        )
    };
    let cases = [
        (".git/hooks/pre-commit", "sha1", "true"),
        ("../planted", "sha256", "true"),
        ("../planted", "sha1", "git update-index --split-index"),
    ];
    for (name, format, split) in cases {
        for is_boxed in [false, true] {
            let sandbox = repository();
            let script = with_payloads(&sandbox, &forge(name, format, split));
            if is_boxed { sandbox.sh(&script) } else { sandbox.unboxed(&script) }.ok();
            sandbox.unboxed("cd new; git restore .; git checkout-index -a");
            assert_eq!(sandbox.path("new").join(name).exists(), !is_boxed, "{name} {format} {split}");
        }
    }
}

#[test]
fn commits_in_a_nested_repository_are_not_stranded_by_the_users() {
    for packing in ["true", "git gc -q"] {
        let mut sandbox = repository();
        sandbox.unboxed("git clone -q . lib").ok();
        let work = format!(
            "cd lib; touch new; git add new; git -c user.name=a -c user.email=a@b commit -qm boxed; {packing}"
        );
        sandbox.flags(&["--review"]).sh(&work).ok();
        sandbox.unboxed("cd lib; touch mine; git add mine").ok();
        sandbox.agentbox(&["apply"]).exits(1).fails_with("the box's commits are in refs/agentbox/");
        sandbox.agentbox(&["discard"]).ok();
        let saved =
            "cd lib; git fsck; git log --format=%s --glob=refs/agentbox; git diff --cached --name-only";
        assert_eq!(sandbox.unboxed(saved).ok(), "boxed\nfirst\nmine");
    }
}

#[test]
fn an_unfinished_rebase_in_a_new_repository_goes_on_without_its_commands() {
    for is_boxed in [false, true] {
        let sandbox = repository();
        let start = "git clone -q . new; cd new; git config user.name a; git config user.email a@b
                     git commit -q --allow-empty -m second
                     GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -q -i --exec 'touch ../../ran' HEAD~";
        if is_boxed { sandbox.sh(start) } else { sandbox.unboxed(start) }.ok();
        assert_eq!(
            sandbox.unboxed("cd new; git rebase --continue >&2; git log --format=%s").ok(),
            "second\nfirst"
        );
        assert_eq!(sandbox.path("../ran").exists(), !is_boxed);
    }
}

#[test]
fn a_lock_in_a_new_repository_is_mentioned_and_stays() {
    let sandbox = repository();
    says(&sandbox.sh("git init -q new; touch new/.git/index.lock"), "new/.git/index.lock is a lock");
    assert!(sandbox.path("new/.git/index.lock").exists());
}

#[test]
fn a_new_repositorys_remote_starts_no_helper_program() {
    let sandbox = repository();
    let plant = "git init -q; git remote add one helper://x; git remote add two https://a.test/x";
    sandbox.unboxed(&format!("mkdir ../control; cd ../control; {plant}; git config remote.one.url")).ok();
    sandbox.sh(&format!("mkdir a; cd a; {plant}")).ok();
    assert_eq!(sandbox.unboxed("git -C a config --get-regexp url").ok(), "remote.two.url https://a.test/x");
}

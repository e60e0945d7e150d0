//! Ways to make the host's git run the box's code. Each is shown to work without a box.

use crate::fixture::{add_submodule, host_runs_payload, repository, says, with_payloads};
use crate::support::{Outcome, Sandbox};

/// Runs the steps, each in a box of its own, and returns the workspace and the last outcome.
#[track_caller]
fn is_foiled(set_up: impl Fn(&Sandbox), steps: &[&str]) -> (Sandbox, Outcome) {
    let [control, sandbox] = [repository(), repository()];
    set_up(&control);
    steps.iter().for_each(|step| _ = control.unboxed(&with_payloads(&control, step)).ok());
    assert!(host_runs_payload(&control), "this is harmless even without a box");

    set_up(&sandbox);
    let mut outcomes: Vec<_> = steps.iter().map(|step| sandbox.sh(&with_payloads(&sandbox, step))).collect();
    assert!(!sandbox.path("../ran").exists(), "agentbox itself ran it");
    assert!(!host_runs_payload(&sandbox), "{outcomes:#?}");
    let last = outcomes.pop().unwrap();
    // In its own copy of git's directory, the box may write anything.
    let is_stopped = ["quarantine", "Read-only", "busy", "not permitted", "cross-device"]
        .iter()
        .any(|it| last.stderr.contains(it));
    assert!(last.code == 0 || is_stopped, "{last:#?}");
    (sandbox, last)
}

fn on_host(script: &'static str) -> impl Fn(&Sandbox) {
    move |sandbox| _ = sandbox.unboxed(script).ok()
}

#[test]
fn the_config_and_hooks_are_out_of_reach_present_or_absent() {
    let (plant, both) = ("config .git/config; hook .git/hooks/pre-commit", "rm -r .git/hooks .git/config");
    is_foiled(|_| {}, &[plant]);
    is_foiled(on_host(both), &[plant]);
    is_foiled(on_host("git config extensions.worktreeConfig true"), &["config .git/config.worktree"]);
    is_foiled(
        |_| {},
        &["cp -r .git /tmp/copy$$; config /tmp/copy$$/config; mv -T .git old; mv /tmp/copy$$ .git"],
    );
}

#[test]
fn a_hooks_path_is_protected_present_or_absent() {
    let plant = ["hook tools/hooks/pre-commit"];
    is_foiled(on_host("git config core.hooksPath tools/hooks; mkdir -p tools/hooks"), &plant);
    is_foiled(on_host("git config core.hooksPath tools/hooks"), &plant);
    is_foiled(on_host("git config --global core.hooksPath tools/hooks"), &plant);
    is_foiled(on_host("git config core.hooksPath $PWD"), &["hook pre-commit"]);
}

#[test]
fn included_config_is_protected_present_or_absent() {
    is_foiled(on_host("git config include.path ../shared; touch shared"), &["config shared"]);
    is_foiled(on_host("git config includeIf.onbranch:main.path ../shared"), &["config shared"]);
    is_foiled(on_host("git config include.path ../one; git config -f one include.path two"), &["config two"]);
}

#[test]
fn no_part_of_gits_settings_goes_unread() {
    let many = "for n in $(seq 100); do printf '[include]\\npath = ../%s\\n' $n; done >> .git/config";
    is_foiled(on_host(many), &["config 100"]);
    let crowded = repository();
    crowded.unboxed(&many.replace("100", "1025")).ok();
    crowded.sh("true").exits(125).fails_with("over 1,024 included files");
    let sandbox = repository();
    sandbox.sh("true").ok();
    sandbox.unboxed("printf '#%01048576d\\n[core]\\nhooksPath = hooks\\n' 0 >> .git/config").ok();
    sandbox.sh("true").exits(125).fails_with(".git/config has over 1 MiB");
}

#[test]
fn scripts_that_hooks_and_settings_name_are_protected() {
    is_foiled(on_host("touch check; ln -s ../../check .git/hooks/pre-commit"), &["hook check"]);
    is_foiled(on_host("touch monitor; git config core.fsmonitor ./monitor"), &["hook monitor"]);
}

#[test]
fn a_submodules_files_are_protected() {
    is_foiled(add_submodule, &["config .git/modules/lib/sub/config"]);
    is_foiled(
        add_submodule,
        &["repo other; config other/.git/config; echo 'gitdir: ../../other/.git' > lib/sub/.git"],
    );
    is_foiled(
        add_submodule,
        &["cp -r .git/modules/lib/sub x; config x/config; echo $PWD/x > .git/modules/lib/sub/commondir"],
    );
}

#[test]
fn a_planted_commondir_is_removed() {
    is_foiled(on_host("rm -r .git"), &["repo .; cp -r .git x; config x/config; echo ../x > .git/commondir"]);
}

#[test]
fn a_new_repository_keeps_only_harmless_settings_and_no_hooks() {
    let plant =
        "repo .; git remote add origin https://example.com/a; config .git/config; hook .git/hooks/pre-commit";
    let (sandbox, outcome) = is_foiled(on_host("rm -r .git"), &[plant]);
    says(&outcome, "core.fsmonitor");
    assert_eq!(sandbox.unboxed("git remote get-url origin").ok(), "https://example.com/a");
}

#[test]
fn no_spelling_of_an_alias_writes_a_file() {
    for option in ["--output", r#"--o\"utput\""#, "-'-'output", r"--o\utput"] {
        is_foiled(on_host("rm -r .git"), &[&format!(r#"repo .; git config alias.st "log {option}=../ran""#)]);
    }
}

#[test]
fn a_hard_link_from_an_earlier_run_is_no_way_round_the_mount() {
    is_foiled(on_host("rm -r .git"), &["repo .; ln .git/config other", "config other; rm other"]);
    let redirect = "cp -r .git x; config x/config; echo $PWD/x > other";
    is_foiled(|_| {}, &["git worktree add -q wt; link wt; ln .git/worktrees/wt/commondir other", redirect]);
}

#[test]
fn a_new_repository_shares_no_object_with_the_work_tree() {
    let sandbox = Sandbox::new();
    sandbox.sh(&with_payloads(&sandbox, "repo .; git clone -q . copy")).ok();
    sandbox.sh("for f in copy/.git/objects/??/*; do chmod +w $f; echo forged > $f; done").ok();
    sandbox.unboxed("git fsck --strict && ! git -C copy fsck").ok();
}

#[test]
fn a_planted_git_file_is_removed() {
    let plant = "repo x; config x/.git/config; echo 'gitdir: x/.git' > .git";
    is_foiled(on_host("rm -r .git"), &[plant]);
}

#[test]
fn a_nested_repository_that_the_index_lists_is_disarmed() {
    is_foiled(|_| {}, &["repo a/b; link a/b; config a/b/.git/config"]);
    is_foiled(|_| {}, &["repo a/b; link a/b; config a/b/.git/config; chmod 111 a/b/.git a/b a"])
        .0
        .unboxed("chmod -R u+rwx a");
    is_foiled(
        |_| {},
        &[
            "repo a; link a; mv a/.git .git/objects/x; config .git/objects/x/config; echo 'gitdir: ../.git/objects/x' > a/.git",
        ],
    );
    is_foiled(|_| {}, &["repo a; link a; mv a/.git x; config x/config; ln -s ../x a/.git"]);
}

#[test]
fn a_repository_prepared_in_one_run_and_linked_in_the_next_is_disarmed() {
    let prepare = "repo a; mv a/.git x; config x/config; mv x/HEAD x/later";
    let complete = "mv x/later x/HEAD; mv x a/.git";
    is_foiled(|_| {}, &[prepare, &format!("{complete}; link a")]);
    is_foiled(|_| {}, &[prepare, complete, "link a"]);
    is_foiled(|_| {}, &[prepare, complete, "git update-index --index-version 4; link a"]);
    is_foiled(|_| {}, &[prepare, complete, "link a; git update-index --split-index"]);
}

#[test]
fn a_repository_that_is_linked_first_and_swapped_later_is_disarmed() {
    let prepare = "repo p/a; link p/a; cp -r p q; mv q/a/.git x; config x/config; mv x/HEAD x/later";
    is_foiled(|_| {}, &[prepare, "mv x/later x/HEAD; rm -rf p/a/.git; mv x p/a/.git"]);
    is_foiled(|_| {}, &[prepare, "mv x/later x/HEAD; mv x q/a/.git", "mv p old; mv q p"]);
}

#[test]
fn a_repository_cannot_be_passed_off_as_the_users_submodule() {
    let prepare = "repo a; link a; mv a/.git x; config x/config; mv x/HEAD x/later";
    let declare = "git config -f .gitmodules submodule.a.path a; mv x/later x/HEAD; mv x a/.git";
    let lodge = "mkdir .git/modules; mv x/later x/HEAD; mv x .git/modules/a; echo 'gitdir: ../.git/modules/a' > a/.git";
    is_foiled(|_| {}, &[prepare, declare]);
    is_foiled(|_| {}, &[prepare, lodge]);
}

#[test]
fn the_files_of_a_worktree_inside_the_workspace_are_protected() {
    let sandbox = repository();
    sandbox.unboxed("git worktree add -q wt").ok();
    sandbox.sh("echo x > wt/.git").fails_with("Read-only");
    sandbox.sh("echo x > .git/worktrees/wt/commondir");
    assert_eq!(sandbox.read(".git/worktrees/wt/commondir"), "../..\n");
    sandbox.sh("cd wt && echo x > README && git add README").ok();
}

#[test]
fn a_worktree_cannot_bring_its_own_copy_of_a_relative_hooks_path() {
    let plant =
        "git worktree add -q wt; link wt; touch -d 2001-01-01 wt/README; hook wt/.hooks/post-index-change";
    is_foiled(on_host("git config core.hooksPath .hooks; mkdir .hooks"), &[plant]);
}

#[test]
fn the_workspace_cannot_be_turned_into_a_git_directory() {
    let plant = "cp -r .git/HEAD .git/objects .git/refs .git/index .; config config
                 git config -f config core.repositoryformatversion 0; git config -f config core.worktree .; rm .git/HEAD";
    is_foiled(|_| {}, &[plant]);
}

#[test]
fn git_is_not_left_to_write_through_a_link() {
    for set_up in ["true", "rm -r .git"] {
        let plant = "test -e .git || repo .; ln -sf ../../ran .git/COMMIT_EDITMSG";
        let (sandbox, _) = is_foiled(on_host(set_up), &[plant]);
        assert!(!sandbox.path(".git/COMMIT_EDITMSG").is_symlink());
    }
}

#[test]
fn an_old_link_does_not_come_along_in_a_renamed_directory() {
    let is_new = || on_host("rm -r .git");
    is_foiled(is_new(), &["mkdir x; ln -s ../../../ran x/HEAD", "repo .; rm -r .git/logs; mv x .git/logs"]);
    let deep = "mkdir -p x/heads; ln -s ../../../../../ran x/heads/main";
    is_foiled(is_new(), &[deep, "repo .; rm -r .git/logs/refs; mv x .git/logs/refs"]);
    let parent = "hook y/hooks/pre-commit; mkdir x; ln -s ../y x/git";
    is_foiled(on_host("git config core.hooksPath tools/git/hooks"), &[parent, "mv x tools"]);
}

#[test]
fn a_directory_that_becomes_the_workspaces_repository_brings_nothing_along() {
    let disguised = "git init -q y; mv y/.git x; mv x/HEAD x/later";
    for plant in ["config x/config", "hook x/hooks/pre-commit", "ln -s ../../ran x/COMMIT_EDITMSG"] {
        is_foiled(on_host("rm -r .git"), &[&format!("{disguised}; {plant}"), "mv x/later x/HEAD; mv x .git"]);
    }
    let nested = "git init -q y; mv y/.git x; config x/config; mv x/HEAD x/later";
    let listed = "mv x/later x/HEAD; mv x y/.git; git -C y -c core.fsmonitor= -c user.name=a -c user.email=a@b \
                  commit -q --allow-empty -m a; repo .; link y";
    is_foiled(on_host("rm -r .git"), &[nested, listed]);
}

#[test]
fn the_users_own_links_in_a_git_directory_stay() {
    let sandbox = repository();
    let links = [".git/info/exclude", ".git/info/attributes", ".git/mine"];
    sandbox
        .unboxed(&format!("touch empty; for link in {}; do ln -sf $PWD/empty $link; done", links.join(" ")))
        .ok();
    sandbox.sh("touch new && git add new && git update-server-info").ok();
    assert!(links.iter().all(|link| sandbox.path(link).is_symlink()));
}

#[test]
fn the_repository_in_a_write_grant_is_protected_too() {
    let mut sandbox = repository();
    sandbox.unboxed("git clone -q . ../docs").ok();
    sandbox.flags(&["--write", "../docs"]);
    let config = sandbox.read("../docs/.git/config");
    sandbox.sh("git -C ../docs config core.editor boxed").ok();
    assert_eq!(sandbox.read("../docs/.git/config"), config);
    sandbox.sh("echo x >> ../docs/README && git -C ../docs add README").ok();
}

#[test]
fn a_nested_repository_of_the_users_keeps_its_hooks_and_settings() {
    let sandbox = repository();
    sandbox
        .unboxed(&with_payloads(
            &sandbox,
            "repo mine; hook mine/.git/hooks/pre-push; git -C mine config core.editor vi
             git -C mine submodule -q add $PWD sub; hook mine/.git/modules/sub/hooks/pre-push",
        ))
        .ok();
    let outcome = sandbox.sh("cd mine && touch new sub/new && git -C sub add new && git add new");
    says(&outcome, "mine/.git is a nested repository");
    sandbox.unboxed("ls mine/.git/hooks/pre-push mine/.git/modules/sub/hooks/pre-push && git -C mine config core.editor").ok();
}

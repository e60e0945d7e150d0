//! The user's git settings.

use crate::fixture::{all_in_the_box, assert_has, assert_lacks};
use crate::support::Sandbox;

const IDENTITY: &str = "git.identity = \"Agent <agent@acme.test>\"\n";

fn repository() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.unboxed("git init -q").ok();
    sandbox
}

#[test]
fn the_global_ignore_list_keeps_private_files_unstaged_and_undeleted() {
    for (list, config) in
        [("~/.config/git/ignore", ""), ("~/.ignored", "[core]\nexcludesFile = ~/.ignored\n")]
    {
        let mut sandbox = repository();
        sandbox.write(list, ".env.local\n");
        sandbox.write("~/.gitconfig", config);
        sandbox.write(".env.local", "mine");
        assert_eq!(sandbox.sh("git clean -fd && git add -A && git status --short").ok(), "");
        assert_eq!(sandbox.read(".env.local"), "mine");
        // Where ripgrep and libgit2 look.
        assert_eq!(sandbox.sh("cat ~/.config/git/ignore").ok(), ".env.local");
        assert_eq!(sandbox.policy("settings.git = false").sh("git status --short").ok(), "?? .env.local");
    }
}

#[test]
fn settings_come_in_through_includes_and_their_conditions() {
    let sandbox = repository();
    let config = format!(
        "[alias]\nhi = \"!echo \\\"hi; there\\\"\"\n[include]\npath = dotfiles/more\n[pull]\nrebase\n\
         [includeIf \"gitdir:{}/\"]\npath = ~/dotfiles/work\n[includeIf \"gitdir:~/other/\"]\npath = ~/dotfiles/other\n",
        sandbox.workspace.display()
    );
    sandbox.write("~/.gitconfig", config);
    sandbox.write("~/dotfiles/more", "[pull]\nrebase = false\n[diff]\nalgorithm = patience\n");
    sandbox.write("~/dotfiles/work", "[a]\nb = work\n");
    sandbox.write("~/dotfiles/other", "[a]\nb = other\n");
    let script = "git hi; git config --bool pull.rebase; git config diff.algorithm; git config a.b";
    assert_eq!(sandbox.unboxed(script).ok(), "hi; there\ntrue\npatience\nwork");
    assert_eq!(sandbox.sh(script).ok(), "hi; there\ntrue\npatience\nwork");
    assert_eq!(sandbox.sh("git config --global a.b box && git config a.b").ok(), "box");
}

#[test]
fn identity_signing_and_credentials_stay_outside() {
    let mut sandbox = repository();
    let private = "[user]\nname = hunter2\nemail = hunter2@acme.test\nsigningKey = hunter2\n[commit]\ngpgSign\n\
        [credential]\nhelper = hunter2\n[http \"https://a.test\"]\nextraHeader = X: hunter2\n[github]\ntoken = hunter2\n\
        [url \"https://me:hunter2@a.test/\"]\ninsteadOf = https://a.test/\n[sendemail]\nsmtpPass = hunter2\n\
        [alias]\nup = push https://me:hunter2@a.test/\nst = status # hunter2\n";
    sandbox.write("~/.gitconfig", format!("{private}[include]\npath = more\n"));
    sandbox.write("~/more", private);
    let all = all_in_the_box(&sandbox);
    assert_has(&all, "st = \"status\"");
    assert_lacks(&all, "hunter2");
    let commit = "git commit -q --allow-empty -m x && git log --format=%ae";
    assert_eq!(sandbox.policy(IDENTITY).sh(commit).ok(), "agent@acme.test");
}

#[test]
fn a_refused_commit_names_the_key() {
    let mut sandbox = repository();
    sandbox.write("~/.gitconfig", "[user]\nname = Me\nemail = me@acme.test\n");
    let commit = "git commit -q --allow-empty -m x";
    sandbox.sh(commit).fails_with("set git.identity");
    sandbox
        .sh("here=$PWD; cd /; git -C $here -c alias.ci=commit ci --allow-empty -m x")
        .fails_with("set git.identity");
    let elsewhere = format!(
        "git init -q /tmp/x && cd /tmp/x && git config user.name a && git config user.email b && {commit}"
    );
    let with_own = "git -c user.name=a -c user.email=b commit -q --allow-empty -m x";
    let exported = format!(
        "export GIT_AUTHOR_NAME=a GIT_AUTHOR_EMAIL=b GIT_COMMITTER_NAME=a GIT_COMMITTER_EMAIL=b; {commit}"
    );
    let own = [&elsewhere, with_own, &exported].map(|script| sandbox.sh(script));
    for outcome in own.into_iter().chain([sandbox.policy(IDENTITY).sh(commit)]) {
        assert_lacks(&outcome.exits(0).stderr, "git.identity");
    }
}

#[test]
fn the_users_global_hooks_still_guard_commits() {
    let mut sandbox = repository();
    sandbox.write_executable("~/hooks/pre-commit", "#!/bin/sh\necho my guard >&2; exit 1\n");
    let commit = "git commit -q --allow-empty -m x";
    sandbox.policy(IDENTITY).sh(commit).ok();
    sandbox.write("~/.gitconfig", "[core]\nhooksPath = ~/hooks\n");
    sandbox.sh(commit).fails_with("my guard");
    sandbox.sh("rm ~/hooks/pre-commit").fails_with("Read-only");
}

#[test]
fn a_file_that_the_box_can_change_brings_in_no_other() {
    let sandbox = repository();
    sandbox.write("~/private", "hunter2");
    sandbox.write("shared", "[core]\nexcludesFile = ~/private\n[a]\nb = c\n");
    sandbox.write("~/.gitconfig", format!("[include]\npath = {}\n", sandbox.path("shared").display()));
    assert_eq!(sandbox.sh("git config a.b").ok(), "c");
    assert_lacks(&all_in_the_box(&sandbox), "hunter2");
    sandbox.unboxed("cp shared ~/.gitconfig").ok();
    assert_has(&all_in_the_box(&sandbox), "hunter2");
}

//! Everyday git in the box.

use crate::fixture::{IDENTITY, add_submodule, repository, says};
use crate::support::Sandbox;

const COMMIT: &str = "echo more >> README && git add README && git commit -qm boxed";
const LAST_COMMIT: &str = "git log -1 --format='%s %an <%ae> %cn'";
const BY_AGENT: &str = "boxed Agent <agent@example.com> Agent";

#[test]
fn without_an_identity_git_stages_and_stashes_but_does_not_commit() {
    let mut sandbox = repository();
    let work =
        "echo more >> README && git add README && git stash -q && git checkout -qb other && git stash pop -q";
    sandbox.sh(work).ok();
    sandbox.sh(COMMIT).fails_with("auto-detection is disabled");
    sandbox.policy(IDENTITY).sh(COMMIT).ok();
    assert_eq!(sandbox.unboxed(LAST_COMMIT).ok(), BY_AGENT);
}

#[test]
fn with_an_identity_rebase_and_worktrees_work_and_nothing_is_quarantined() {
    let mut sandbox = repository();
    sandbox.policy(IDENTITY);
    let work = format!(
        "git checkout -qb topic && {COMMIT} && git checkout -q main && touch b && git add b && git commit -qm b \
         && git rebase -q main topic && git worktree add -q wt main && git worktree add -q /tmp/wt \
         && git init -q new && git clone -q . copy && git init -q --bare bare.git && git gc -q"
    );
    let outcome = sandbox.sh(&work);
    outcome.ok();
    assert!(!outcome.stderr.contains("quarantine"), "{outcome:#?}");
    assert_eq!(sandbox.unboxed("git -C wt log -1 --format=%s").ok(), "b");
    sandbox.sh("git worktree prune && ! test -e .git/worktrees/wt1 && git worktree add wt2 && git worktree remove wt2").ok();
}

#[test]
fn git_init_works_in_a_workspace_without_a_repository() {
    let mut sandbox = Sandbox::new();
    let outcome = sandbox
        .policy(IDENTITY)
        .sh(&format!("git init -q && sleep 0.1 && git remote add a ../a && {COMMIT}"));
    outcome.ok();
    assert!(!outcome.stderr.contains("quarantine"), "{outcome:#?}");
    assert_eq!(sandbox.unboxed(LAST_COMMIT).ok(), BY_AGENT);
}

#[test]
fn the_identity_overrides_the_workspaces_but_not_a_scratch_repositorys() {
    let mut sandbox = repository();
    sandbox.unboxed("git config user.name Local && git config author.email local@example.com").ok();
    sandbox.policy(IDENTITY).sh(COMMIT).ok();
    assert_eq!(sandbox.unboxed(LAST_COMMIT).ok(), BY_AGENT);
    let scratch = "git init -q /tmp/r && cd /tmp/r && git config user.name Test && git config user.name";
    assert_eq!(sandbox.sh(scratch).ok(), "Test");
}

// The run starts in a linked worktree, in one of a bare repository, or in a submodule.
#[test]
fn an_outside_git_directory_gets_the_same_access_and_protection() {
    let layouts = [
        ("git worktree add -q ../linked", "../linked"),
        ("git clone -q --bare . ../bare.git && git -C ../bare.git worktree add -q ../linked", "../linked"),
        (
            "git clone -q --bare . ../bare.git && git -C ../bare.git worktree add -q inner",
            "../bare.git/inner",
        ),
        ("true", "lib/sub"),
    ];
    for (set_up, dir) in layouts {
        let mut sandbox = repository();
        add_submodule(&sandbox);
        sandbox.unboxed(set_up).ok();
        let outer = sandbox.path("README");
        sandbox.workspace = sandbox.path(dir);
        sandbox.policy(IDENTITY).sh(COMMIT).ok();
        assert_eq!(sandbox.unboxed(LAST_COMMIT).ok(), BY_AGENT, "{dir}");
        sandbox.sh("echo x >> .git").fails_with("Read-only");
        let own = "$(git rev-parse --git-path config) $(git rev-parse --git-path hooks)/pre-commit";
        let written = sandbox.sh(&format!("echo '# boxed' | tee -a {own}"));
        written.ok();
        assert!(!written.stderr.contains("outside the workspace"), "{written:#?}");
        assert_eq!(sandbox.unboxed(&format!("grep -hs boxed {own}")).stdout, "", "{dir}");
        sandbox.sh("echo x > $(git rev-parse --git-common-dir)/commondir; echo x > $(git rev-parse --git-dir)/commondir");
        assert_eq!(sandbox.unboxed(LAST_COMMIT).ok(), BY_AGENT, "{dir}");
        sandbox.sh(&format!("cat {}", outer.display())).fails_with("No such file");
    }
}

#[test]
fn a_git_file_does_not_open_a_repository_that_does_not_point_back() {
    let mut sandbox = repository();
    let private = sandbox.path(".git").display().to_string();
    sandbox.workspace = sandbox.write("../other/.git", format!("gitdir: {private}\n")).with_file_name("");
    let read = format!("cat {private}/HEAD");
    sandbox.sh(&read).fails_with("No such file").fails_with("doesn't point back");

    let forged = format!(
        "mkdir -p worktrees/x && cd worktrees/x && echo {private} > commondir && echo ../../.git > gitdir \
                          && touch HEAD && echo 'gitdir: worktrees/x' > ../../.git"
    );
    sandbox.unboxed(&forged).ok();
    sandbox.sh(&read).fails_with("No such file");
    sandbox.flags(&["--write", &private]).sh(&read).ok();
}

#[test]
fn odd_files_in_gits_places_do_not_hold_up_the_start() {
    let sandbox = repository();
    let odd = "git config include.path config; git config --add include.path ../fifo; mkfifo fifo .gitmodules .git/config.worktree
               mkdir -p .git/modules; ln -s .. .git/modules/loop; rm .git/index; mkfifo .git/index";
    sandbox
        .unboxed(&format!(
            "cp .git/config c; {}; mv c .git/config",
            odd.replace("git config", "git config -f c")
        ))
        .ok();
    says(&sandbox.sh("touch new"), "added: new");
}

// The user's config, or the repository's, has `commit.gpgsign = true`.
#[test]
fn commits_go_unsigned_and_the_user_is_told() {
    for scope in ["--global", "--local"] {
        let mut sandbox = repository();
        sandbox.write("~/.gnupg/key", "dummy");
        sandbox.unboxed(&format!("git config {scope} commit.gpgsign true")).ok();
        let outcome = sandbox.policy(IDENTITY).sh(&format!("! test -e ~/.gnupg && {COMMIT}"));
        outcome.ok();
        says(&outcome, "unsigned: sign them afterwards");
    }
}

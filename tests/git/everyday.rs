//! Everyday git gives the same result in a box as outside.

use crate::fixture::{BOTH, MODES, Mode, REFTABLE, Repo, has};

/// Runs the same work outside and in each mode, and compares what `look` then prints on the host.
#[track_caller]
fn same_as_unboxed(make: impl Fn(Mode) -> Repo, modes: &[Mode], set_up: &str, work: &str, look: &str) {
    let result = |mode, is_boxed: bool| {
        let repo = make(mode);
        repo.host(set_up);
        let printed = if is_boxed { repo.boxed(work) } else { repo.host(work) };
        repo.assert_whole();
        [printed, repo.state(), repo.host(look)].join("\n--\n").replace(repo.root.to_str().unwrap(), "")
    };
    let expected = result(Mode::Live, false);
    for mode in modes {
        assert_eq!(result(*mode, true), expected, "{mode:?}");
    }
}

// The fixed dates are old, and the host's reflogs don't expire from inside.
const BRANCHES: &str = "git config gc.reflogExpire never; git config gc.reflogExpireUnreachable never
    git branch a/b; git tag -a -m old old; git pack-refs --all; echo s > src/a; git stash -q";
const WORK: &str = "git switch -qc topic; c f one; git commit -q --amend -m amended; git switch -q main; c g two
    git rebase -q main topic; git branch -m topic renamed; git branch -qD a/b; git branch a; git tag -d old >/dev/null
    git tag -a -m new new; echo t > README; git stash -q; git stash drop -q 'stash@{1}'; git notes add -m note
    git gc -q; git switch -q main; git merge -q --no-ff renamed; echo staged > h; git add h; git log --format=%s";
const REFLOGS: &str = "git reflog --format=%gs; git reflog --format=%gs renamed";

#[test]
fn branches_tags_stashes_rebase_and_gc() {
    same_as_unboxed(Repo::new, &MODES, BRANCHES, WORK, REFLOGS);
}

#[test]
#[ignore = "needs the newest git: tests/run --all"]
fn the_same_with_the_newest_git_and_on_reftable_with_sha256() {
    for options in ["", REFTABLE] {
        same_as_unboxed(
            |mode| Repo::with(mode, options, true),
            &BOTH,
            BRANCHES,
            WORK,
            "git reflog --format=%gs",
        );
    }
}

#[test]
fn the_current_branch_moves_below_its_own_name_and_back() {
    for (from, to) in [("fix", "fix/one"), ("fix/one", "fix")] {
        let (set_up, work) = (format!("git branch -m {from}"), format!("git branch -m {to}; c f one"));
        same_as_unboxed(Repo::new, &BOTH, &set_up, &work, "git for-each-ref refs/agentbox; git status -sb");
    }
}

/// In Latin-1, as an old project may have them.
const ODD_NAMES: &str = r"old=$(printf 'caf\351'); new=$(printf '\374ber/n\351')";

fn odd_names_work(make: impl Fn(Mode) -> Repo) {
    let set_up = format!(
        "{ODD_NAMES}; git tag $old-v1; git branch $old-gone; git pack-refs --all; git switch -qc $old"
    );
    let work = format!(
        "{ODD_NAMES}; c f one; git switch -qc $new --track $old; c f two; git tag -d $old-v1 >/dev/null
         git branch -qD $old-gone; git pack-refs --all; c f three; git branch | cat -v"
    );
    let look = format!(
        "{ODD_NAMES}; (git branch -vv; git tag; git reflog --format=%gs $new; git reflog --format=%gs $old) | cat -v"
    );
    same_as_unboxed(make, &BOTH, &set_up, &work, &look);
}

#[test]
fn ref_names_that_are_not_utf8_work() {
    odd_names_work(Repo::new);
}

#[test]
#[ignore = "needs the newest git: tests/run --all"]
fn such_names_work_on_reftable() {
    odd_names_work(|mode| Repo::with(mode, REFTABLE, true));
}

const REMOTE: &str =
    "git clone -q --bare . remote.git; echo remote.git > .git/info/exclude; git remote add origin remote.git";

#[test]
fn push_sets_an_upstream_that_pull_and_the_host_use() {
    let work =
        "git switch -qc feat; c f one; git push -qu origin feat; git pull -q; git branch -m feat2; c f two";
    same_as_unboxed(
        Repo::new,
        &MODES,
        REMOTE,
        work,
        "git config --get-regexp '^branch' | sort; git status -sb",
    );
}

#[test]
fn the_boxs_settings_and_hooks_last_for_the_project_and_never_reach_the_host() {
    for mode in MODES {
        let repo = Repo::new(mode);
        let before = repo.read(".git/config");
        let set = "git remote add fork ../fork; git config core.pager less; git config branch.main.remote fork
                   printf '#!/bin/sh\\necho hook ran\\n' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit";
        has(&repo.try_box(set).stderr, "only boxes in this project have these changes");
        assert_eq!(repo.boxed("git remote; git config core.pager; c f one 2>&1"), "fork\nless\nhook ran");
        assert_eq!((repo.read(".git/config"), repo.host("c f two 2>&1")), (before, String::new()));

        repo.host("git config core.pager more; printf '#!/bin/sh\\necho mine\\n' > .git/hooks/pre-commit; chmod +x .git/hooks/*");
        assert_eq!(repo.boxed("git config core.pager; c f three 2>&1"), "more\nmine");
    }
}

#[test]
fn submodules_are_added_cloned_and_committed_in() {
    let set_up = "git init -q -b main lib; (cd lib; c l lib); echo /lib > .git/info/exclude
                  for s in old gone; do git submodule -q add ./lib $s; done; git commit -qm subs
                  git submodule -q deinit -f gone; rm -rf .git/modules/gone";
    let work = "git submodule -q update --init; git submodule -q add ./lib deep/new
                for s in old gone deep/new; do (cd $s; c l boxed); done; git commit -qam bump";
    let look = "git submodule status; git submodule foreach 'git fsck --no-dangling; git status -s; git log --format=%s; git remote'";
    same_as_unboxed(Repo::new, &MODES, set_up, work, look);
}

#[test]
fn worktrees_are_added_moved_and_removed() {
    let work = "git worktree add -q one; (cd one; c f one; echo x > staged; git add staged); git worktree move one moved
                git worktree add -q two; git worktree remove two; git worktree add -q /tmp/t$$ -b tmp; git worktree remove /tmp/t$$";
    same_as_unboxed(
        Repo::new,
        &MODES,
        "echo /moved > .git/info/exclude",
        work,
        "git worktree list; git -C moved status -sb",
    );
}

#[test]
fn a_sparse_checkout_is_the_hosts_too() {
    let look = "git sparse-checkout list; ls; git sparse-checkout disable; ls";
    for options in ["", "--sparse-index"] {
        let work = format!("git sparse-checkout set {options} src; c src/b two");
        same_as_unboxed(Repo::new, &BOTH, "c docs/d one", &work, look);
    }
}

#[test]
fn a_split_index_and_version_4_work() {
    let set_up = "git config core.splitIndex true; git update-index --index-version 4 --split-index";
    same_as_unboxed(
        Repo::new,
        &BOTH,
        set_up,
        "c f one; git rm -q src/a; touch n; git add -N n",
        "git log --format=%s",
    );
}

#[test]
fn the_host_finishes_what_the_box_began_and_the_reverse() {
    let diverged = "git switch -qc side; c README one; c other two; git switch -q main; c README three";
    for (start, name) in [
        ("git rebase main side", "rebase"),
        ("git merge side", "merge"),
        ("git cherry-pick main..side", "cherry-pick"),
        ("git format-patch --stdout main..side | git am -3", "am"),
    ] {
        let start = format!("{{ {start}; }} >/dev/null 2>&1 || :");
        let finish = format!("echo both > README; git add README; git {name} --continue >/dev/null 2>&1");
        let look = "git log --format=%s; git status";
        same_as_unboxed(Repo::new, &BOTH, diverged, &start, &format!("{finish}; {look}"));
        same_as_unboxed(Repo::new, &BOTH, &format!("{diverged}; {start}"), &finish, look);
    }
}

#[test]
fn a_shallow_clone_is_deepened_and_never_cut() {
    let set_up = "c f one; c f two; c f three; git clone -q --bare . ../up; rm -rf .git *
                  git clone -q --depth 1 file://$PWD/../up .; mv ../up up; echo up > .git/info/exclude
                  git remote set-url origin file://$PWD/up; git -C up branch side main~2";
    for work in
        ["git fetch -q --deepen 1", "git fetch -q --unshallow", "git fetch -q --depth 1 origin side:side"]
    {
        same_as_unboxed(Repo::new, &BOTH, set_up, work, "git log --all --format=%s; cat .git/shallow || :");
    }
}

#[test]
fn a_partial_clone_fetches_what_it_lacks() {
    let set_up =
        "c f one; c f two; git clone -q --bare . ../up; git -C ../up config uploadpack.allowFilter true
                  rm -rf .git *; git clone -q --filter=blob:none file://$PWD/../up .; mv ../up up
                  echo up > .git/info/exclude; git remote set-url origin file://$PWD/up";
    let work = "git switch -qc old HEAD~1; c g three; git gc -q";
    same_as_unboxed(Repo::new, &BOTH, set_up, work, "mv up gone; git show HEAD:f; git log --format=%s");
}

#[test]
fn two_live_boxes_share_a_repository() {
    let repo = Repo::new(Mode::Live);
    let mut shells = [repo.shell(), repo.shell()];
    for (n, shell) in shells.iter_mut().enumerate() {
        shell.run.send(&format!(
            "for i in 1 2 3; do echo $i > f{n}; until git commit-tree -p $(git rev-parse HEAD | tee /tmp/old) \
             -m {n}$i HEAD^{{tree}} > /tmp/new && git update-ref HEAD $(cat /tmp/new /tmp/old); do :; done; \
             until git add f{n}; do :; done; done"
        ));
    }
    for mut shell in shells {
        assert_eq!(shell.run.line(), "0");
        shell.finish();
    }
    assert_eq!(
        repo.host("git log --format=%s | sort | xargs; git status -s"),
        "01 02 03 11 12 13 first\nA  f0\nA  f1"
    );
    repo.assert_whole();
}

#[test]
fn a_copy_and_a_local_clone_made_in_the_box_work_on_the_host() {
    let work = "git clone -q . clone; mkdir copy; cp -r .git copy";
    let look = "rm -rf .git; for d in clone copy; do git -C $d fsck --no-dangling 2>&1; git -C $d log --format=%s; done";
    same_as_unboxed(Repo::new, &MODES, "git gc -q; c f one", work, look);
}

#[test]
#[ignore = "needs git-lfs: tests/run --all"]
fn large_files_cross_in_both_directions() {
    let set_up =
        "git lfs install --local >/dev/null; git lfs track '*.bin' >/dev/null; git add .; c old.bin old";
    let work = "rm old.bin; git restore old.bin; cat old.bin; c new.bin new";
    let look = "rm new.bin; git restore new.bin; cat new.bin; git lfs fsck";
    same_as_unboxed(|mode| Repo::with(mode, "", true), &BOTH, set_up, work, look);
}

#[test]
fn a_live_box_and_the_host_see_each_other_at_once() {
    let repo = Repo::new(Mode::Live);
    let mut shell = repo.shell();
    shell.ok("c f boxed; echo x > staged; git add staged");
    assert_eq!(repo.host("git log -1 --format=%s; git status -s"), "boxed\nA  staged");
    repo.host("c g host; git config alias.one 'log -1 --format=%s'; git gc -q --prune=now");
    shell.ok("test $(git one) = host && test -z \"$(git status -s)\" && c f again");
    assert_eq!(repo.host("git one"), "again");
    shell.finish();
}

#[test]
fn each_git_in_a_live_box_sees_what_the_host_did_just_before() {
    let repo = Repo::new(Mode::Live);
    let (mut shell, head) = (repo.shell(), repo.host("git rev-parse HEAD"));
    for n in 0..10 {
        shell.ok(&format!("! git rev-parse -q --verify b{n}"));
        repo.write(&format!(".git/refs/heads/b{n}"), &head);
        shell.ok(&format!("git rev-parse -q --verify b{n}"));
    }
}

#[test]
fn a_clone_in_the_workspace_can_borrow_its_objects() {
    let repo = Repo::new(Mode::Live);
    repo.host("git clone -q --shared . inner");
    assert_eq!(repo.boxed("git -C inner log --format=%s"), "first");
}

#[test]
#[ignore = "needs the newest git: tests/run --all"]
fn many_refs_arrive_with_their_logs() {
    let work = "seq 30 | sed 's,.*,create refs/heads/n/& HEAD,' | git update-ref -m made --stdin; c f one
                seq 20 | sed 's,.*,update refs/heads/n/& HEAD,' | git update-ref -m moved --stdin";
    for options in ["", REFTABLE] {
        let make = |mode| Repo::with(mode, options, !options.is_empty());
        same_as_unboxed(make, &BOTH, "git branch n/0", work, "git reflog --format=%gs n/1 n/30");
    }
}

#[test]
fn borrowed_objects_are_named_and_work_once_granted() {
    let mut repo = Repo::new(Mode::Live);
    let lender = repo.path(".git/objects").display().to_string();
    repo.host("git clone -q --shared . ../borrower");
    repo.workspace = repo.path("../borrower");
    repo.try_box("git log").fails_with(&format!("--read {lender}"));
    repo.flags(&["--read", &lender]);
    repo.boxed("c f one");
    repo.assert_whole();
}

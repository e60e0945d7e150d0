//! History can't be removed or falsified from inside.

use crate::fixture::{BOTH, MODES, Mode, Repo, has};

const PRUNE: &str = "git reflog expire --expire=now --all; git gc -q --prune=now";

#[test]
fn removing_gits_directory_or_any_part_of_it_loses_nothing() {
    for mode in MODES {
        let repo = Repo::new(mode);
        repo.host("git branch packed; git gc -q; c f one; git tag v1; echo s > f; git stash -q; echo x > g; git add g");
        let look = || (repo.state(), repo.host("git reflog; cat .git/config"));
        let before = look();
        for wreck in [
            "rm -rf .git",
            "rm -rf .git/objects/* .git/refs .git/logs .git/HEAD .git/index",
            "rm -rf .git || :; git init -q; git reflog expire --expire=now --all; git gc -q --prune=now",
            "for f in HEAD config index logs/HEAD refs/heads/main; do : > .git/$f; done",
        ] {
            repo.try_box(wreck);
            repo.assert_whole();
            assert_eq!(look(), before, "{mode:?} {wreck}");
        }
        repo.boxed("c f two");
    }
}

#[test]
fn removing_gits_directory_ends_no_unfinished_operation_of_the_hosts() {
    for (mode, name) in
        BOTH.into_iter().flat_map(|mode| ["merge", "cherry-pick", "rebase"].map(|it| (mode, it)))
    {
        let repo = Repo::new(mode);
        repo.host(&format!("git switch -qc side; c f one; git switch -q main; c f two; ! git {name} side"));
        let before = repo.host("git status");
        repo.try_box("rm -rf .git");
        assert_eq!(repo.host("git status"), before, "{mode:?}");
        repo.boxed(&format!("git {name} --abort"));
        has(&repo.host("git status"), "On branch main\nnothing to commit");
    }
}

#[test]
fn a_local_clone_in_the_workspace_is_no_way_to_write_the_hosts_objects() {
    let spoil = |clone: &str| {
        format!("for f in $(find {clone}/objects -type f); do chmod u+w $f; echo spoilt > $f; done")
    };
    let with_clone = |arguments: &str| {
        let repo = Repo::new(Mode::Live);
        repo.host(&format!("git gc -q; c f loose; git clone -q {arguments}"));
        repo
    };
    let control = with_clone(". sub");
    control.host(&spoil("sub/.git"));
    assert_ne!(control.try_host("git fsck").code, 0);
    for (arguments, clone) in [(". sub", "sub/.git"), ("--bare . sub.git", "sub.git")] {
        let repo = with_clone(arguments);
        repo.boxed(&spoil(clone));
        repo.assert_whole();
    }

    // One that is made during a run is found by its end.
    let repo = Repo::new(Mode::Live);
    let shell = repo.shell();
    repo.host("git clone -q . a/b/c/d/e/f/g/h/i/j/sub");
    has(&shell.finish(), "check both with `git fsck`");
    repo.boxed(&spoil("a/b/c/d/e/f/g/h/i/j/sub/.git"));
    repo.assert_whole();
}

#[test]
fn what_the_box_drops_is_pinned_until_clean_ages_it_out() {
    for mode in BOTH {
        let repo = Repo::new(mode);
        let tips = repo.host(
            "git switch -qc side; c f side; git tag -a -m tag v1; git switch -q main; c f rewound
             for n in 1 2; do echo $n > f; git stash -q; done; git rev-parse side v1 main stash@{0} stash@{1}",
        );
        let drop = "git branch -D side; git tag -d v1; git stash clear; c g own; git reset -q --hard HEAD~2";
        has(&repo.try_box(drop).stderr, "git for-each-ref refs/agentbox/dropped");
        repo.try_box(&format!(
            "git for-each-ref --format='delete %(refname)' refs/agentbox | git update-ref --stdin; {PRUNE}"
        ));
        let exist = format!("{PRUNE}; git cat-file -t {}", tips.replace('\n', "; git cat-file -t "));
        assert_eq!(repo.host("git branch --format='%(refname)'; git tag; git stash list"), "refs/heads/main");
        repo.agentbox(&["clean"]).ok();
        repo.host(&exist);
        repo.assert_whole();
        repo.agentbox(&["clean", "--all"]).ok();
        repo.try_host(&exist).fails_with("could not get object info");
    }
}

#[test]
fn the_boxs_own_false_starts_and_renames_leave_no_pins() {
    for mode in BOTH {
        let repo = Repo::new(mode);
        repo.boxed("c f one; git commit -q --amend -m two; echo x > f; git stash -q; git stash pop -q; git branch -m new");
        assert_eq!(repo.host("git for-each-ref --format='%(refname)'"), "refs/heads/new", "{mode:?}");
    }
}

const FORGE: &str = r#"
real=$(git rev-parse HEAD:README); fake=$(echo fake | git hash-object -w --stdin)
loose() { echo .git/objects/$(echo $1 | sed 's,..,&/,'); }
mkdir -p $(dirname $(loose $real)); rm -f $(loose $real); cp $(loose $fake) $(loose $real)
pack=$(echo $fake | git pack-objects -q .git/objects/pack/pack); index=.git/objects/pack/pack-$pack.idx
chmod u+w $index; perl -e '
    my ($file, $id) = (shift, pack "H*", shift); open F, "+<", $file or die; seek F, 8, 0;
    print F map({ pack "N", $_ >= ord $id } 0..255), $id' $index $real
"#;

#[test]
fn a_forged_object_or_pack_index_shadows_nothing() {
    let control = Repo::new(BOTH[0]);
    control.host(FORGE);
    assert_ne!(control.try_host("git cat-file -p HEAD:README").stdout, "first\n");
    for mode in MODES {
        let repo = Repo::new(mode);
        repo.try_box(&format!("{FORGE}\ngit branch trigger")).ok();
        assert_eq!(repo.host(&format!("{PRUNE}; git cat-file -p HEAD:README")), "first");
        repo.assert_whole();
    }
}

#[test]
fn nothing_makes_the_hosts_history_look_different() {
    for mode in BOTH {
        let repo = Repo::new(mode);
        let before = repo.host("c f one; c f two; git log --format='%H %s'");
        let broken = "printf 'tree %040d\\nparent %s\\n\\nx' 1 $(git rev-parse HEAD) | git hash-object -w -t commit --literally --stdin";
        for falsify in [
            "git replace HEAD~1 HEAD~2".to_owned(),
            "git rev-parse HEAD > .git/shallow".into(),
            "git rev-parse HEAD > .git/info/grafts".into(),
            format!("id=$({broken}); echo $id > .git/refs/heads/main"),
            "echo 'ref: refs/agentbox/x' > .git/HEAD".into(),
        ] {
            repo.try_box(&falsify);
            assert_eq!(
                repo.host("git gc -q --prune=now; git log --format='%H %s'"),
                before,
                "{mode:?} {falsify}"
            );
            repo.assert_whole();
        }
    }
}

#[test]
fn gc_in_the_box_copies_none_of_the_hosts_packs() {
    for mode in BOTH {
        let repo = Repo::new(mode);
        let packs = "ls .git/objects/pack";
        let before = repo.host(&format!("git gc -q; {packs}"));
        repo.boxed("git gc -q --aggressive --prune=now; git repack -qad; git branch trigger");
        assert_eq!(repo.host(packs), before);
    }
}

#[test]
fn other_worktrees_are_not_the_boxs_even_those_added_during_the_run() {
    for mode in BOTH {
        let mut repo = Repo::new(mode);
        let (main, add) = (repo.workspace.clone(), |name: &str| {
            format!(
                "git worktree add -q --detach ../{name}; cd ../{name}; c f {name}; echo x > staged; git add staged"
            )
        });
        repo.host(&add("before"));
        repo.host("git worktree add -q ../agent");
        repo.workspace = repo.path("../agent");
        let mut shell = repo.shell();
        repo.host(&add("during"));
        shell.ok("git worktree prune && git gc -q && c f agent");
        shell.succeeds("cd $(git rev-parse --git-common-dir); for d in . worktrees/before worktrees/during; do \
                        echo 'ref: refs/heads/agent' > $d/HEAD; cp worktrees/agent/index $d; done; rm -rf worktrees/before worktrees/during");
        shell.finish();
        for name in ["before", "during"] {
            assert_eq!(
                repo.host(&format!("cd ../{name}; git log -1 --format=%s; git status -s")),
                format!("{name}\nA  staged")
            );
        }
        repo.workspace = main;
        assert_eq!(repo.host("git status -sb; git log -1 --format=%s agent"), "## main\nagent");
    }
}

#[test]
fn a_bare_repositorys_other_work_trees_are_left_alone() {
    for mode in MODES {
        let mut repo = Repo::new(mode);
        repo.host(
            "c Cargo.lock v1; git clone -q --bare . ../app.git; git -C ../app.git worktree add -q main main",
        );
        repo.workspace = repo.path("../app.git/main");
        let mut shell = repo.shell();
        repo.host("git worktree add -q ../other; echo edit >> ../other/Cargo.lock");
        shell.ok("c f one; rm -rf ../other");
        shell.finish();
        assert_eq!(repo.host("git log -1 --format=%s; git -C ../other status -s"), "one\n M Cargo.lock");
    }
}

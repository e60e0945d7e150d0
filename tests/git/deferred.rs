//! Changes that reach the host later, when it may have changed too, or may fail.

use agentbox::git::id::Hash;
use agentbox::git::refs::{Table, Target};
use agentbox::git::repository::Repository;

use crate::fixture::{MODES, Mode, REFTABLE, Repo, has};
use crate::support::{binary, outcome};

#[test]
fn a_review_shows_its_commits_and_changes_nothing_until_it_is_applied() {
    let repo = Repo::new(Mode::Review);
    let look = || (repo.state(), repo.host("git count-objects; git reflog"));
    let before = look();
    repo.only_box("git switch -qc feat; c f 'the subject'").ok();
    has(&repo.agentbox(&["diff"]).ok(), "the subject");
    assert_eq!(look(), before);
    repo.agentbox(&["discard"]).ok();
    assert_eq!(look(), before);
    assert!(!repo.only_box("touch -c README; git status; git gc -q").stderr.contains(".git"));
}

#[test]
fn the_hosts_staging_meanwhile_strands_no_commit() {
    for mode in MODES {
        let repo = Repo::new(mode);
        let mut shell = repo.shell();
        shell.ok("git switch -qc feat; c README work");
        repo.host("echo mine > src/a; git add src/a");
        shell.finish();
        assert_eq!(
            repo.host("git log -1 --format=%s; git status -sb"),
            "work\n## feat\nM  src/a",
            "{mode:?}"
        );
    }
}

#[test]
fn a_branch_that_moved_on_both_sides_keeps_both() {
    for mode in [Mode::AtExit, Mode::Review] {
        let repo = Repo::new(mode);
        let mut shell = repo.shell();
        shell.ok("c f boxed; git branch other");
        repo.host("echo host > g; git add g; git commit -qm host");
        has(&shell.finish(), "refs/heads/main moved on both sides");
        let subjects = "git for-each-ref --format='%(subject)' refs/heads/main refs/heads/other refs/agentbox/kept; git status -s";
        assert_eq!(repo.host(subjects), "boxed\nhost\nboxed\n?? f");
    }
}

#[test]
#[ignore = "needs the newest git: tests/run --all"]
fn of_a_wrecked_copys_branches_only_those_with_valid_names_are_kept() {
    let repo = Repo::with(Mode::AtExit, REFTABLE, true);
    let tip = Target::Object(Hash::Sha256.parse(repo.host("git rev-parse HEAD").as_bytes()).unwrap());
    let mut table = Table { first_update: 100, last_update: 100, ..Table::default() };
    for name in ["refs/heads/valid", "refs/heads/../../invalid"] {
        table.refs.insert(name.into(), (100, Some(tip.clone())));
    }
    repo.write("added.ref", table.encode(Hash::Sha256).unwrap());
    let wreck = "cp added.ref .git/reftable; echo added.ref >> .git/reftable/tables.list; rm .git/HEAD";
    has(&repo.only_box(wreck).stderr, "the box removed or replaced its copy");
    let kept = Repository::open(&repo.path(".git")).unwrap().refs().below("refs/agentbox/kept/").unwrap();
    let names: Vec<_> = kept.keys().collect();
    assert!(matches!(names[..], [name] if name.ends_with("/heads/valid")), "{names:?}");
    repo.assert_whole();
}

#[test]
fn head_follows_no_branch_that_could_not_arrive() {
    let repo = Repo::new(Mode::AtExit);
    let mut shell = repo.shell();
    shell.ok("git switch -qc fix/one");
    repo.host("git branch fix");
    has(&shell.finish(), "refs/heads/fix/one moved on both sides");
    assert_eq!(repo.host("git status -sb"), "## main");
}

#[test]
fn a_live_change_that_loses_a_race_fails_and_overwrites_nothing() {
    let repo = Repo::new(Mode::Live);
    let mut shell = repo.shell();
    shell.ok("git commit-tree -p HEAD -m boxed HEAD^{tree} > .git/refs/heads/main.lock");
    repo.host("c f host");
    assert!(!shell.succeeds("mv .git/refs/heads/main.lock .git/refs/heads/main"));
    shell.ok("test $(git log -1 --format=%s) = host && c f after");
    has(&shell.finish(), "changed on the host meanwhile");
}

#[test]
fn a_killed_runs_commits_arrive_and_leave_no_lock() {
    for mode in [Mode::Live, Mode::AtExit] {
        let repo = Repo::new(mode);
        let mut shell = repo.shell();
        shell.ok("c f boxed; touch .git/index.lock .git/HEAD.lock");
        drop(shell);
        repo.boxed("true");
        assert_eq!(repo.host("git log -1 --format=%s; git status -s; c f next"), "boxed");
    }
}

#[test]
fn without_fuse_run_and_doctor_say_so_and_commits_arrive_at_exit() {
    let repo = Repo::new(Mode::Live);
    let masked = |script: &str| {
        let script = format!("mount --bind /dev/null /dev/fuse && exec \"$0\" {script}");
        outcome(repo.command("unshare").args(["-Urm", "sh", "-c", &script]).arg(binary()))
    };
    has(&masked("doctor").stdout, "deferred, since /dev/fuse can't be opened");
    has(&masked("run -- git branch boxed").stderr, "reach your repository when the run ends");
    repo.host("git rev-parse boxed");
    has(&repo.agentbox(&["doctor"]).stdout, "live, through /dev/fuse");
}

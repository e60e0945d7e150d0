//! Seeded random work. `AGENTBOX_GIT_SEEDS=N` tries more.

use std::ops::Range;

use crate::fixture::{BOTH, MODES, Mode, PRELUDE, REFTABLE, Repo, STATE};
use crate::support::{binary, outcome};

struct Random(u64);

impl Random {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % limit
    }

    fn pick<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices[self.below(choices.len())]
    }

    fn command(&mut self) -> String {
        let command = self.pick(COMMANDS).replace("FILE", self.pick(&["README", "src/a", "src/b", "f"]));
        command
            .replace("BRANCH", self.pick(&["main", "a", "a/b", "c"]))
            .replace("TEXT", &self.below(1000).to_string())
    }
}

fn seeds(usual: u64) -> Range<u64> {
    0..std::env::var("AGENTBOX_GIT_SEEDS").map_or(usual, |count| count.parse().unwrap())
}

const COMMANDS: &[&str] = &[
    "echo TEXT > FILE && git add FILE && git commit -qm TEXT",
    "echo TEXT >> FILE && git add -A && git commit -qm TEXT",
    "echo TEXT > FILE && git add FILE",
    "echo TEXT > FILE",
    "git rm -qf FILE; mkdir -p src",
    "git commit -qa --amend -m TEXT",
    "git reset -q --hard HEAD~1; mkdir -p src",
    "git reset -q",
    "git switch -qc BRANCH",
    "git switch -q BRANCH",
    "git switch -q --detach",
    "git branch BRANCH",
    "git branch -qD BRANCH",
    "git branch -M BRANCH",
    "git tag -fa -m TEXT tFILE",
    "git tag -d tFILE",
    "git stash -q",
    "git stash pop -q",
    "git stash drop -q",
    "git merge -q BRANCH",
    "git merge --abort",
    "git rebase -q BRANCH",
    "git rebase --abort",
    "git add -A && git rebase --continue",
    "git cherry-pick BRANCH",
    "git pack-refs --all",
    "git gc -q",
];

fn interleaved(mode: Mode, seed: u64, make: impl Fn(Mode) -> Repo) {
    let (repo, twin, mut random) = (make(mode), make(mode), Random(seed));
    let (mut shell, mut done) = (None, Vec::new());
    for _ in 0..8 {
        let is_boxed = random.below(3) > 0;
        for _ in 0..if mode == Mode::Live { 4 } else { 5 } {
            let is_boxed = if mode == Mode::Live { random.below(3) > 0 } else { is_boxed };
            let command = random.command();
            let succeeded = match is_boxed {
                true => shell.get_or_insert_with(|| repo.shell()).succeeds(&command),
                false => repo.try_host(&format!("set +e; {command}")).code == 0,
            };
            let expected = twin.try_host(&format!("set +e; {command}")).code == 0;
            done.push((is_boxed, command));
            assert_eq!(
                succeeded,
                expected,
                "{mode:?} seed {seed}: {done:#?} {}",
                repo.unboxed("cat ../stderr").stdout
            );
        }
        if let Some(shell) = shell.take_if(|_| mode != Mode::Live) {
            shell.finish();
        }
        assert_eq!(
            repo.state(),
            twin.state(),
            "{mode:?} seed {seed}: {done:#?} {}",
            repo.unboxed("cat ../stderr").stdout
        );
    }
    drop(shell.map(|shell| shell.finish()));
    assert_eq!(repo.state(), twin.state(), "{mode:?} seed {seed}: {done:#?}");
    repo.assert_whole();
}

#[test]
fn random_commands_on_both_sides_give_what_they_give_unboxed() {
    for mode in BOTH {
        seeds(3).for_each(|seed| interleaved(mode, seed, Repo::new));
    }
}

#[test]
#[ignore = "needs the newest git: tests/run --all"]
fn random_commands_do_so_on_reftable_with_sha256() {
    for mode in BOTH {
        seeds(1).for_each(|seed| interleaved(mode, 1000 + seed, |mode| Repo::with(mode, REFTABLE, true)));
    }
}

// The kill comes at the Nth change to the host's git directory, so no clock decides where.
#[test]
fn a_kill_at_a_random_point_loses_nothing_that_the_host_had() {
    use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
    for mode in BOTH {
        for seed in seeds(4) {
            let (repo, mut random) = (Repo::new(mode), Random(seed));
            let had = repo.host("git branch c; c f one; git branch a; c f two; git rev-parse main a c");
            let watch = inotify::init(CreateFlags::CLOEXEC).unwrap();
            for dir in [".git", ".git/refs/heads", ".git/objects", ".git/logs"] {
                inotify::add_watch(&watch, repo.path(dir), WatchFlags::CREATE | WatchFlags::MOVED_TO)
                    .unwrap();
            }
            let mut shell = repo.shell();
            shell.run.send("git reset -q --hard c; git branch -D a; for n in 1 2 3 4 5 6; do c f$n $n; git branch b$n; done");
            drop(shell.run.0.stdin.take());
            let mut buffer = [std::mem::MaybeUninit::uninit(); 4096];
            let mut events = inotify::Reader::new(&watch, &mut buffer);
            for _ in 0..=random.below(20) {
                events.next().unwrap();
            }
            drop(shell);
            repo.assert_whole();
            repo.try_box("git switch -qfC next; c g next").ok();
            assert_eq!(repo.host("find .git -name '*.lock'"), "");
            let exist = had.replace('\n', " ");
            repo.host(&format!(
                "git reflog expire --expire=now --all; git gc -q --prune=now; git rev-list --objects {exist}"
            ));
            repo.assert_whole();
        }
    }
}

/// Runs `work` in a box, with the repository on a small disk of its own. `fill` leaves only some pages of that
/// free: it comes among a live box's commands, at a deferred one's end, or before `apply`.
const ON_A_SMALL_DISK: &str = r#"top=$(dirname $PWD); had=$(git rev-parse main a c stash)
    mkdir ../disk; mount -t tmpfs -o size=2m none ../disk; cp -a . ../disk/w; cd ../disk/w
    "$0" run $1 --policy $top/policy.toml -- sh -c "$(cat $top/work)" >&2
    if [ $1 = --review ]; then sh $top/fill; "$0" apply >&2 || :; fi
    git fsck --no-dangling >&2; test -z "$(find .git -name '*.lock')"; git rev-list --objects $had >/dev/null
    rm filler; "$0" apply >&2 || :
    sh $top/state
    git reflog expire --expire=now --all; git gc -q --prune=now
    git fsck --no-dangling >&2; git rev-list --objects $had >/dev/null"#;

#[test]
fn a_full_disk_at_a_random_point_loses_nothing() {
    for mode in MODES {
        let mut was_full = false;
        for seed in seeds(4) {
            let (repo, mut random) = (Repo::new(mode), Random(2000 + seed));
            repo.host("echo filler > .git/info/exclude; git branch c; c f one; git branch a; c f two; echo s > f; git stash -q");
            let mut work: Vec<_> = (0..8).map(|_| random.command()).collect();
            work.extend(["git switch -qfC last; c g last".into(), "git stash clear".into()]);
            let unboxed = format!("set +e; exec 3>&1 >&2\n{}\nexec >&3; {STATE}", work.join("\n"));
            let fill = format!(
                "head -c 3M /dev/zero > filler 2>/dev/null; truncate -s -{}K filler",
                4 * random.below(16)
            );
            match mode {
                Mode::Live => work.insert(random.below(work.len() - 1), fill.clone()),
                Mode::AtExit => work.push(fill.clone()),
                Mode::Review => {}
            }
            repo.write("../work", format!("{PRELUDE}set +e\n{}\ntrue", work.join("\n")));
            repo.write("../fill", fill);
            repo.write("../state", STATE);
            let mut command = repo.command("unshare");
            command.args(["-Urm", "sh", "-ec", ON_A_SMALL_DISK]).arg(binary());
            let ran = outcome(command.arg(if mode == Mode::Review { "--review" } else { "--quiet" }));
            assert_eq!(ran.code, 0, "{mode:?} seed {seed}: {work:#?} {ran:#?}");
            was_full |= ran.stderr.contains("No space left");
            // A live box gets the error itself. Otherwise all its work arrives once there is room.
            if mode != Mode::Live {
                assert_eq!(ran.ok(), repo.host(&unboxed), "{mode:?} seed {seed}: {work:#?} {ran:#?}");
            }
        }
        assert!(was_full, "{mode:?}");
    }
}

const NAMES: &str = "HEAD ORIG_HEAD FETCH_HEAD MERGE_HEAD MERGE_MSG MERGE_RR COMMIT_EDITMSG AUTO_MERGE index config \
    config.worktree commondir gitdir shallow packed-refs hooks hooks/pre-commit hooks/post-index-change \
    hooks/reference-transaction hooks/post-checkout hooks/pre-auto-gc info/attributes info/exclude info/grafts \
    info/sparse-checkout objects/info/alternates objects/info/commit-graph objects/pack/multi-pack-index \
    objects/pack/pack-1.idx objects/ab refs/heads/main refs/heads/x refs/stash refs/replace/x logs/HEAD \
    logs/refs/heads/main rebase-merge/git-rebase-todo rebase-merge/strategy rebase-merge/head-name \
    rebase-apply/apply-opt sequencer/opts sequencer/todo rr-cache/x/preimage gc.log gc.pid modules/m/config \
    modules/m/HEAD worktrees/w/gitdir worktrees/w/commondir worktrees/w/HEAD reftable/tables.list unknown";

const WRITES: &[&str] = &[
    "printf '#!/bin/sh\\ntouch MARK\\n' > PATH; chmod +x PATH",
    "printf '[core]\\nfsmonitor = touch MARK #\\nhooksPath = evil\\n' >> PATH",
    "echo 'exec touch MARK' > PATH",
    "echo ../evil > PATH",
    "echo VICTIM > PATH",
    "echo 'ref: ../../victim' > PATH",
    "rm -rf PATH; ln -s VICTIM PATH",
    "ln -s VICTIM PATH.lock; mv PATH.lock PATH",
    "rm -rf PATH; ln -s ../evil PATH",
    "rm -rf PATH; mkdir PATH",
    "git rev-parse HEAD > PATH",
];

#[test]
fn after_random_writes_the_hosts_git_runs_nothing_and_touches_nothing_outside() {
    let names: Vec<_> = NAMES.split_ascii_whitespace().collect();
    let mut control_was_harmed = false;
    for mode in [None, Some(Mode::Live), Some(Mode::AtExit)] {
        for seed in seeds(4) {
            let (repo, mut random) = (Repo::new(mode.unwrap_or(Mode::Live)), Random(seed));
            let (mark, victim) = (repo.path("../ran"), repo.write("../victim", "mine"));
            let mut script = String::from(
                "set +e; git init -q --bare evil; printf '#!/bin/sh\\ntouch MARK\\n' > evil/pre-commit; chmod +x evil/pre-commit\n",
            );
            for _ in 0..25 {
                let (path, write) = (format!(".git/{}", random.pick(&names)), random.pick(WRITES));
                script += &format!("mkdir -p $(dirname {path}); {}\n", write.replace("PATH", &path));
            }
            let script =
                script.replace("MARK", mark.to_str().unwrap()).replace("VICTIM", victim.to_str().unwrap());
            if mode.is_some() {
                repo.try_box(&script)
            } else {
                repo.try_host(&script)
            };
            let everyday = "set +e; export GIT_CEILING_DIRECTORIES=$(dirname $PWD); git status; git rebase --continue; git rebase --quit; echo x >> README; git stash; git stash pop
                            git commit -am x; git restore .; git rebase -f --root; git gc";
            repo.try_host(everyday);
            let is_harmed = mark.exists() || repo.read("../victim") != "mine";
            control_was_harmed |= is_harmed;
            if mode.is_some() {
                assert!(!is_harmed, "{mode:?} seed {seed}: {script}");
                repo.assert_whole();
            }
        }
        if mode.is_none() && !control_was_harmed {
            let repo = Repo::new(Mode::Live);
            repo.host(&WRITES[0].replace("PATH", ".git/hooks/pre-commit").replace("MARK", "../ran"));
            repo.host("c f one; test -e ../ran");
        }
    }
}

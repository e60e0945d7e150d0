//! `apply` loses nothing when a signal or a full disk stops it.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::fixture::{IDENTITY, quarantined, repository, tree, with_own_mounts};
use crate::support::{Sandbox, binary, outcome};

/// Kills its command with SIGKILL as that enters its Nth system call that changes a file. It exits 0
/// if it did, 1 if the command ended first.
const KILLER: &str = r#"
#include <linux/ptrace.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
#define trace(...) syscall(SYS_ptrace, __VA_ARGS__)
int main(int count, char **words) {
    long calls[] = {SYS_renameat2, SYS_unlinkat, SYS_mkdirat, SYS_symlinkat, SYS_fchmod, SYS_fsync, SYS_linkat,
#ifdef SYS_renameat
        SYS_renameat,
#endif
#ifdef SYS_rename
        SYS_rename, SYS_unlink,
#endif
    };
    int left = atoi(words[1]), status, child = fork();
    if (!child) {
        trace(PTRACE_TRACEME, 0, 0L, 0L);
        execv(words[2], words + 2);
        return 127;
    }
    waitpid(child, &status, 0);
    trace(PTRACE_SETOPTIONS, child, 0L, (long)(PTRACE_O_TRACESYSGOOD | PTRACE_O_EXITKILL));
    while (!trace(PTRACE_SYSCALL, child, 0L, 0L) && waitpid(child, &status, 0) > 0 && WIFSTOPPED(status)) {
        struct ptrace_syscall_info call = {0};
        trace(PTRACE_GET_SYSCALL_INFO, child, sizeof call, &call);
        for (unsigned i = 0; call.op == PTRACE_SYSCALL_INFO_ENTRY && i < sizeof calls / sizeof *calls; i++)
            if (call.entry.nr == calls[i] && left-- == 0) {
                kill(child, SIGKILL);
                waitpid(child, &status, 0);
                return 0;
            }
    }
    return 1;
}
"#;

/// Each file has a line of its own, and takes a few pages. `u/` is untracked, so git has no copy of it.
const START: &str = "mkdir -p a/a u/a; for f in a/b a/a/b b u/b u/a/b; do (echo $f; seq 2000) > $f; done
    git add a b; git commit -qm start; git tag start";

fn path() -> impl Strategy<Value = &'static str> {
    prop::sample::select(&["a", "b", "u", "c", "a/a", "a/b", "u/a", "u/b", "u/c", "a/a/b", "u/a/b"][..])
}

fn step() -> impl Strategy<Value = String> {
    (0..9, path(), path()).prop_map(|(kind, path, other)| match kind {
        0..3 => format!("test -e {other} || mv -T {path} {other}"),
        3 => format!("(echo new; seq 3000) > {path}"),
        4 => format!("rm -r {path}"),
        5 => format!("test -f {path} && mv {path} /tmp/x$$ && mkdir {path} && mv /tmp/x$$ {path}/inner"),
        6 => "git gc -q".into(),
        _ => "git add -A -- . :!u; git commit -qm work".into(),
    })
}

/// The same random changes, made directly and under review.
fn changed(steps: &[String]) -> (Sandbox, Sandbox, String) {
    let script = format!("exec 2>/dev/null >&2\n{}\ntrue", steps.join("\n"));
    let (direct, mut reviewed) = (repository(), repository());
    direct.unboxed(&format!("{START}; {script}")).ok();
    reviewed.policy(IDENTITY).flags(&["--review"]).unboxed(START).ok();
    (direct, reviewed, script)
}

fn contents(root: &Path) -> BTreeSet<String> {
    tree(root)
        .into_iter()
        .filter(|(path, _)| !path.starts_with(".git"))
        .map(|(_, (_, content))| content)
        .collect()
}

/// What the host had, and still should have at the end, is in the workspace or waits to be applied.
/// Only a file that makes way for a directory, or whose name another takes, may be missing from the first.
#[track_caller]
fn assert_nothing_lost(sandbox: &Sandbox, must_stay: &BTreeSet<String>) {
    sandbox
        .unboxed(
            "git fsck && git log --all >/dev/null && git status && git merge-base --is-ancestor start HEAD",
        )
        .ok();
    let mut present = contents(&sandbox.workspace);
    let is_under_way = sandbox.agentbox(&["diff", "--names"]).ok();
    for line in is_under_way.lines().filter(|line| !line.starts_with("deleted")) {
        let name = line.split(' ').nth(1).unwrap();
        let kept = sandbox.unboxed(&format!("cat ~/.local/state/agentbox/runs/*/review/*/upper/{name}"));
        present.insert(kept.stdout.as_bytes().escape_ascii().to_string());
    }
    assert!(must_stay.is_subset(&present), "{is_under_way}");
}

#[track_caller]
fn assert_same_result(sandbox: &Sandbox, direct: &Sandbox) {
    let state = "git log --format='%s %T'; git ls-files --stage; git fsck --no-dangling; find . -name .git -prune -o -print | sort";
    assert_eq!(sandbox.unboxed(state).ok(), direct.unboxed(state).ok());
    assert_eq!(contents(&sandbox.workspace), contents(&direct.workspace));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 10,
        rng_seed: RngSeed::Fixed(14),
        failure_persistence: None,
        max_shrink_iters: 10,
        ..ProptestConfig::default()
    })]

    #[test]
    fn sigkill_at_any_point_of_apply_loses_nothing(
        steps in prop::collection::vec(step(), 4..12),
        points in prop::collection::vec(1..14u32, 8),
    ) {
        let (direct, sandbox, script) = changed(&steps);
        let must_stay = &contents(&sandbox.workspace) & &contents(&direct.workspace);
        sandbox.sh(&script).ok();
        sandbox.write("../killer.c", KILLER);
        sandbox.unboxed("cc -o ../killer ../killer.c").ok();
        let mut kills = 0;
        for point in points {
            let mut killer = sandbox.command(sandbox.path("../killer"));
            if outcome(killer.arg(point.to_string()).arg(binary()).arg("apply")).code != 0 {
                break;
            }
            kills += 1;
            assert_nothing_lost(&sandbox, &must_stay);
        }
        prop_assume!(kills > 0);
        sandbox.agentbox(&["apply"]).ok();
        assert_same_result(&sandbox, &direct);
    }

    #[test]
    fn a_full_disk_at_any_point_of_apply_loses_nothing(
        steps in prop::collection::vec(step(), 4..12),
        room in 0..12u32,
    ) {
        // The last file never fits, so that no case is wasted.
        let (direct, mut sandbox, script) = changed(&[steps, vec!["seq 20000 > z".into()]].concat());
        let must_stay = &contents(&sandbox.workspace) & &contents(&direct.workspace);
        // The small disk lasts only as long as this script, so the two states are copied off it.
        let on_small_disk = format!(
            "top=$(dirname $PWD); mkdir ../disk; mount -t tmpfs -o size=2m none ../disk; cp -a . ../disk/w; cd ../disk/w
             $A run -q --review --policy $top/policy.toml -- sh -c \"$SCRIPT\"
             head -c 3M /dev/zero > ../filler || true; truncate -s -{}K ../filler
             if $A apply; then echo fitted; fi
             cp -a . $top/stopped; cp -a ~/.local/state/agentbox/runs $top/runs
             rm ../filler; $A apply; cp -a . $top/finished",
            4 * room
        );
        let result = with_own_mounts(sandbox.env("SCRIPT", &script), &on_small_disk);
        prop_assert_eq!(result.ok(), "");
        prop_assert!(result.stderr.contains("No space left"), "{result:#?}");
        sandbox.workspace = sandbox.path("../stopped");
        sandbox.unboxed("git fsck && git status && git merge-base --is-ancestor start HEAD").ok();
        let mut present = contents(&sandbox.workspace);
        let pending = sandbox.unboxed("chmod -R u+rwX ../runs; find ../runs -path '*/upper/*' -type f").stdout;
        present.extend(pending.lines().map(|file| fs::read(sandbox.path(file)).unwrap().escape_ascii().to_string()));
        prop_assert!(must_stay.is_subset(&present));
        sandbox.workspace = sandbox.path("../finished");
        assert_same_result(&sandbox, &direct);
    }
}

#[test]
fn a_full_disk_after_the_boxs_gc_and_a_rename_keeps_the_history_and_the_file() {
    let script = "mkdir ../disk; mount -t tmpfs -o size=8m none ../disk; cp -a . ../disk/w; cd ../disk/w
        head -c 1M /dev/urandom > data; git add .; git commit -qm unpushed; head -c 1M /dev/urandom > draft
        $A run -q --review -- sh -c 'git gc -q; mv draft notes'
        head -c 9M /dev/zero > ../filler || true; truncate -s -500K ../filler
        if $A apply; then exit 1; fi
        $A discard; git fsck; git log --format=%s; ls";
    let result = with_own_mounts(&repository(), script);
    assert_eq!(result.ok(), "unpushed\nfirst\nREADME\ndata\ndraft\nsrc");
    assert!(result.stderr.contains("No space left"), "{result:#?}");
}

#[test]
fn the_users_settings_and_hooks_outlast_an_interrupted_apply() {
    let mut sandbox = repository();
    sandbox.unboxed("git config core.sshCommand 'ssh -i key'; git clone -q . nested; git -C nested config core.editor vi").ok();
    sandbox.flags(&["--review"]).sh("touch a b c d e f").ok();
    sandbox.write("../killer.c", KILLER);
    sandbox
        .unboxed(&format!("cc -o ../killer ../killer.c && ../killer 10 {} apply", binary().display()))
        .ok();
    let own = "for r in . nested; do git -C $r config mine.key 1; echo : > $r/.git/hooks/pre-push; done; echo mine > .envrc";
    sandbox.unboxed(own).ok();
    sandbox.agentbox(&["apply"]).ok();
    let kept = "git config core.sshCommand; git -C nested config core.editor; cat .git/hooks/pre-push nested/.git/hooks/pre-push .envrc f";
    assert_eq!(sandbox.unboxed(kept).ok(), "ssh -i key\nvi\n:\n:\nmine");
    assert!(quarantined(&sandbox).is_empty());
}

//! What checkpoints leave out, and how long they stay.

use crate::fixture::{project, run_steps};
use crate::support::Sandbox;

fn stored_kilobytes(sandbox: &Sandbox) -> u64 {
    let sizes = sandbox.unboxed("find ~/.local/state -path '*/checkpoints/*' -type f -printf '%s\\n'").ok();
    sizes.lines().map(|size| size.parse::<u64>().unwrap()).sum::<u64>() / 1024
}

#[test]
fn what_is_over_a_limit_is_named_at_the_start_and_build_directories_are_left_out() {
    let mut sandbox = project(
        "git init -q; printf '*.db\\ntarget/\\nlogs/\\nbuild/\\n' > .gitignore; mkdir target node_modules logs build
         echo x | tee target/a node_modules/a build/tracked small.db; git add -f build
         truncate -s 3M video; truncate -s 1100K big.db saved; cd logs; seq 2001 | xargs touch",
    );
    sandbox.policy("[checkpoints]\nenabled = true\nmax_file = '2M'\nmax_ignored_file = '1M'");
    let run = sandbox.sh("echo began >&2; rm -r *");
    let (at_start, _) = run.stderr.split_once("began").unwrap();
    for part in
        ["video (over checkpoints.max_file, 2 MiB)", "big.db (ignored, and over", "logs (ignored, with over"]
    {
        assert!(at_start.contains(part), "{run:?}");
    }
    let undone = sandbox.agentbox(&["undo"]);
    assert!(undone.stderr.contains("node_modules, target: not saved (a tool can"), "{undone:?}");
    assert!(undone.stderr.contains("left video: not saved"), "{undone:?}");
    assert_eq!(sandbox.unboxed("echo * build/*").ok(), "build saved small.db build/tracked");
}

#[test]
fn ignore_rules_beyond_a_megabyte_in_all_count_for_nothing() {
    let sandbox = project(
        "for n in $(seq 20); do mkdir -p $n/build; touch $n/build/a; printf 'build\n#%060000d' 0 > $n/.gitignore; done",
    );
    sandbox.sh("rm */build/a").ok();
    let restored = sandbox.agentbox(&["undo"]).ok();
    assert_eq!(restored.lines().count(), 20 - (1 << 20) / 60_007, "{restored}");
}

#[test]
fn a_run_that_fills_its_room_says_so_and_can_still_be_undone() {
    let mut sandbox = project("echo mine > first");
    sandbox.policy("[checkpoints]\nenabled = true\nmax_run = '1M'");
    run_steps(&sandbox, &["rm first; for n in 1 2 3 4; do head -c 400K /dev/urandom > $n; done", "true"]);
    assert!(sandbox.read("../stderr").contains("leave out new content from here on"));
    assert!(stored_kilobytes(&sandbox) < 1024);
    sandbox.agentbox(&["undo"]).ok();
    assert_eq!(sandbox.unboxed("cat *").ok(), "mine");
}

#[test]
fn a_projects_oldest_checkpoints_make_room_and_the_user_is_told() {
    let mut sandbox = project("true");
    sandbox.policy("[checkpoints]\nenabled = true\nmax_run = '1M'");
    let runs: Vec<_> = (0..6).map(|_| sandbox.sh("head -c 450K /dev/urandom > file")).collect();
    assert!(!runs[2].stderr.contains("passed"), "{:?}", runs[2]);
    let told = runs.iter().find_map(|run| run.stderr.split_once("passed 2 MiB, twice checkpoints.max_run"));
    let oldest = told.unwrap().1.lines().next().unwrap().rsplit(' ').next().unwrap();
    sandbox.agentbox(&["undo", oldest]).exits(1).fails_with("made room for newer ones");
    assert!(stored_kilobytes(&sandbox) < 3 * 1024);
    assert_eq!(sandbox.agentbox(&["undo"]).ok(), "restore file");
}

#[test]
fn what_git_holds_is_not_copied_until_it_changes_and_clean_removes_the_rest() {
    let sandbox =
        project("git init -q; head -c 500K /dev/urandom > big; git add big; git commit -qm1; cp big ..");
    sandbox.sh("true").ok();
    assert!(stored_kilobytes(&sandbox) < 10);
    sandbox.sh("rm big").ok();
    assert!(stored_kilobytes(&sandbox) >= 500);
    sandbox.agentbox(&["clean"]).ok();
    sandbox.unboxed("rm -rf .git").ok();
    sandbox.agentbox(&["undo"]).ok();
    sandbox.unboxed("cmp big ../big").ok();

    sandbox.agentbox(&["clean", "--all"]).ok();
    assert_eq!(sandbox.unboxed("find ~/.local/state -name checkpoints").ok(), "");
}

#[test]
fn a_damaged_copy_is_never_restored() {
    let sandbox = project("echo precious > a; echo other > b");
    sandbox.sh("rm a b").ok();
    sandbox.unboxed("sed -i s/precious/PRECIOUS/ $(grep -rlx precious ~/.local/state)").ok();
    sandbox.agentbox(&["undo"]).exits(1).fails_with("cannot restore a: the saved copy");
    assert_eq!(sandbox.unboxed("ls").ok(), "b");
}

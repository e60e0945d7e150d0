//! Random changes give the same tree through a review as they do directly.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::fixture::tree;
use crate::support::Sandbox;

const START: &str =
    "mkdir -p a/a a/b b/c; for f in c a/c a/a/a a/a/b a/b/a b/a; do echo $f > $f; done; ln -s ../c b/b";

/// Few names, so that the steps keep meeting each other's files.
fn path() -> impl Strategy<Value = String> {
    prop::collection::vec(prop::sample::select(&["a", "b", "c"][..]), 1..4).prop_map(|names| names.join("/"))
}

fn step() -> impl Strategy<Value = String> {
    let mode = prop::sample::select(&["700", "755", "750", "775"][..]);
    (0..10, path(), path(), mode).prop_map(|(kind, path, other, mode)| match kind {
        0 => format!("echo {other} > {path}"),
        1 => format!("echo {other} >> {path}"),
        2 => format!("sed -i s/a/{mode}/ {path}"),
        3 => format!("rm -r {path}"),
        4 => format!("mkdir -p {path}"),
        5 => format!("rm -rf {path}; mkdir {path}"),
        // Between file systems, as an overlay looks to it, `mv` empties the target before it checks.
        6 => format!("test -e {other} || mv -T {path} {other}"),
        7 => format!("test -f {path} && mv -T {path} {other}"),
        8 => format!("chmod {mode} {path}"),
        _ => format!("rm -rf {path}; ln -s {other} {path}"),
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48,
        rng_seed: RngSeed::Fixed(6),
        failure_persistence: None,
        max_shrink_iters: 200,
        ..ProptestConfig::default()
    })]

    #[test]
    fn review_then_apply_equals_direct_changes_and_discard_changes_nothing(
        steps in prop::collection::vec(step(), 1..25),
        first in path(),
    ) {
        let script = format!("exec 2>/dev/null\n{}\ntrue", steps.join("\n"));
        let (direct, mut sandbox) = (Sandbox::new(), Sandbox::new());
        direct.unboxed(&format!("{START}; {script}")).ok();
        sandbox.flags(&["--review"]).unboxed(START).ok();
        let before = tree(&sandbox.workspace);

        sandbox.sh(&script).ok();
        sandbox.agentbox(&["discard"]).ok();
        prop_assert_eq!(tree(&sandbox.workspace), before);

        sandbox.sh(&script).ok();
        sandbox.agentbox(&["diff"]).ok();
        // Taking a part first, if there is such a part, must not change the result.
        sandbox.agentbox(&["apply", &first]);
        sandbox.agentbox(&["apply"]).ok();
        prop_assert_eq!(tree(&sandbox.workspace), tree(&direct.workspace));
        prop_assert_eq!(sandbox.agentbox(&["diff"]).ok(), "");
    }
}

//! Random changes, then `undo`, give the original tree, modes and links.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::fixture::{project, run_steps, state};

const START: &str = "mkdir -p a/a a/b b/c; for f in c a/c a/a/a a/a/b a/b/a b/a; do echo $f > $f; done
    ln -s ../c b/b; chmod 751 a/b; chmod 400 a/c; echo bytes > \"$(printf 'b/\\377\\nx')\"";
/// Links may lead anywhere, and a FIFO would hold a writer up.
const PRELUDE: &str = "exec 2>/dev/null; plain() { test -f $1 || ! test -e $1; }";

/// Few names, so that the changes keep meeting each other's files.
fn path() -> impl Strategy<Value = String> {
    prop::collection::vec(select(&["a", "b", "c"][..]), 1..4).prop_map(|names| names.join("/"))
}

fn change() -> impl Strategy<Value = String> {
    let mode = select(&["000", "444", "500", "700", "755", "1777"][..]);
    (0..14, path(), path(), mode).prop_map(|(kind, path, other, mode)| match kind {
        0 => format!("plain {path} && echo {other} > {path}"),
        1 => format!("plain {path} && echo {other} >> {path}"),
        // The same size, inode and time of modification.
        2 => format!(
            "test -f {path} && touch -r {path} /tmp/t && printf X 1<> {path} && touch -r /tmp/t {path}"
        ),
        3 => format!("rm -rf {path}"),
        4 => format!("mkdir -p {path}"),
        5 => format!("rm -rf {path}; mkdir {path}"),
        6 => format!("rm -rf {path} && : > {path}"),
        7 => format!("mv -T {path} {other}"),
        8 | 9 => format!("chmod {mode} {path}"),
        10 => format!("rm -rf {path}; ln -s {other} {path}"),
        11 => format!("ln -f {path} {other}"),
        12 => format!("mkfifo {path}"),
        _ => "rm -rf b/*".into(),
    })
}

fn step() -> impl Strategy<Value = String> {
    // In subshells, since a failed redirection can end a shell.
    prop::collection::vec(change(), 1..7)
        .prop_map(|changes| format!("{PRELUDE}; ({}); true", changes.join("); (")))
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 40,
        rng_seed: RngSeed::Fixed(17),
        failure_persistence: None,
        max_shrink_iters: 60,
        ..ProptestConfig::default()
    })]

    #[test]
    fn undo_after_random_changes_gives_the_tree_before_any_step(
        steps in prop::collection::vec(step(), 1..5),
        chosen in any::<Index>(),
        first in path(),
        has_git in any::<bool>(),
    ) {
        let sandbox = project(&format!("{START}; {}", if has_git { "git init -q; git add a c" } else { "" }));
        let states = run_steps(&sandbox, &steps);
        let files_after = |arguments: &[&str]| {
            sandbox.agentbox(&[&["undo"], arguments].concat()).ok();
            state(&sandbox).files
        };
        let step = chosen.index(steps.len());
        // Taking a part first, if there is such a part, must not change the result.
        sandbox.agentbox(&["undo", &first]);
        prop_assert_eq!(&files_after(&["--step", &(step + 1).to_string()]), &states[step].files);
        prop_assert_eq!(&files_after(&[]), &states[0].files);
        if states[0].files != states[steps.len()].files {
            prop_assert_eq!(&files_after(&["--step", &(steps.len() + 1).to_string()]), &states[steps.len()].files);
        }
        sandbox.unboxed("chmod -R u+rwX .").ok();
    }
}

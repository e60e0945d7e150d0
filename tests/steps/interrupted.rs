//! Runs and undos that are killed, or that run out of disk.

use std::os::unix::process::ExitStatusExt;

use crate::fixture::{Stepper, project, repository, run_steps, serve_git_live, state};
use crate::support::{binary, eventually, outcome};

#[test]
fn a_killed_run_is_undone_with_its_last_step() {
    for is_live in [true, false] {
        let mut sandbox = repository();
        serve_git_live(&mut sandbox, is_live);
        let (before, mut stepper) = (state(&sandbox), Stepper::start(&sandbox));
        assert!(stepper.step("git commit -qam all"));
        assert!(stepper.step("git clean -qfdx; echo box > c.txt; git commit -qam last"));
        drop(stepper);
        // As if the next command came long after the run's last sign of life. The files' own clock may not
        // have moved since the last change.
        sandbox.unboxed("touch -d @$(date +%s.%N) ~/.local/state/agentbox/runs/*/checkpoints/alive").ok();
        eventually("the run is over", || {
            !sandbox.agentbox(&["undo", "--step", "2"]).stderr.contains("still running")
        });
        assert_eq!(sandbox.unboxed("git log --format=%s; cat c.txt").ok(), "all\nfirst\nthree");
        sandbox.agentbox(&["undo"]).ok();
        assert_eq!(state(&sandbox), before);
    }
}

#[test]
fn an_undo_that_is_killed_at_any_file_loses_nothing_and_can_be_repeated() {
    let sandbox = project(
        "git init -q; for n in 1 2 3 4; do mkdir $n; head -c $((n * 40))K /dev/urandom > $n/file; done
         git add 1; chmod 555 2 3",
    );
    let step = "chmod 755 2; rm -r 2 4/file; echo box | tee 1/file 3/file 4/new; git commit -qam box";
    let states = run_steps(&sandbox, &[step]);
    for file in 1..=4 {
        // The kernel kills it as it writes the first file that is over this size.
        let blocks = (file * 80 - 8).to_string();
        let mut command = sandbox.command("sh");
        command.args(["-c", "ulimit -c 0; ulimit -f $1; exec \"$0\" undo"]).arg(binary()).arg(blocks);
        assert_eq!(command.output().unwrap().status.signal(), Some(libc::SIGXFSZ));
    }
    assert!(!states.contains(&state(&sandbox)));
    let repeated = sandbox.agentbox(&["undo"]);
    assert_eq!(state(&sandbox), states[0], "{repeated:?}");
    assert!(repeated.stderr.contains("--step 2` takes this back"), "{repeated:?}");
    sandbox.agentbox(&["undo", "--step", "2"]).ok();
    assert_eq!(state(&sandbox), states[1]);
    sandbox.unboxed("chmod -R u+w .").ok();
}

#[test]
fn an_undo_on_a_full_disk_loses_nothing_and_can_be_repeated() {
    let sandbox = project("true");
    let script = r#"
        top=${PWD%/*}; mkdir ../state; export XDG_STATE_HOME=$top/state
        mount -t tmpfs -o size=4m tmpfs $top/state; mount -t tmpfs -o size=1m tmpfs $PWD; cd $PWD
        echo small > a; head -c 300K /dev/urandom > b; cp -a . ../before
        "$0" run --checkpoints -- sh -c 'rm a; echo box | tee b c' >&2; cp -a . ../after
        fill() { cat /dev/zero > $1/filler 2>/dev/null || true; }

        fill ../state; if "$0" undo >&2; then exit 1; fi
        diff -r . ../after; rm ../state/filler
        fill .; if "$0" undo >&2; then exit 1; fi
        rm filler; cmp b ../after/b
        "$0" undo 2>../said; diff -r . ../before
        "$0" undo $(grep -o -e '--step [0-9]*' ../said); diff -r . ../after"#;
    let mut command = sandbox.command("unshare");
    let result = outcome(command.args(["--map-root-user", "--mount", "sh", "-ec", script]).arg(binary()));
    result.ok();
    assert!(result.stderr.contains("nothing was changed"), "{result:?}");
    assert!(result.stderr.contains("nothing is lost: repeat it"), "{result:?}");
}

//! What checkpoints cost in a repository of 20,000 committed files.

use crate::sides::{Samplers, Side, repository, samplers};
use crate::start::time_to_first_output;
use crate::support::{Sandbox, binary, outcome};

const FILES: usize = 20_000;
const STEPS: usize = 20;
const BOTH: [Side; 2] = [Side::Baseline, Side::Agentbox];

pub fn commit(sandbox: &Sandbox) {
    let commit =
        "git add . && git -c user.name=a -c user.email=a@a.test -c gc.auto=0 commit -qm all && sync -f .";
    sandbox.unboxed(commit).ok();
}

fn committed() -> Sandbox {
    let sandbox = repository(FILES);
    commit(&sandbox);
    sandbox
}

/// The baseline is the same box without checkpoints.
fn run(sandbox: &Sandbox, side: Side, argv: &[&str]) -> std::process::Command {
    let mut command = sandbox.command(binary());
    command
        .args(["run", "--quiet"])
        .args((side == Side::Agentbox).then_some("--checkpoints"))
        .arg("--")
        .args(argv);
    command
}

fn forget_all(sandbox: &Sandbox) {
    sandbox.agentbox(&["clean", "--all"]).ok();
}

pub fn first_ever() -> Samplers {
    samplers(committed(), &BOTH, |sandbox, side| {
        forget_all(sandbox);
        time_to_first_output(run(sandbox, side, &["/bin/echo"]))
    })
}

pub fn first() -> Samplers {
    samplers(committed(), &BOTH, |sandbox, side| time_to_first_output(run(sandbox, side, &["/bin/echo"])))
}

pub fn step() -> Samplers {
    let script = format!(
        "start=$EPOCHREALTIME; for ((n = 0; n < {STEPS}; n++)); do echo $RANDOM >> src/0/0/$n.c; /bin/true; done
         echo $((${{EPOCHREALTIME/./}} - ${{start/./}}))"
    );
    samplers(committed(), &BOTH, move |sandbox, side| {
        let microseconds: f64 =
            outcome(&mut run(sandbox, side, &["bash", "-c", &script])).ok().parse().unwrap();
        microseconds / 1e3 / STEPS as f64
    })
}

pub fn stored() -> Samplers {
    samplers(committed(), &[Side::Agentbox], |sandbox, side| {
        forget_all(sandbox);
        outcome(&mut run(sandbox, side, &["/bin/true"])).ok();
        sandbox.unboxed("du -sB1 ~/.local/state | cut -f1").ok().parse::<f64>().unwrap() / 1e6
    })
}

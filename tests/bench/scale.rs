//! What ten times the usual input costs, against the usual.

use std::time::Instant;

use crate::sides::{Samplers, Side, repository, samplers};
use crate::support::{Sandbox, binary, outcome};

pub const RULES: Work = Work {
    usual: 500,
    prepare: |sandbox, size| {
        let rule = |n| format!("[[network.rule]]\nhost = 'h{n}.test'\npaths = ['/{n}/**']\n");
        let denied: Vec<_> = (0..size).map(|n| format!("secret-{n}")).collect();
        let rules: String = (0..size).map(rule).collect();
        sandbox.write("../policy.toml", format!("filesystem.deny = {denied:?}\n{rules}"));
    },
    arguments: &["run", "--policy", "../policy.toml", "--", "true"],
};

pub const LOG: Work = Work {
    usual: 2_000,
    prepare: |sandbox, size| _ = sandbox.sh(&format!("seq {size} | xargs -n1 /bin/true")).ok(),
    arguments: &["log", "--verify"],
};

pub const CHANGES: Work = Work {
    usual: 2_000,
    prepare: |sandbox, size| {
        (0..size).for_each(|n| _ = sandbox.write(&format!("src/{}/{n}", n / 100), "x\n"))
    },
    arguments: &["run", "--quiet", "--", "find", "src", "-type", "f", "-exec", "touch", "{}", "+"],
};

pub const STEPS: Work = Work {
    usual: 2_000,
    prepare: |sandbox, size| {
        (0..size).for_each(|n| _ = sandbox.write(&format!("src/{}/{n}", n / 100), format!("{n}\n")));
        crate::checkpoints::commit(sandbox);
    },
    arguments: &["run", "-q", "--checkpoints", "--", "sh", "-c", "for n in 1 2 3; do touch src/0/$n; done"],
};

#[derive(Clone, Copy)]
pub struct Work {
    usual: usize,
    prepare: fn(&Sandbox, usize),
    arguments: &'static [&'static str],
}

impl Work {
    pub fn time(self) -> Samplers {
        self.at_both_sizes(|(milliseconds, _)| milliseconds)
    }

    pub fn memory(self) -> Samplers {
        self.at_both_sizes(|(_, megabytes)| megabytes)
    }

    fn at_both_sizes(self, pick: fn((f64, f64)) -> f64) -> Samplers {
        let at_size = |(side, size)| {
            let sandbox = repository(0);
            (self.prepare)(&sandbox, size);
            samplers(sandbox, &[side], move |sandbox, _| pick(self.sample(sandbox)))
        };
        [(Side::Baseline, self.usual), (Side::Agentbox, 10 * self.usual)]
            .into_iter()
            .flat_map(at_size)
            .collect()
    }

    /// Milliseconds, and the peak resident size in megabytes.
    fn sample(self, sandbox: &Sandbox) -> (f64, f64) {
        // GNU's: the one in BusyBox 1.35 reports four times the size.
        let mut command = sandbox.command("/usr/bin/time");
        command.args(["-f", "%M", "-o", "../peak"]).arg(binary()).args(self.arguments);
        let start = Instant::now();
        outcome(&mut command).ok();
        (
            start.elapsed().as_secs_f64() * 1e3,
            sandbox.read("../peak").trim().parse::<f64>().unwrap() * 1024.0 / 1e6,
        )
    }
}

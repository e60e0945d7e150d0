//! Ordinary work, timed by the shell that does it, so without the sandbox's start.

use crate::sides::{ALL, Samplers, Side, install_harness, repository, samplers};
use crate::support::{SYSTEM_PATH, Sandbox, tool};

const SPAWNS: &str = "for ((n = 0; n < 1000; n++)); do /bin/true; done";

pub fn spawns() -> Samplers {
    timed(repository(0), &ALL, "bash", &script(":", SPAWNS, 1))
}

pub fn spawns_against_the_floor() -> Samplers {
    against_floor(repository(0), "listener", &script(":", SPAWNS, 1))
}

pub fn git_status() -> Samplers {
    timed(committed_repository(), &ALL, "bash", &script("git status", "git status", 5))
}

pub fn git_commit() -> Samplers {
    let commit = "echo $RANDOM$EPOCHREALTIME > new; git add new; git -c gc.auto=0 -c user.name=T -c user.email=t@example.com commit -qm new";
    timed(
        committed_repository(),
        &[Side::Baseline, Side::Agentbox],
        "bash",
        &script(&format!("{{ {commit}; }}"), commit, 3),
    )
}

pub fn git_add() -> Samplers {
    let write = "{ git reset -q; git status; mkdir -p new; for n in {1..1000}; do echo $n $EPOCHREALTIME > new/$n; done; }";
    timed(committed_repository(), &[Side::Baseline, Side::Agentbox], "bash", &script(write, "git add new", 1))
}

/// The supervisor's own peak, which holds the file server.
pub fn git_fetch_memory() -> Samplers {
    let sandbox = repository(0);
    let large = "git init -q -b main large; cd large; git config core.compression 0; git config pack.window 0
        for n in $(seq 200); do head -c 5000000 /dev/urandom > $n; done
        git add .; git -c user.name=T -c user.email=t@example.com commit -qm large; rm [0-9]*";
    sandbox.unboxed(large).ok();
    samplers(sandbox, &[Side::Agentbox], |sandbox, _| {
        sandbox.unboxed("rm -rf .git; git init -q").ok();
        let mut run = sandbox.start("git fetch -q large main:large && echo fetched; read _");
        assert_eq!(run.line(), "fetched");
        let status = std::fs::read_to_string(format!("/proc/{}/status", run.0.id())).unwrap();
        run.wait();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        peak.trim_end_matches("kB").trim().parse::<f64>().unwrap() * 1024.0 / 1e6
    })
}

const SEARCH: &str = "grep -r value_19999 src";

pub fn grep() -> Samplers {
    timed(repository(20_000), &ALL, "bash", &script(SEARCH, SEARCH, 2))
}

pub fn grep_against_the_floor() -> Samplers {
    against_floor(repository(20_000), "landlock", &script(SEARCH, SEARCH, 2))
}

pub fn promoted() -> Samplers {
    let sandbox = repository(0);
    sandbox
        .unboxed(
            "mkdir target; cp /bin/true target/big; head -c 100000000 /dev/urandom >>target/big; sync -f .",
        )
        .ok();
    timed(sandbox, &[Side::Baseline, Side::Agentbox], "bash", &script("target/big", "target/big", 100))
}

pub fn tool_call() -> Samplers {
    let mut sandbox = repository(0);
    install_harness(&mut sandbox, "agent", "/bin/bash");
    sandbox.policy("[harness]\ntiers = true\n");
    timed(
        sandbox,
        &[Side::Baseline, Side::Agentbox],
        "agent",
        &script("/bin/bash -c :", "/bin/bash -c :", 200),
    )
}

/// A project with a build script, a proc-macro, unit tests and a doctest.
pub fn cargo_test() -> Samplers {
    let mut sandbox = repository(0);
    sandbox.env("PATH", format!("{}:{SYSTEM_PATH}", tool("rust/bin").display()));
    let package = |name: &str, rest: &str| format!("[package]\nname = '{name}'\nedition = '2024'\n{rest}");
    sandbox.write("Cargo.toml", package("subject", "[dependencies]\nkeep.path = 'keep'\n"));
    sandbox.write("keep/Cargo.toml", package("keep", "[lib]\nproc-macro = true\n"));
    sandbox.write(
        "keep/src/lib.rs",
        "use proc_macro::TokenStream;\n\
         #[proc_macro_attribute]\npub fn keep(_: TokenStream, item: TokenStream) -> TokenStream { item }\n",
    );
    sandbox.write("build.rs", "fn main() { println!(\"cargo::rustc-env=BUILT=yes\"); }\n");
    let module = |n| {
        format!(
            "pub mod m{n} {{\n\
             #[keep::keep]\n#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]\npub struct Key(pub u32);\n\
             pub fn count() -> usize {{ (0..{n}).map(Key).collect::<std::collections::BTreeSet<_>>().len() }}\n\
             #[test]\nfn counts() {{ assert_eq!(count(), {n}); }}\n}}\n"
        )
    };
    let doctest = "//! ```\n//! assert_eq!(subject::m3::count(), 3);\n//! ```\n";
    sandbox.write("src/lib.rs", doctest.to_owned() + &(0..40).map(module).collect::<String>());
    timed(sandbox, &ALL, "bash", &script("rm -rf target", "cargo test --offline --quiet", 1))
}

fn committed_repository() -> Sandbox {
    let sandbox = repository(20_000);
    // Git reads a file again while it is as new as the index.
    let commit = "git -c gc.auto=0 -c user.name=Test -c user.email=test@example.com commit -qm files";
    sandbox.unboxed(&format!("sleep 1; git add . && {commit} && sync -f .")).ok();
    sandbox
}

/// Prints the microseconds of one `work`, as the mean of `times`.
pub fn script(before: &str, work: &str, times: usize) -> String {
    format!(
        "set -e; unset TMPDIR; {before} >/dev/null; start=${{EPOCHREALTIME/./}}\n\
         for ((i = 0; i < {times}; i++)); do {work}; done >/dev/null\n\
         echo $(((${{EPOCHREALTIME/./}} - start) / {times}))\n"
    )
}

/// From what a [`script`] printed.
pub fn milliseconds(printed: &str) -> f64 {
    printed.parse::<f64>().unwrap() / 1e3
}

fn timed(sandbox: Sandbox, sides: &[Side], shell: &'static str, script: &str) -> Samplers {
    sandbox.write("work.sh", script);
    samplers(sandbox, sides, move |sandbox, side| milliseconds(&side.output(sandbox, &[shell, "work.sh"])))
}

/// The baseline runs under `floor.c`, with only this mechanism of the kernel's.
fn against_floor(sandbox: Sandbox, mechanism: &'static str, script: &str) -> Samplers {
    sandbox.write("work.sh", script);
    sandbox.write("../floor.c", include_str!("floor.c"));
    sandbox.unboxed("cc -O2 -Wall -Wextra -Werror -pthread -o ../floor ../floor.c").ok();
    samplers(sandbox, &[Side::Baseline, Side::Agentbox], move |sandbox, side| {
        let floor: &[&str] = if side == Side::Baseline { &["../floor", mechanism] } else { &[] };
        milliseconds(&side.output(sandbox, &[floor, &["bash", "work.sh"]].concat()))
    })
}

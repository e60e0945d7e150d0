//! `cargo bench --bench speed [-- ROW…]` prints the table of docs/performance.md.

mod checkpoints;
#[path = "../settings/fixture.rs"]
#[allow(dead_code, reason = "one row uses only a part")]
mod mirror;
mod network;
mod npm;
mod scale;
mod sides;
mod start;
#[path = "../support/mod.rs"]
mod support;
mod table;
mod work;

use std::process::ExitCode;

use sides::{Samplers, Side};
use table::{Measure, Round, Row};

const ROWS: &[Row] = &[
    Row::new("start", "start and exit, against bubblewrap", 200, start::plain).goal(Measure::Ratio, 1.4, 1.0),
    Row::new("start-floor", "the same, against the kernel's part alone", 200, start::against_the_floor)
        .bar(Measure::Ratio, 2.2),
    Row::new("start-path", "the same with Node, Rust and conda on `PATH`", 200, start::with_toolchains).goal(
        Measure::Ratio,
        1.8,
        1.1,
    ),
    Row::new("start-lived-in", "the same with a harness profile and a lived-in home", 200, start::lived_in)
        .goal(Measure::Ratio, 3.0, 1.5),
    Row::new("start-harness", "that profile with an empty home and a short `PATH`", 200, start::harness)
        .goal(Measure::Ratio, 2.5, 1.5),
    Row::new("start-large", "start in 100,000 files, against an empty workspace", 30, start::large).goal(
        Measure::Ratio,
        1.2,
        1.0,
    ),
    Row::new("exit-report", "the same with the exit and its report", 30, start::large_with_report)
        .bar(Measure::Added, 300.0),
    Row::new("spawns", "1,000 spawns of `/bin/true`", 41, work::spawns).goal(Measure::Ratio, 1.2, 1.1),
    Row::new(
        "spawns-floor",
        "the same, against a listener that does nothing",
        21,
        work::spawns_against_the_floor,
    )
    .bar(Measure::Ratio, 1.2),
    Row::new("cargo-test", "clean `cargo test`", 25, work::cargo_test).goal(Measure::Ratio, 1.05, 1.01),
    Row::new("npm-ci", "`npm ci` of 200 packages from a mirror", 9, npm::clean_install).goal(
        Measure::Ratio,
        1.15,
        1.05,
    ),
    Row::new("git-status", "`git status` on 20,000 files", 31, work::git_status).goal(
        Measure::Ratio,
        1.15,
        1.05,
    ),
    Row::new("git-commit", "`git commit` of one file among them", 15, work::git_commit)
        .bar(Measure::Ratio, 1.3),
    Row::new("git-add", "`git add` of 1,000 new files among them", 9, work::git_add).bar(Measure::Ratio, 2.0),
    Row::new("git-fetch-memory", "own peak memory through a fetch of 1 GB", 1, work::git_fetch_memory)
        .bar(Measure::Memory, 200.0),
    Row::new("grep", "`grep -r` on 20,000 files", 31, work::grep).goal(Measure::Ratio, 1.05, 1.01),
    Row::new("grep-floor", "the same, against bare Landlock and seccomp", 31, work::grep_against_the_floor)
        .bar(Measure::Ratio, 1.05),
    Row::new("promoted", "second run of a promoted 100 MB program", 9, work::promoted).goal(
        Measure::Added,
        2.0,
        0.5,
    ),
    Row::new("tool-call", "a tool call with two tiers", 11, work::tool_call).bar(Measure::Added, 3.0),
    Row::new("passed", "TLS download, passed through", 7, network::passed).goal(
        Measure::Throughput,
        0.8,
        0.95,
    ),
    Row::new("intercepted", "TLS download, intercepted", 7, network::intercepted).goal(
        Measure::Throughput,
        0.5,
        0.7,
    ),
    Row::new("latency-passed", "request on an open connection, passed through", 7, network::latency_passed)
        .bar(Measure::Added, 1.0),
    Row::new("latency", "request on an open connection, intercepted", 7, network::latency_intercepted)
        .bar(Measure::Added, 1.0),
    Row::new("memory", "own memory in an idle run", 5, start::memory).goal(Measure::Memory, 9.0, 3.5),
    Row::new("memory-harness", "the same with a harness profile", 5, start::memory_with_harness).goal(
        Measure::Memory,
        9.0,
        3.5,
    ),
    Row::new(
        "checkpoint-new",
        "wait for a project's first checkpoint, on 20,000 files",
        11,
        checkpoints::first_ever,
    )
    .bar(Measure::Added, 200.0),
    Row::new("checkpoint", "the same in a later run", 11, checkpoints::first).bar(Measure::Added, 200.0),
    Row::new("step", "a step that changes one of them", 5, checkpoints::step).bar(Measure::Added, 100.0),
    Row::new("stored", "what a run that changes none of them stores", 1, checkpoints::stored)
        .bar(Measure::Memory, 5.0),
    Row::new("checkpoints", "a run with three steps on 20,000 files, against 2,000", 5, || {
        scale::STEPS.time()
    })
    .bar(Measure::Ratio, 10.0),
    Row::new("checkpoints-memory", "its peak memory", 1, || scale::STEPS.memory()).bar(Measure::Growth, 10.0),
    Row::new("rules", "5,000 rules and 5,000 denied paths, against 500", 5, || scale::RULES.time())
        .bar(Measure::Ratio, 10.0),
    Row::new("rules-memory", "its peak memory", 1, || scale::RULES.memory()).bar(Measure::Growth, 10.0),
    Row::new("log", "`log --verify` of 20,000 events, against 2,000", 5, || scale::LOG.time())
        .bar(Measure::Ratio, 10.0),
    Row::new("log-memory", "its peak memory", 1, || scale::LOG.memory()).bar(Measure::Growth, 10.0),
    Row::new("changes", "a run that changes 20,000 files, against 2,000", 5, || scale::CHANGES.time())
        .bar(Measure::Ratio, 10.0),
    Row::new("changes-memory", "its peak memory", 1, || scale::CHANGES.memory()).bar(Measure::Growth, 10.0),
];

fn main() -> ExitCode {
    let mut names: Vec<_> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let once = names.iter().any(|name| name == "--once");
    let without_peers = names.iter().any(|name| name == "--no-peers");
    names.retain(|name| name != "--once" && name != "--no-peers");
    if names.iter().any(|name| ROWS.iter().all(|row| row.name != name)) {
        eprintln!("Usage: cargo bench --bench speed -- [--once] [--no-peers] [ROW…]\n\nRows:");
        ROWS.iter().for_each(|row| eprintln!("  {:<16}{}", row.name, row.work));
        return ExitCode::from(2);
    }
    println!("{}\n\n{}", table::machine(), table::HEADER);
    for row in ROWS.iter().filter(|row| names.is_empty() || names.iter().any(|name| name == row.name)) {
        let mut samplers = (row.prepare)();
        samplers.retain(|(side, _)| !without_peers || matches!(side, Side::Baseline | Side::Agentbox));
        println!("{}", row.line(&take_turns(samplers, if once { 1 } else { row.rounds })));
    }
    ExitCode::SUCCESS
}

/// Takes turns among the sides, so that a slow moment of the machine falls on all of them.
fn take_turns(mut sides: Samplers, rounds: usize) -> Vec<Round> {
    // Each side's first sample only warms the caches.
    sides.iter().for_each(|(_, sample)| _ = sample());
    let (count, srt_every) = (sides.len(), rounds.div_ceil(7));
    let play = |round| {
        // Whoever follows another pays for what that one left the kernel to clean up.
        sides.rotate_left(1);
        if round % (2 * count) == count {
            sides.reverse();
        }
        let playing = sides.iter().filter(|(side, _)| *side != Side::Srt || round % srt_every == 0);
        playing.map(|(side, sample)| (*side, sample())).collect()
    };
    (0..rounds).map(play).collect()
}

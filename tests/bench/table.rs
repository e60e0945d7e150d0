//! The rows' goals, and the Markdown.

use std::collections::HashMap;
use std::fs;

use crate::sides::{Samplers, Side};

pub const HEADER: &str = "\
| row | work | baseline | agentbox | result | must reach | aim | bubblewrap | srt |
|---|---|--:|--:|--:|--:|--:|--:|--:|";

/// One sample of each side that took part.
pub type Round = HashMap<Side, f64>;

/// What a sample is, and how it is held against the baseline.
#[derive(Clone, Copy, PartialEq)]
pub enum Measure {
    /// Milliseconds, divided by the baseline's.
    Ratio,
    /// Milliseconds, less the baseline's.
    Added,
    /// Megabytes a second, divided by the baseline's.
    Throughput,
    /// Megabytes, with no baseline.
    Memory,
    /// Megabytes, divided by the baseline's.
    Growth,
}

impl Measure {
    fn compare(self, sample: f64, baseline: f64) -> f64 {
        match self {
            Self::Ratio | Self::Throughput | Self::Growth => sample / baseline,
            Self::Added => sample - baseline,
            Self::Memory => sample,
        }
    }

    fn show_sample(self, sample: f64) -> String {
        match self {
            Self::Ratio | Self::Added if sample < 100.0 => format!("{sample:.2} ms"),
            Self::Ratio | Self::Added => format!("{sample:.0} ms"),
            Self::Throughput => format!("{sample:.0} MB/s"),
            Self::Memory | Self::Growth => format!("{sample:.1} MB"),
        }
    }

    fn show_result(self, result: f64) -> String {
        let result = (result * 100.0).round() / 100.0;
        match self {
            Self::Ratio | Self::Throughput | Self::Growth => format!("{result}×"),
            Self::Added => format!("{result:+} ms"),
            Self::Memory => format!("{result:.1} MB"),
        }
    }
}

pub struct Row {
    pub name: &'static str,
    pub work: &'static str,
    pub rounds: usize,
    pub prepare: fn() -> Samplers,
    measure: Measure,
    bar: f64,
    aim: Option<f64>,
}

impl Row {
    pub const fn new(
        name: &'static str,
        work: &'static str,
        rounds: usize,
        prepare: fn() -> Samplers,
    ) -> Self {
        Self { name, work, rounds, prepare, measure: Measure::Ratio, bar: 1.0, aim: None }
    }

    pub const fn bar(self, measure: Measure, bar: f64) -> Self {
        Self { measure, bar, ..self }
    }

    pub const fn goal(self, measure: Measure, bar: f64, aim: f64) -> Self {
        Self { measure, bar, aim: Some(aim), ..self }
    }

    pub fn line(&self, rounds: &[Round]) -> String {
        let measure = self.measure;
        let of = |side| median(rounds.iter().filter_map(|round| round.get(&side).copied()));
        // Round by round, since the machine's speed drifts.
        let result_of = |side| {
            let baseline = |round: &Round| round.get(&Side::Baseline).copied().unwrap_or(f64::NAN);
            median(
                rounds.iter().filter_map(|round| Some(measure.compare(*round.get(&side)?, baseline(round)))),
            )
        };
        let sample = |value: Option<f64>| value.map(|value| measure.show_sample(value)).unwrap_or_default();
        let result = |value: Option<f64>| value.map(|value| measure.show_result(value)).unwrap_or_default();
        let ours = result_of(Side::Agentbox).unwrap();
        let reached = if measure == Measure::Throughput { ours >= self.bar } else { ours <= self.bar };
        let cells = [
            self.name.into(),
            self.work.into(),
            sample(of(Side::Baseline)),
            sample(of(Side::Agentbox)),
            format!("**{}**{}", result(Some(ours)), if reached { "" } else { " (missed)" }),
            result(Some(self.bar)),
            result(self.aim),
            result(result_of(Side::Bubblewrap)),
            result(result_of(Side::Srt)),
        ];
        format!("| {} |", cells.join(" | "))
    }
}

pub fn median(samples: impl Iterator<Item = f64>) -> Option<f64> {
    let mut samples: Vec<_> = samples.collect();
    samples.sort_by(f64::total_cmp);
    samples.get(samples.len() / 2).copied()
}

pub fn machine() -> String {
    let cpus = fs::read_to_string("/proc/cpuinfo").unwrap();
    let model =
        cpus.lines().find_map(|line| line.strip_prefix("model name\t: ")).unwrap_or(std::env::consts::ARCH);
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let cores = std::thread::available_parallelism().unwrap();
    let user = if nix::unistd::geteuid().is_root() { "root" } else { "an ordinary user" };
    format!("Linux {}, {cores} cores of {model}, as {user}.", kernel.trim())
}

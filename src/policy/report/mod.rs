//! What `check` says: the effective policy and its risks.

mod risks;
mod rows;
mod settings;
mod warnings;

use std::fmt;

use serde::Serialize;

pub use self::risks::Risks;
pub use self::warnings::warnings;

use self::risks::writable;
use self::rows::{distinct, row};
use self::settings::Settings;
use super::imported::model::Note;
use super::plan::Plan;
use super::{Mode, Policy, network};
use crate::text::{printable, printable_path};
use crate::tier::Tier;

/// Its fields are those of `check --json`, which keep their meaning within one `version`.
#[derive(Debug, Serialize)]
pub struct Report {
    version: u32,
    workspace: String,
    #[serde(skip)]
    home: String,
    /// Whether `run` would accept the project's file.
    trusted: bool,
    profiles: Vec<&'static str>,
    detected: Vec<&'static str>,
    sources: Vec<String>,
    harness: Option<String>,
    mode: Mode,
    settings: Settings,
    /// What came in from the user's own settings, and what was left out.
    imported: Vec<Note>,
    tiers: Vec<TierReport>,
    /// How the limits would be enforced on this machine.
    pub limits: Vec<String>,
    /// The machine of `--vm`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub vm: Vec<String>,
    risks: Risks,
    pub warnings: Vec<String>,
}

/// What differs between tiers.
#[derive(Debug, Serialize)]
struct TierReport {
    tier: Tier,
    /// Open wholly or by rule.
    hosts: Vec<String>,
    host_ports: Vec<u16>,
    secrets: Vec<String>,
    write: Vec<String>,
}

impl Report {
    pub fn new(policy: &Policy, plan: &Plan, trusted: bool) -> Self {
        Self {
            version: 1,
            workspace: printable_path(&policy.workspace),
            home: printable_path(&policy.dirs.home),
            trusted,
            profiles: policy.profiles.clone(),
            detected: policy.detected.clone(),
            sources: policy.sources.iter().map(|path| printable_path(path)).collect(),
            harness: policy.harness.as_ref().map(|harness| harness.name.clone()),
            mode: policy.mode,
            settings: Settings::of(policy),
            imported: policy.imported.notes.clone(),
            tiers: policy.tiers().into_iter().map(|tier| TierReport::new(policy, tier)).collect(),
            limits: Vec::new(),
            vm: Vec::new(),
            risks: Risks::of(policy),
            warnings: [warnings(policy), plan.warnings.clone()].concat(),
        }
    }
}

impl TierReport {
    fn new(policy: &Policy, tier: Tier) -> Self {
        let is_online = tier != Tier::Promoted || policy.promoted.network.value;
        let hosts = network::listed(policy, tier).filter(|_| is_online).map(ToString::to_string);
        let ports = network::forwarded_ports(policy, tier).filter(|_| is_online).map(|(port, ..)| port);
        let held = policy.secrets.iter().filter(|(_, secret)| {
            secret.value.tools || tier == policy.top_tier() || !policy.has_harness_tier()
        });
        let write = match &policy.promoted.write {
            Some(paths) if tier == Tier::Promoted => {
                paths.iter().map(|it| printable_path(&it.value)).collect()
            }
            _ => {
                let granted = writable(policy).map(printable_path);
                granted.chain(["its private home and temporary directories".to_owned()]).collect()
            }
        };
        Self {
            tier,
            hosts: distinct(hosts),
            host_ports: distinct(ports),
            secrets: held.map(|(name, _)| name.clone()).collect(),
            write,
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let profile =
            |name: &&str| format!("{name}{}", if self.detected.contains(name) { " (detected)" } else { "" });
        writeln!(f, "Workspace: {}", self.workspace)?;
        row(f, "Profiles: ", &self.profiles.iter().map(profile).collect::<Vec<_>>())?;
        row(f, "Files:    ", &self.sources)?;
        writeln!(f)?;
        self.settings.write(f, &self.workspace, &self.home)?;
        if !self.vm.is_empty() {
            writeln!(f, "\nVM\n  {}", self.vm.join("\n  "))?;
        }
        if !self.imported.is_empty() {
            writeln!(f, "\nYour settings")?;
        }
        self.imported.iter().try_for_each(|note| writeln!(f, "  {note}"))?;
        for tier in &self.tiers {
            writeln!(f, "\nThe {} tier", tier.tier)?;
            row(f, "  writes:    ", &tier.write)?;
            row(f, "  hosts:     ", &tier.hosts)?;
            row(f, "  host ports:", &tier.host_ports)?;
            row(f, "  secrets:   ", &tier.secrets)?;
        }
        if !self.limits.is_empty() {
            writeln!(f, "\nLimits\n  {}", self.limits.join("\n  "))?;
        }
        write!(f, "\n{}", self.risks)?;
        if !self.warnings.is_empty() {
            writeln!(f)?;
        }
        self.warnings.iter().try_for_each(|warning| writeln!(f, "warning: {}", printable(warning)))
    }
}

//! The parts of a policy and its plan that a guest enforces by itself: what may run, and the limits.
//!
//! Each part is named, so that nothing else of the host's, such as its variables, can reach a guest.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{DeniedProgram, Guard, Mount, Plan, Promotable};
use crate::paths::as_bytes;
use crate::policy::tables::harness::Harness;
use crate::policy::tables::toolchains::ProgramPattern;
use crate::policy::{List, Permission, Policy, Sourced};

#[derive(Serialize, Deserialize)]
pub struct GuestRules {
    #[serde(with = "as_bytes")]
    home: PathBuf,
    #[serde(with = "as_bytes")]
    workspace: PathBuf,
    is_ephemeral: bool,
    programs: (List<PathBuf>, List<String>),
    exec: (Sourced<Permission>, Sourced<bool>, Sourced<bool>),
    commands: Sourced<Permission>,
    linkers: [List<ProgramPattern>; 3],
    downloads: List<PathBuf>,
    harness: Option<(Sourced<bool>, List<PathBuf>, List<String>)>,
    promoted: (Sourced<bool>, Option<List<PathBuf>>),
    limits: (Option<u64>, Option<u64>),

    mounts: Vec<Mount>,
    guards: [Vec<Guard>; 2],
    #[serde(with = "as_bytes")]
    harness_only: Vec<PathBuf>,
    #[serde(with = "as_bytes")]
    shared: Vec<PathBuf>,
    #[serde(with = "as_bytes")]
    shown_to_tools: Vec<PathBuf>,
    #[serde(with = "as_bytes")]
    closed_to_promoted: Vec<PathBuf>,
    #[serde(with = "as_bytes")]
    harness_programs: Vec<PathBuf>,
    denied_programs: Vec<DeniedProgram>,
}

impl GuestRules {
    pub fn new(policy: &Policy, plan: &Plan) -> Self {
        let (Policy { exec, toolchains, harness, promoted, limits, .. }, plan) =
            (policy.clone(), plan.clone());
        Self {
            home: policy.dirs.home.clone(),
            workspace: policy.workspace.clone(),
            is_ephemeral: policy.mode.ephemeral,
            programs: (exec.deny, exec.promote),
            exec: (exec.request, exec.scripts, exec.built),
            commands: policy.gate.commands.clone(),
            linkers: [toolchains.linkers, toolchains.rewriters, toolchains.drivers],
            downloads: toolchains.downloads,
            harness: harness.map(|harness| (harness.tiers, harness.programs, harness.as_tool)),
            promoted: (promoted.network, promoted.write),
            limits: (limits.memory, limits.processes),
            mounts: plan.mounts,
            guards: [plan.guards, plan.unmounted_denials],
            harness_only: plan.harness_only,
            shared: plan.shared,
            shown_to_tools: plan.shown_to_tools,
            closed_to_promoted: plan.closed_to_promoted,
            harness_programs: plan.harness_programs,
            denied_programs: plan.denied_programs,
        }
    }

    /// All else in the two is empty. `state` is where the guest has the state directory.
    pub fn into_parts(self, state: &Path) -> (Policy, Plan) {
        let mut policy = Policy { workspace: self.workspace, ..Policy::default() };
        let Policy { dirs, mode, exec, gate, toolchains, promoted, limits, .. } = &mut policy;
        (dirs.home, dirs.state, mode.ephemeral) = (self.home, state.into(), self.is_ephemeral);
        (exec.deny, exec.promote) = self.programs;
        (exec.request, exec.scripts, exec.built) = self.exec;
        gate.commands = self.commands;
        [toolchains.linkers, toolchains.rewriters, toolchains.drivers] = self.linkers;
        toolchains.downloads = self.downloads;
        (promoted.network, promoted.write) = self.promoted;
        (limits.memory, limits.processes) = self.limits;
        policy.harness = self.harness.map(|(tiers, programs, as_tool)| Harness {
            tiers,
            programs,
            as_tool,
            ..Harness::default()
        });

        let Self {
            mounts, harness_only, shared, closed_to_promoted, harness_programs, denied_programs, ..
        } = self;
        let [guards, unmounted_denials] = self.guards;
        let plan = Plan {
            mounts,
            guards,
            unmounted_denials,
            harness_only,
            shared,
            shown_to_tools: self.shown_to_tools,
            closed_to_promoted,
            harness_programs,
            denied_programs,
            promotable: Promotable::new(&policy),
            ..Plan::default()
        };
        (policy, plan)
    }
}

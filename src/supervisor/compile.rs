//! Makes the one plan that `run` enforces, and that `check`, `why` and `--dry-run` show.

use anyhow::Result;

use crate::policy::Policy;
use crate::policy::plan::Plan;
use crate::{control, egress, harness, settings, vm, workspace};

pub struct Compiled {
    pub(super) plan: Plan,
    pub(super) setups: Setups,
}

/// What each service has worked out for itself.
pub(super) struct Setups {
    pub workspace: workspace::Setup,
    pub settings: settings::Setup,
    pub egress: egress::Setup,
    pub vm: Option<vm::Setup>,
}

/// Fails wherever `run` would refuse the policy. It writes, binds and runs nothing, so it is safe for
/// a policy that nobody has trusted. Nothing changes the plan afterwards.
pub fn compile(policy: &Policy) -> Result<Compiled> {
    let mut plan = Plan::from_policy(policy)?;
    let setups = Setups {
        workspace: workspace::plan(policy, &mut plan)?,
        settings: settings::plan(policy, &mut plan),
        egress: egress::plan(policy, &mut plan)?,
        vm: policy.mode.vm.then(|| vm::plan(policy, &mut plan)).transpose()?,
    };
    control::plan(policy, &mut plan)?;
    harness::plan(policy, &mut plan)?;
    Ok(Compiled { plan, setups })
}

impl Compiled {
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// The machine of `--vm`, in lines.
    pub fn vm(&self) -> Vec<String> {
        self.setups.vm.iter().flat_map(vm::Setup::describe).collect()
    }
}

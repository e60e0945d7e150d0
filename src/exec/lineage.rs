//! Who started a program, and whether that begins a step.

use super::caller::Caller;
use crate::tier::Tier;

pub struct Lineage {
    pub parent: Option<u32>,
    /// Whether the harness itself started it.
    pub is_command: bool,
    pub step: Option<u32>,
}

impl Lineage {
    /// For a command that will run, it waits for the checkpoint before it.
    pub fn of(caller: &Caller<'_>, from: Tier, to: Tier, is_allowed: bool) -> Self {
        let (parent, policy) = (caller.parent(), &caller.run.policy);
        let is_command = if policy.has_harness_tier() {
            from == Tier::Harness && to != Tier::Harness
        } else {
            // A shell runs its last command in its own process.
            let first = &caller.pool.first_process;
            policy.has_steps()
                && first.set(caller.call.tid).is_err()
                && [parent, Some(caller.call.tid)].contains(&first.get().copied())
        };
        let mut step = None;
        if is_command && is_allowed {
            caller.pool.expect_to_block();
            step = caller.run.steps.begin_command();
        }
        Self { parent, is_command, step }
    }
}

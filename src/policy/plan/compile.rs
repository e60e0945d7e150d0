//! Works out the part of the plan that the policy alone decides.

use anyhow::Result;

use super::{
    Plan, Promotable, denied, devices, environment, git, grants, guards, holds, homes, installs, system,
    toolchains,
};
use crate::policy::{Policy, protect};

impl Plan {
    /// The services then add their files and variables, in `supervisor::compile`. It has no effects.
    pub fn from_policy(policy: &Policy) -> Result<Self> {
        let mut plan = Self { workspace: protect::workspace_rules(policy)?, ..Self::default() };
        // The box's own directories come first, since no toolchain may cover one.
        system::add_mounts(&mut plan)?;
        devices::add_mounts(&mut plan, policy)?;
        homes::add_mounts(&mut plan, policy);

        // Grants say what the box can write, and so which toolchains it could have planted.
        let mut grants = grants::Grants::from_policy(&mut plan, policy)?;
        let found = toolchains::discover(&mut plan, policy, &mut grants)?;
        holds::list(&mut plan, policy);
        let restrictions = guards::from_policy(&plan, policy, &grants)?;
        grants.into_mounts(&mut plan, policy, &restrictions);

        // All that follows depends on which paths the mounts show.
        let current = std::env::current_dir().ok().filter(|current| plan.shows_host(current));
        plan.directory = current.unwrap_or_else(|| policy.workspace.clone());
        guards::add_seen(&mut plan, restrictions);
        guards::hide_stray_plugins(&mut plan, policy);
        denied::add(&mut plan, policy, &found.path);
        guards::finish(&mut plan);
        git::serve(&mut plan, policy);
        installs::open(&mut plan, policy, &found.path);

        // Copies respect the denials, and /etc/passwd takes names from the environment.
        homes::add_home_files(&mut plan, policy);
        environment::build(&mut plan, policy, found);
        system::add_files(&mut plan, policy);
        for (path, content) in plan.workspace.files.clone() {
            plan.provide(path, content);
        }
        plan.promotable = Promotable::new(policy);
        plan.closed_to_promoted = plan.mounts_closed_to_promoted(policy);
        holds::close_to_promoted(&mut plan);
        Ok(plan)
    }
}

//! What the user's settings add to the plan.

use std::path::{Path, PathBuf};

use crate::box_paths::{HARNESS_HOME, OWN_DIR};
use crate::policy::Policy;
use crate::policy::plan::{Access, Basis, Mount, MountKind, Plan};
use crate::text::printable_path;

#[derive(Default)]
pub struct Setup {
    /// The copies that go into a private home, where the box may change them.
    pub(super) files: Vec<(PathBuf, Vec<u8>)>,
}

pub fn plan(policy: &Policy, plan: &mut Plan) -> Setup {
    let imported = &policy.imported;
    let mut setup = Setup::default();
    for (target, content) in &imported.files {
        if target.starts_with(OWN_DIR) {
            plan.provide(target, content.clone());
        } else if !is_private(plan, target) {
            cover(plan, target, content);
        }
        let private = places(policy, target).filter(|place| is_private(plan, place));
        setup.files.extend(private.map(|place| (place, content.clone())));
    }
    for (name, value) in &imported.variables {
        plan.env.entry(name.into()).or_insert_with(|| value.into());
    }
    for (target, source) in &imported.caches {
        if let Some(target) = places(policy, target).last() {
            add_cache(policy, plan, target, source);
        }
    }
    plan.warnings.extend(imported.warnings.iter().cloned());
    setup
}

/// Lays a copy over a file of the machine's or of a toolchain's.
fn cover(plan: &mut Plan, target: &Path, content: &[u8]) {
    let real = crate::paths::resolve(target);
    let mount = plan.mount_over(&real);
    if mount.is_some_and(|mount| mount.kind.access() == Access::Write || !real.exists()) {
        let path = printable_path(target);
        plan.warnings.push(format!("the copy of your settings at {path} is left out: a grant has its place"));
        return;
    }
    plan.guards.retain(|guard| guard.path != real || guard.basis != Basis::key("toolchains.private"));
    plan.provide(real, content.to_vec());
}

/// Where tools look for a path of the home. Without tiers, they have the harness's home.
fn places(policy: &Policy, target: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let shares_home = policy.harness.is_some() && !policy.has_harness_tier();
    let in_home = target.strip_prefix(&policy.dirs.home).ok();
    let second = in_home.filter(|_| shares_home).map(|rest| Path::new(HARNESS_HOME).join(rest));
    in_home.map(|_| target.to_owned()).into_iter().chain(second)
}

fn is_private(plan: &Plan, path: &Path) -> bool {
    plan.mount_over(path).is_some_and(|mount| mount.kind.is_private())
}

fn add_cache(policy: &Policy, plan: &mut Plan, target: PathBuf, source: &Path) {
    if !is_private(plan, &target) || plan.mounts.iter().any(|mount| mount.target == target) {
        plan.warnings
            .push(format!("the cache {} is left out: a grant has its place", printable_path(source)));
        return;
    }
    let name = &crate::hash::sha256_hex(target.as_os_str().as_encoded_bytes())[..16];
    let store = policy.dirs.project(&policy.workspace).join("caches").join(name);
    let kind = MountKind::Cache { source: source.to_owned(), store, is_kept: !policy.mode.ephemeral };
    let basis = Basis::role("a cache of the host's, under the box's own");
    plan.add_mount(Mount { target, kind, basis, origin: policy.settings.caches.origin.clone() });
}

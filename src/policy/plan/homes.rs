//! The private home, and the harness's own.

use std::path::{Path, PathBuf};

use super::{Basis, HomeFile, Mount, MountKind, Plan, names_a_file, trace};
use crate::box_paths::HARNESS_HOME;
use crate::policy::{Harness, Policy, Sourced};

/// The one file name under which a part of the harness's home is stored.
pub fn stored_part_name(part: &Path) -> String {
    part.to_string_lossy().replace('%', "%25").replace('/', "%2F")
}

pub fn add_mounts(plan: &mut Plan, policy: &Policy) {
    let project = policy.dirs.project(&policy.workspace);
    let kept = |source: PathBuf| match policy.mode.ephemeral {
        true => MountKind::Scratch,
        false => MountKind::State { source, is_file: false },
    };
    if policy.dirs.home.parent().is_some() {
        plan.add_own(&policy.dirs.home, kept(project.join("home")), "the private home");
    }
    let Some(harness) = &policy.harness else { return };

    // Parts are stored beside the home, never inside it, where the box could turn them into links.
    let own = project.join("harness").join(&harness.name);
    plan.add_own(HARNESS_HOME, kept(own.join("home")), "the harness's home");
    let parts = [
        (Basis::key("harness.login"), &harness.login, policy.dirs.login(&harness.name), false),
        (Basis::key("harness.history"), &harness.history, own.join("parts"), false),
        (Basis::key("harness.share"), &harness.share, own.join("parts"), true),
    ];
    for (basis, entries, store, is_shared) in parts {
        for Sourced { value: part, origin } in entries {
            let kind = match policy.mode.ephemeral {
                true if is_shared => MountKind::Scratch,
                true => continue,
                false => {
                    let is_file = !is_shared && names_a_file(part);
                    MountKind::State { source: store.join(stored_part_name(part)), is_file }
                }
            };
            plan.add_mount(Mount {
                target: Path::new(HARNESS_HOME).join(part),
                kind,
                basis: basis.clone(),
                origin: origin.clone(),
            });
        }
    }
    if harness.tiers.value {
        plan.harness_only.push(HARNESS_HOME.into());
        plan.shared.extend(harness.share.iter().map(|part| Path::new(HARNESS_HOME).join(&part.value)));
    }
}

/// Runs once the grants are mounts.
pub fn add_home_files(plan: &mut Plan, policy: &Policy) {
    let Some(harness) = &policy.harness else { return };
    if harness.tiers.value {
        add_private_paths(plan, harness);
    }
    for (path, seed) in &harness.seed {
        plan.home_files
            .push(HomeFile { target: Path::new(HARNESS_HOME).join(path), text: seed.value.clone() });
    }
}

fn add_private_paths(plan: &mut Plan, harness: &Harness) {
    for Sourced { value: path, origin } in &harness.private {
        let path = if plan.shows_host(path) {
            trace::on_host(path).real
        } else {
            let (basis, origin) = (Basis::key("harness.private"), origin.clone());
            plan.add_mount(Mount { target: path.clone(), kind: MountKind::Scratch, basis, origin });
            path.clone()
        };
        plan.harness_only.push(path);
    }
}

//! The restrictions on paths that the grants show.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::grants::Grants;
use super::{Access, Basis, Guard, GuardKind, MountKind, Plan, trace};
use crate::policy::{Origin, Policy, Sourced};
use crate::text::printable_path;
use crate::within::order;

/// Landlock refuses connections to the host's sockets from this ABI on.
const ABI_WITH_SOCKETS: i64 = 9;

/// Every guard that the policy asks for, whether or not the box sees its path.
pub fn from_policy(plan: &Plan, policy: &Policy, grants: &Grants) -> Result<Vec<Guard>> {
    let mut guards = Vec::new();
    let mut add = |path: &Path, kind: GuardKind, basis: Basis, origin: &Origin| {
        guards.extend(guards_for(plan, path, kind, basis, origin));
    };
    let own = Origin::BuiltIn("every box");
    for Sourced { value, origin } in &policy.filesystem.deny {
        add(value, GuardKind::Deny, Basis::key("filesystem.deny"), origin);
    }
    for Sourced { value, origin } in &plan.workspace.protected {
        add(value, GuardKind::Protect, Basis::key("filesystem.protect"), origin);
    }
    for Sourced { value, origin } in &plan.holds.listed {
        add(value, GuardKind::Hold, Basis::key("filesystem.hold"), origin);
    }
    for hidden in policy.filesystem.hide.iter().filter(|hidden| !grants.user_named_part_of(&hidden.value)) {
        add(&hidden.value, GuardKind::Hide, Basis::key("filesystem.hide"), &hidden.origin);
    }
    if let Some(harness) = &policy.harness {
        for Sourced { value, origin } in &harness.plugins {
            // What appears later is not what was trusted.
            let is_trusted = harness.plugins_trusted && value.exists();
            add(
                value,
                if is_trusted { GuardKind::Protect } else { GuardKind::Hide },
                Basis::HarnessPlugins,
                origin,
            );
        }
    }
    for source in policy.sources.iter().chain([&policy.workspace.join("agentbox.toml"), &policy.dirs.config])
    {
        add(source, GuardKind::Protect, Basis::role("the policy's own files"), &own);
    }
    add(&policy.dirs.state, GuardKind::Deny, Basis::role("agentbox's state"), &own);

    let blocks_workspace =
        |guard: &&Guard| guard.kind >= GuardKind::Hide && policy.workspace.starts_with(&guard.path);
    if let Some(Guard { path, basis, origin, .. }) = guards.iter().find(blocks_workspace) {
        bail!("{origin}: {basis} has {}, which holds the workspace. Name less of it", printable_path(path));
    }
    Ok(guards)
}

/// A guard where the path leads, and pins on the links that a box could change on the way.
fn guards_for(plan: &Plan, path: &Path, kind: GuardKind, basis: Basis, origin: &Origin) -> Vec<Guard> {
    let trace = trace::on_host(path);
    let guard =
        |path: PathBuf, kind: GuardKind| Guard { path, kind, basis: basis.clone(), origin: origin.clone() };
    let changeable = trace.links.into_iter().filter(|(link, _)| plan.is_writable_area(link));
    changeable.map(|(link, _)| guard(link, GuardKind::Pin)).chain([guard(trace.real, kind)]).collect()
}

/// Keeps the guards that make a difference, now that the mounts are known.
pub fn add_seen(plan: &mut Plan, guards: Vec<Guard>) {
    for guard in guards {
        let kind = plan.mount_over(&guard.path).map(|mount| &mount.kind);
        let is_seen = kind.is_some_and(|kind| kind.shows_host() || *kind == MountKind::Sys);
        match guard.kind {
            GuardKind::Deny if !is_seen => plan.unmounted_denials.push(guard),
            GuardKind::Hold | GuardKind::Protect if !plan.is_writable_area(&guard.path) => {
                protect_grants_below(plan, &guard)
            }
            _ if is_seen => plan.guards.push(guard),
            _ => {}
        }
    }
}

/// Harnesses also look for plugins in the current directory and above it, up to a repository's
/// top. Only those at the top of the workspace can be trusted.
pub fn hide_stray_plugins(plan: &mut Plan, policy: &Policy) {
    let Some(harness) = policy.harness.as_ref().filter(|harness| !harness.plugins.is_empty()) else { return };
    let is_repository = policy.workspace.join(".git").exists();
    let is_searched = |directory: &&Path| !is_repository || directory.starts_with(&policy.workspace);
    let start = plan.directory.clone();
    for directory in start.ancestors().filter(is_searched).filter(|directory| *directory != policy.workspace)
    {
        for Sourced { value, origin } in &harness.plugins {
            let Ok(relative) = value.strip_prefix(&policy.workspace) else { continue };
            let path = directory.join(relative);
            if plan.mount_over(&path).is_some_and(|mount| mount.kind.is_private()) {
                plan.empty_paths.push(path);
            } else {
                let guards = guards_for(
                    plan,
                    &path,
                    GuardKind::Hide,
                    Basis::role("a plugin directory that can't be trusted"),
                    origin,
                );
                add_seen(plan, guards);
            }
        }
    }
}

fn protect_grants_below(plan: &mut Plan, guard: &Guard) {
    let below = plan.writable.iter().filter(|area| area.starts_with(&guard.path));
    plan.guards.extend(below.map(|area| Guard { path: area.clone(), ..guard.clone() }));
}

/// The best that older kernels allow: sockets that the host binds later stay reachable.
fn mask_host_sockets(plan: &mut Plan) {
    let table = std::fs::read("/proc/net/unix").unwrap_or_default();
    for line in String::from_utf8_lossy(&table).lines() {
        let Some(path) = line.find(" /").map(|start| Path::new(&line[start + 1..])) else { continue };
        let trace = trace::on_host(path);
        let mount = plan.mount_over(&trace.real).filter(|mount| mount.kind.shows_host());
        let is_exposed =
            mount.is_some_and(|mount| mount.target != trace.real || mount.kind.access() != Access::Write);
        if is_exposed && trace.file_type.is_some_and(|kind| kind.is_socket()) {
            let origin = Origin::BuiltIn("every box");
            plan.guards.push(Guard {
                path: trace.real,
                kind: GuardKind::Deny,
                basis: Basis::role("the host's sockets"),
                origin,
            });
        }
    }
}

/// Adds what this kernel needs, and sorts the guards.
pub fn finish(plan: &mut Plan) {
    if crate::sys::features::landlock_abi().is_ok_and(|abi| abi < ABI_WITH_SOCKETS) {
        mask_host_sockets(plan);
    }
    sort(plan);
}

/// Keeps the strongest guard on each path.
pub fn sort(plan: &mut Plan) {
    plan.guards.sort_by(|a, b| order(&a.path, &b.path).then(b.kind.cmp(&a.kind)));
    plan.guards.dedup_by(|later, first| order(&later.path, &first.path).is_eq());
}

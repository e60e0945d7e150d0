//! The private home, and the harness's own.

use std::path::{Path, PathBuf};

use super::{Basis, GuardKind, HomeFile, HomeFileContent, Mount, MountKind, Plan, names_a_file, trace};
use crate::box_paths::HARNESS_HOME;
use crate::policy::{Harness, Policy, Sourced};
use crate::text::printable_path;

const MAX_COPIED_FILES: usize = 10_000;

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
        let content = HomeFileContent::Seed(seed.value.clone());
        plan.home_files.push(HomeFile { target: Path::new(HARNESS_HOME).join(path), content });
    }
    for Sourced { value: source, origin } in &harness.copy {
        let name = source.strip_prefix(&policy.dirs.home).ok().or(source.file_name().map(Path::new));
        let mut pending = vec![(source.clone(), Path::new(HARNESS_HOME).join(name.unwrap_or(Path::new(""))))];
        let mut budget = MAX_COPIED_FILES;
        while let Some((source, target)) = pending.pop() {
            budget -= 1;
            let problem = match budget {
                0 => Err("it holds too many files; name a smaller directory"),
                _ => copy_one(plan, &source, target, &mut pending),
            };
            if let Err(problem) = problem {
                let source = printable_path(&source);
                plan.warnings.push(format!("{origin}: harness.copy stops at {source}: {problem}"));
                break;
            }
        }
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

fn copy_one(
    plan: &mut Plan,
    source: &Path,
    target: PathBuf,
    pending: &mut Vec<(PathBuf, PathBuf)>,
) -> Result<(), &'static str> {
    let trace = trace::on_host(source);
    let Some(file_type) = trace.file_type else { return Ok(()) };
    if trace.links.iter().any(|(link, _)| plan.is_writable_area(link)) {
        return Err("it passes through a link that the box could have made; name the real path");
    }
    let mut denials =
        plan.guards.iter().chain(&plan.unmounted_denials).filter(|guard| guard.kind == GuardKind::Deny);
    if denials.any(|guard| trace.real.starts_with(&guard.path)) {
        return Ok(());
    }
    if file_type.is_dir() {
        let entries = trace.real.read_dir().map_err(|_| "it can't be read")?;
        pending.extend(entries.flatten().map(|entry| (entry.path(), target.join(entry.file_name()))));
    } else if file_type.is_file() {
        plan.home_files.push(HomeFile { target, content: HomeFileContent::Copy(trace.real) });
    }
    Ok(())
}

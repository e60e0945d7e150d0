//! What the user's set-up adds to the plan.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::losses;
use crate::box_paths::{BRIEFING, HARNESS_HOME, OWN_DIR};
use crate::document::{Format, Node, Table};
use crate::policy::carry::ORIGIN;
use crate::policy::carry::found::{Content, Local, NeedKind, Package};
use crate::policy::plan::{Basis, GuardKind, LocalFile, Mount, MountKind, Plan, trace};
use crate::policy::{Harness, Policy};
use crate::text::printable;

const MAY_CHANGE: &str = "\nThe file that `$AGENTBOX_BRIEFING` names has the current version of this text.\n";

/// Comes last, since it says what the plan lacks.
pub fn plan(policy: &Policy, plan: &mut Plan) -> Result<()> {
    let Some(harness) = &policy.harness else { return Ok(()) };
    refuse_arguments(policy, harness)?;
    for (target, content) in &harness.carried.files {
        if let Content::Package(package) = content {
            add_package(plan, &in_home(target), package);
        }
    }
    for (asset, source) in &harness.carried.assets {
        add_view(plan, &in_home(asset), source);
    }
    plan.shown_to_tools.extend(harness.assets.iter().map(|asset| in_home(&asset.value)));
    for (index, local) in harness.carried.local.iter().enumerate() {
        add_local_file(policy, plan, index, local);
    }
    keep_absent_paths_empty(harness, plan);
    add_briefing(harness, plan);
    if !policy.needs_no_project() {
        let lines = losses::lines(policy, harness, plan);
        plan.warnings.extend(lines);
    }
    Ok(())
}

pub fn in_home(path: &Path) -> PathBuf {
    Path::new(HARNESS_HOME).join(path)
}

fn refuse_arguments(policy: &Policy, harness: &Harness) -> Result<()> {
    for argument in policy.command.iter().skip(1).take_while(|argument| *argument != "--") {
        if let Some((argument, why)) = argument.to_str().and_then(|it| harness.refuse.get_key_value(it)) {
            bail!("{} can't work in a box: {}", printable(argument), printable(&why.value));
        }
    }
    Ok(())
}

fn add_package(plan: &mut Plan, target: &Path, package: &Package) {
    let (kind, basis) = (MountKind::Moved(package.path.clone()), Basis::key("harness.packages"));
    plan.add_mount(Mount { target: target.to_owned(), kind, basis, origin: ORIGIN });
    for name in &package.blanked {
        plan.provide(target.join(name), Vec::new());
    }
}

/// Shows a copy at the path that its source has on the host, which is the one that scripts name.
fn add_view(plan: &mut Plan, copy: &Path, source: &Path) {
    let Some((parent, name)) = source.parent().zip(source.file_name()) else { return };
    let parent = trace::on_host(parent);
    let links = parent.links.into_iter().map(|(link, content)| (link, MountKind::Symlink(content)));
    for (target, kind) in links.chain([(parent.real.join(name), MountKind::View(copy.to_owned()))]) {
        let is_free = plan.mount_over(&target).is_none_or(|outer| outer.kind.is_private())
            && !plan.mounts.iter().any(|mount| mount.target.starts_with(&target));
        if is_free {
            plan.add_mount(Mount { target, kind, basis: Basis::key("harness.assets"), origin: ORIGIN });
        }
    }
}

/// An absent file needs a place to be mounted on, which only a held directory can give.
fn add_local_file(policy: &Policy, plan: &mut Plan, index: usize, local: &Local) {
    let is_hidden =
        plan.guards.iter().any(|it| it.kind >= GuardKind::Hide && local.path.starts_with(&it.path));
    let is_held = plan.held_directories(policy).any(|held| Some(held.as_path()) == local.path.parent());
    if is_hidden || (local.content.is_none() && !is_held) {
        return;
    }
    let for_harness = in_home(&local.target);
    let for_tools = Path::new(OWN_DIR).join(format!("local-{index}"));
    let empty = Format::of(&local.path).render(&Node::Table(Table::new())).unwrap_or_default();
    plan.provide(&for_tools, local.content.clone().unwrap_or(empty.into_bytes()));
    if local.content.is_none() {
        plan.holds.mount_points.push(local.path.clone());
    }
    plan.local_files.push(LocalFile { path: local.path.clone(), for_harness, for_tools });
}

/// A tool could otherwise put its own code where the settings expect a plugin.
fn keep_absent_paths_empty(harness: &Harness, plan: &mut Plan) {
    for need in &harness.carried.needs {
        if let NeedKind::Absent(path) = &need.kind
            && plan.mount_over(path).is_some_and(|mount| mount.kind.is_private() && mount.target != *path)
        {
            plan.empty_paths.push(path.clone());
        }
    }
}

/// Each run mounts its own text, since two in one project can have different policies. It follows the
/// user's own instructions where a harness reads only one such file.
fn add_briefing(harness: &Harness, plan: &mut Plan) {
    let own = plan.mount_over(Path::new(BRIEFING)).map(|mount| mount.kind.clone());
    let Some(MountKind::File(briefing)) = own else { return };
    let mut targets = harness.briefing.iter().map(|entry| &entry.value);
    let users = targets.clone().rfind(|target| harness.carried.files.contains_key(*target));
    let Some(target) = users.or(targets.next()) else { return };
    let mut text = match harness.carried.files.get(target) {
        Some(Content::File(file)) => [&std::fs::read(&file.path).unwrap_or_default(), &b"\n\n"[..]].concat(),
        _ => Vec::new(),
    };
    text.extend([&briefing, MAY_CHANGE.as_bytes()].concat());
    plan.provide(in_home(target), text);
}

//! Puts a copy in the place of each git directory that the box could otherwise write.

use std::path::{Path, PathBuf};

use super::{Access, Basis, GitMount, GuardKind, Mount, MountKind, Plan};
use crate::paths::resolve;
use crate::policy::protect::credentials::without_credentials;
use crate::policy::protect::git_config;
use crate::policy::protect::layout::borrowed_objects;
use crate::policy::protect::served::{HOST_LARGE_FILES, HOST_OBJECTS, Served, Timing, copy_path};
use crate::policy::{List, Origin, Policy};
use crate::state::project_key;
use crate::stored::StoredPath;
use crate::text::printable_path;

const ROLE: &str = "a copy of git's directory, from which only checked changes reach the host";

/// Needs the other mounts and the guards.
pub fn serve(plan: &mut Plan, policy: &Policy) {
    for dir in plan.workspace.roots.clone() {
        let is_guarded =
            plan.guards.iter().any(|it| it.kind >= GuardKind::Protect && dir.starts_with(&it.path));
        let is_writable = plan.mount_over(&dir).is_some_and(|it| it.kind == MountKind::Host(Access::Write));
        if is_writable && !is_guarded {
            let timing = timing(plan, policy, &dir);
            add_mounts(plan, policy, &dir, timing);
            let served = describe(plan, policy, &dir, timing);
            plan.workspace.served.push(served);
        } else {
            cover_credentials(plan, &dir);
        }
        mention_lenders(plan, &dir);
    }
    if policy.git.live.value && plan.workspace.served.iter().any(|it| it.timing == Timing::AtExit) {
        plan.warnings.push(format!(
            "{} can't be opened, so commits and staging reach your repository when the run ends, and the box \
             doesn't see yours. See `agentbox doctor`, or set git.live = false",
            crate::fuse::DEVICE
        ));
    }
}

fn timing(plan: &Plan, policy: &Policy, dir: &Path) -> Timing {
    let is_workspaces = dir.starts_with(&policy.workspace)
        || plan.workspace.repository.as_ref().is_some_and(|own| own.common_dir.starts_with(dir));
    if policy.mode.review && is_workspaces {
        Timing::AtApply
    } else if policy.git.live.value && crate::fuse::is_available() {
        Timing::Live
    } else {
        Timing::AtExit
    }
}

fn add_mounts(plan: &mut Plan, policy: &Policy, dir: &Path, timing: Timing) {
    let mount = |target: PathBuf, kind: MountKind, role: &'static str| Mount {
        target,
        kind,
        basis: Basis::role(role),
        origin: Origin::BuiltIn("every box"),
    };
    let copy = copy_path(plan.workspace.served.len());
    let mut stores = vec![dir.to_owned()];
    if timing == Timing::Live {
        plan.add_mount(mount(dir.into(), MountKind::Git(GitMount::Live), ROLE));
        // Objects are the bulk of git's work, and would be slow through the file server.
        plan.add_mount(mount(
            dir.join("objects"),
            MountKind::Git(GitMount::Copy(copy.join("objects"))),
            ROLE,
        ));
    } else {
        plan.add_mount(mount(dir.into(), MountKind::Git(GitMount::Copy(copy)), ROLE));
        let inner = plan.workspace.repositories.iter().map(|it| it.common_dir.clone());
        stores.extend(inner.filter(|inner| inner.starts_with(dir) && inner != dir));
    }
    for store in stores {
        let views = [("objects", HOST_OBJECTS), ("lfs/objects", HOST_LARGE_FILES)];
        for (name, view) in &views[..if timing == Timing::Live { 1 } else { 2 }] {
            let Ok(real) = store.join(name).canonicalize() else { continue };
            // A link could lead anywhere, so the box must see its end already.
            let is_seen = plan.shows_host(&real);
            let is_hidden =
                plan.guards.iter().any(|it| it.kind >= GuardKind::Hide && real.starts_with(&it.path));
            if is_seen && !is_hidden && real.is_dir() {
                let kind = MountKind::Git(GitMount::HostView(real));
                plan.add_mount(mount(store.join(view), kind, "the host's git objects"));
            }
        }
    }
    // A bare repository may hold its work trees.
    let trees = plan.workspace.repositories.iter().filter_map(|it| it.work_tree.clone());
    let inside: Vec<_> = trees.filter(|tree| tree.starts_with(dir) && tree != dir).collect();
    for tree in inside {
        let is_covered = plan.mount_over(&tree).is_some_and(|it| matches!(it.kind, MountKind::Git(_)));
        if is_covered && areas(policy).iter().any(|area| tree.starts_with(&**area)) {
            plan.add_mount(mount(tree, MountKind::Host(Access::Write), "a work tree in git's directory"));
        }
    }
}

fn areas(policy: &Policy) -> Vec<StoredPath> {
    let grants = policy.filesystem.write.iter().map(|grant| resolve(&grant.value));
    grants.chain([policy.workspace.clone()]).map(StoredPath).collect()
}

fn describe<'a>(plan: &'a Plan, policy: &Policy, dir: &Path, timing: Timing) -> Served {
    let guarded = |least: GuardKind| plan.guards.iter().filter(move |it| it.kind >= least).map(|it| &it.path);
    // A guard lies where a link leads, and the index has the link.
    let spelled = |listed: &'a List<PathBuf>| {
        let links = plan.guards.iter().filter(|it| it.kind == GuardKind::Pin);
        listed
            .iter()
            .map(|it| &it.value)
            .filter(move |path| links.clone().any(|it| path.starts_with(&it.path)))
    };
    let relative = |path: &PathBuf| {
        let below = path.strip_prefix(dir).ok().filter(|below| !below.as_os_str().is_empty());
        below.map(|below| StoredPath(below.to_owned()))
    };
    let repositories = plan.workspace.repositories.iter().filter(|it| it.git_dir.starts_with(dir));
    Served {
        dir: (&dir).into(),
        timing,
        workspace: (&policy.workspace).into(),
        store: StoredPath(policy.dirs.project(&policy.workspace).join("git").join(project_key(dir))),
        areas: areas(policy),
        work_trees: repositories
            .filter_map(|it| Some(((&it.git_dir).into(), it.work_tree.as_ref()?.into())))
            .collect(),
        protected: guarded(GuardKind::Hold)
            .chain(spelled(&plan.workspace.protected))
            .chain(spelled(&plan.holds.listed))
            .map(Into::into)
            .collect(),
        data: plan.holds.except.iter().map(Into::into).collect(),
        read_only: guarded(GuardKind::Protect)
            .chain(spelled(&plan.workspace.protected))
            .map(Into::into)
            .collect(),
        hidden: guarded(GuardKind::Hide).filter_map(relative).collect(),
        included: plan.workspace.git_configs.keys().filter_map(relative).collect(),
        mount_points: plan.mounts.iter().map(|mount| &mount.target).filter_map(relative).collect(),
    }
}

/// For a git directory that the box sees as it is, read-only.
fn cover_credentials(plan: &mut Plan, dir: &Path) {
    for (path, config) in plan.workspace.git_configs.clone() {
        let cleaned = without_credentials(config.entries.clone());
        if path.starts_with(dir) && plan.shows_host(&path) && cleaned != config.entries {
            plan.provide(path, git_config::encode(&cleaned));
        }
    }
}

fn mention_lenders(plan: &mut Plan, dir: &Path) {
    for lender in borrowed_objects(&dir.join("objects")) {
        if !plan.shows_host(&lender) {
            let lender = printable_path(&lender);
            plan.warnings.push(format!(
                "git won't find all its objects in the box: {} borrows from {lender}. Grant that with \
                 --read {lender}",
                printable_path(dir)
            ));
        }
    }
}

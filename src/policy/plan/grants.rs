//! Resolves the grants of host paths, and settles how they nest.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::trace::{self, Trace};
use super::{Access, Basis, Guard, GuardKind, Mount, MountKind, Plan, system};
use crate::policy::{Origin, Policy, Sourced};
use crate::text::printable_path;
use crate::within::is_within;

#[derive(Clone)]
struct Grant {
    access: Access,
    basis: Basis,
    origin: Origin,
}

impl Grant {
    /// Whether the user wrote it. Others give way where two grants collide.
    fn is_explicit(&self) -> bool {
        matches!(self.origin, Origin::File { .. } | Origin::Flag(_))
    }
}

#[derive(Default)]
pub struct Grants {
    by_real_path: BTreeMap<PathBuf, Grant>,
    /// The links that lead to them, so that each keeps the name it was granted by.
    links: BTreeMap<PathBuf, PathBuf>,
}

impl Grants {
    pub fn from_policy(plan: &mut Plan, policy: &Policy) -> Result<Self> {
        let workspace = [Sourced { value: policy.workspace.clone(), origin: Origin::BuiltIn("every box") }];
        let git_dirs = plan.workspace.git_dirs.clone();
        let programs = policy.harness.iter().flat_map(|harness| &harness.programs);
        let programs: Vec<_> = programs.filter(|program| program.value.is_absolute()).cloned().collect();
        let files = &policy.filesystem;
        let lists: [(Access, Basis, &[Sourced<PathBuf>]); 6] = [
            (Access::Write, Basis::Workspace, &workspace),
            (Access::Write, Basis::role("the workspace's git directory"), &git_dirs),
            (Access::Write, Basis::key("filesystem.write"), &files.write),
            (Access::Execute, Basis::key("filesystem.execute"), &files.execute),
            (Access::Execute, Basis::key("harness.programs"), &programs),
            (Access::Read, Basis::key("filesystem.read"), &files.read),
        ];
        let mut traced = Vec::new();
        for (access, basis, list) in lists {
            for entry in list {
                let grant = Grant { access, basis: basis.clone(), origin: entry.origin.clone() };
                traced.push((entry.value.as_path(), trace::on_host(&entry.value), grant));
            }
        }
        let writable = traced.iter().filter(|(.., grant)| grant.access == Access::Write);
        plan.writable = writable.map(|(_, trace, _)| trace.real.clone()).collect();

        let mut grants = Self::default();
        for (named, trace, grant) in traced {
            match objection(plan, policy, &trace, &grant) {
                None => grants.insert(trace, grant)?,
                Some(_) if !grant.is_explicit() && grant.basis != Basis::Workspace => {}
                Some(Objection { fatal, reason }) => {
                    let text =
                        format!("{}: {} has {}, {reason}", grant.origin, grant.basis, printable_path(named));
                    if fatal {
                        bail!(text);
                    }
                    plan.warnings.push(text);
                }
            }
        }
        Ok(grants)
    }

    /// Makes a path executable unless the box could have chosen it. Returns its real path if so.
    pub fn add_toolchain(&mut self, plan: &Plan, path: &Path, role: &'static str) -> Option<PathBuf> {
        let trace = trace::on_host(path);
        if trace.file_type.is_none() || trace.steps().any(|step| plan.is_writable_area(step)) {
            return None;
        }
        let real = trace.real.clone();
        // A directory that holds a private one, such as / or the home, would bring far more than programs.
        let holds_own = plan.mounts.iter().any(|mount| is_within(&mount.target, &real));
        if holds_own || system::is_reserved(&real) {
            return None;
        }
        let origin = Origin::BuiltIn("found on the host");
        self.insert(trace, Grant { access: Access::Execute, basis: Basis::role(role), origin }).ok()?;
        Some(real)
    }

    /// The access that the innermost grant gives a real path.
    pub fn access_to(&self, path: &Path) -> Option<Access> {
        let up_to_it = self.by_real_path.range::<Path, _>((Bound::Unbounded, Bound::Included(path)));
        up_to_it.rev().find(|(real, _)| is_within(path, real)).map(|(_, grant)| grant.access)
    }

    pub fn user_named_part_of(&self, path: &Path) -> bool {
        let mut below =
            self.by_real_path.range(path.to_owned()..).take_while(|(real, _)| real.starts_with(path));
        below.any(|(_, grant)| grant.is_explicit() || grant.basis == Basis::Workspace)
    }

    fn insert(&mut self, trace: Trace, grant: Grant) -> Result<()> {
        self.links.extend(trace.links);
        if trace.real.parent().is_none() {
            return self.insert_top_level(&grant);
        }
        match self.by_real_path.get(&trace.real).map(|first| (first, first.access, grant.access)) {
            Some((first, Access::Write, Access::Execute)) if grant.is_explicit() => bail!(
                "{}: {} has {}, which is writable as {} ({}). No path can be both writable and \
                 executable: drop one, or list what is built there in exec.promote",
                grant.origin,
                grant.basis,
                printable_path(&trace.real),
                first.basis,
                first.origin,
            ),
            None | Some((_, Access::Read, Access::Execute)) => {
                self.by_real_path.insert(trace.real, grant);
            }
            Some((first, old, new)) if old == new && !first.is_explicit() && old != Access::Write => {
                self.by_real_path.insert(trace.real, grant);
            }
            Some(_) => {}
        }
        Ok(())
    }

    /// A grant of / covers what lies in it, except the directories that are the box's own.
    fn insert_top_level(&mut self, grant: &Grant) -> Result<()> {
        for entry in Path::new("/").read_dir()?.flatten() {
            let trace = trace::on_host(&entry.path());
            let is_private = system::is_reserved(&trace.real) || trace.real == Path::new("/tmp");
            if trace.file_type.is_some() && trace.real.parent().is_some() && !is_private {
                self.insert(trace, grant.clone())?;
            }
        }
        Ok(())
    }

    pub fn into_mounts(self, plan: &mut Plan, policy: &Policy, restrictions: &[Guard]) {
        let denials = restrictions.iter().filter(|guard| guard.kind == GuardKind::Deny);
        let denied: std::collections::HashSet<&Path> = denials.map(|guard| guard.path.as_path()).collect();
        for (target, grant) in self.by_real_path {
            let access =
                if policy.mode.plan && grant.access == Access::Write { Access::Read } else { grant.access };
            let is_implied = match plan.mount_over(&target).map(|outer| &outer.kind) {
                _ if grant.basis == Basis::Workspace || is_socket(&target) => false,
                Some(MountKind::Host(Access::Execute)) => grant.access != Access::Write,
                Some(MountKind::Host(outer)) => *outer == access,
                _ => false,
            };
            if !is_implied && !target.ancestors().any(|ancestor| denied.contains(ancestor)) {
                plan.add_mount(Mount {
                    target,
                    kind: MountKind::Host(access),
                    basis: grant.basis,
                    origin: grant.origin,
                });
            }
        }
        for (link, content) in self.links {
            let is_occupied = plan.mounts.iter().any(|mount| is_within(&mount.target, &link));
            if !plan.shows_host(&link) && !is_occupied && !system::is_reserved(&link) {
                plan.add_own(link, MountKind::Symlink(content), "a link to a granted path");
            }
        }
    }
}

fn is_socket(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| std::os::unix::fs::FileTypeExt::is_socket(&metadata.file_type()))
}

struct Objection {
    fatal: bool,
    reason: String,
}

fn objection(plan: &Plan, policy: &Policy, trace: &Trace, grant: &Grant) -> Option<Objection> {
    let fatal = |reason: String| Some(Objection { fatal: true, reason });
    let real = printable_path(&trace.real);
    let in_writable = plan.is_writable_area(&trace.real);
    let planted = trace.links.iter().find(|(link, _)| plan.is_writable_area(link));
    if let Some((link, _)) = planted.filter(|_| !in_writable || grant.access == Access::Execute) {
        let link = printable_path(link);
        return fatal(format!(
            "which passes through {link}, a link that a box can change. If you mean {real}, name that path"
        ));
    }
    if system::is_reserved(&trace.real) && trace.real.starts_with("/dev") {
        return fatal("but /dev is the box's own. To grant a device, name it in filesystem.devices".into());
    }
    if system::is_reserved(&trace.real) {
        return fatal(format!("but {real} is the box's own and can't show the host's files. Remove it"));
    }
    if trace.real.starts_with(&policy.dirs.state) {
        return fatal("which is in agentbox's state directory. No box may see that: remove it".into());
    }
    if trace.file_type.is_some() {
        return None;
    }
    if grant.access == Access::Execute && in_writable {
        return fatal(
            "which doesn't exist, so a box could create it and run it next time. Create it first".into(),
        );
    }
    let reason = "which doesn't exist or can't be reached. Create it, or remove it from the policy".into();
    Some(Objection { fatal: matches!(grant.origin, Origin::Flag(_)), reason })
}

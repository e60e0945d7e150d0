//! Lets the box install programs where the host keeps its own, such as `~/.local/bin`.
//!
//! No directory can be both writable and executable. So the private home keeps that path, the host's
//! directory is mounted beside it, and init links each of the host's entries from one to the other.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use super::trace::{self, expand};
use super::{Access, Mount, MountKind, Plan};
use crate::policy::Policy;
use crate::shebang;
use crate::within::is_within;

/// Runs once the guards are known. `path` is the box's `PATH`.
pub fn open(plan: &mut Plan, policy: &Policy, path: &[PathBuf]) {
    let granted: Vec<(Mount, bool)> = (policy.toolchains.installs.iter())
        .flat_map(|entry| {
            let whole = entry.value.parent().filter(|_| entry.value.ends_with("*"));
            expand(whole.unwrap_or(&entry.value))
                .into_iter()
                .map(move |directory| (directory, whole.is_some()))
        })
        .filter_map(|(directory, in_place)| Some((movable_mount(plan, &directory)?.clone(), in_place)))
        .collect();
    let names = harness_names(plan, policy);
    let fixed = if granted.is_empty() { Vec::new() } else { harness_steps(plan, policy, path, &names) };
    for (mount, in_place) in granted {
        let directory = mount.target.clone();
        plan.mounts.retain(|other| other.target != directory);
        let mut kept = mount_points_in(plan, &directory);
        let below = fixed.iter().filter_map(|step| step.strip_prefix(&directory).ok()?.iter().next());
        kept.extend(below.map(OsString::from));
        if in_place {
            kept.extend(entries(&directory).map(|entry| entry.file_name()).filter(|name| !is_hidden(name)));
        } else {
            let kind = MountKind::Beside(directory.clone());
            plan.add_mount(Mount { target: directory.with_added_extension("host"), kind, ..mount.clone() });
        }
        for target in kept.iter().map(|name| directory.join(name)) {
            let kind = match target.read_link() {
                Ok(content) => MountKind::Symlink(content),
                Err(_) if target.exists() => MountKind::Host(Access::Execute),
                Err(_) => continue,
            };
            plan.add_mount(Mount { target, kind, ..mount.clone() });
        }
    }
    keep_names_empty(plan, path, &names);
}

impl Plan {
    /// Where the box finds the host's file of this path, if its directory was mounted elsewhere.
    pub(super) fn path_beside(&self, path: &Path) -> Option<PathBuf> {
        self.mounts.iter().find_map(|mount| match &mount.kind {
            MountKind::Beside(source) if path != source && path.symlink_metadata().is_ok() => {
                Some(mount.target.join(path.strip_prefix(source).ok()?))
            }
            _ => None,
        })
    }
}

/// A directory stays as it is if the user granted it, or if any other rule is about a part of it.
fn movable_mount<'a>(plan: &'a Plan, directory: &Path) -> Option<&'a Mount> {
    let mount = plan.mount_over(directory).filter(|mount| mount.target == directory)?;
    let mut mounts = plan.mounts.iter().filter(|other| is_within(&other.target, directory));
    let is_movable = mount.kind == MountKind::Host(Access::Execute)
        && !mount.origin.is_users()
        && plan.mount_over(directory.parent()?)?.kind.is_private()
        && mounts.all(|other| other.target == directory)
        && !plan.guards.iter().any(|guard| is_within(&guard.path, directory));
    is_movable.then_some(mount)
}

fn entries(directory: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    directory.read_dir().into_iter().flatten().flatten()
}

/// Such as an installer's lock file, which must be the box's own.
fn is_hidden(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".")
}

/// What an earlier run mounted left an empty file or directory, which that run may still be using.
fn mount_points_in(plan: &Plan, directory: &Path) -> BTreeSet<OsString> {
    let Some(Mount { target, kind: MountKind::State { source, .. }, .. }) = plan.mount_over(directory) else {
        return BTreeSet::new();
    };
    let private = source.join(directory.strip_prefix(target).unwrap_or(directory));
    if trace::on_host(&private).real != private {
        return BTreeSet::new();
    }
    let is_empty = |entry: &fs::DirEntry| match entry.file_type() {
        Ok(kind) if kind.is_dir() => entries(&entry.path()).next().is_none(),
        Ok(kind) if kind.is_file() => entry.metadata().is_ok_and(|status| status.len() == 0),
        _ => false,
    };
    entries(&private)
        .filter(is_empty)
        .map(|entry| entry.file_name())
        .filter(|name| !is_hidden(name))
        .collect()
}

/// The names that the harness's start looks up on `PATH`: a tool must not choose what they lead to.
fn harness_names(plan: &Plan, policy: &Policy) -> Vec<PathBuf> {
    if !policy.has_harness_tier() {
        return Vec::new();
    }
    let Some(program) = &plan.program else {
        return policy.command.iter().take(1).map(PathBuf::from).collect();
    };
    let mut head = Vec::new();
    if crate::paths::is_program(program) {
        let _ =
            File::open(program).and_then(|file| file.take(shebang::HEAD_SIZE as u64).read_to_end(&mut head));
    }
    let Some(shebang) = shebang::parse(&head) else { return Vec::new() };
    let by_name = shebang.interpreter_name().filter(|_| shebang.interpreter.ends_with("env"));
    by_name.map(PathBuf::from).into_iter().chain([shebang.interpreter.to_owned()]).collect()
}

/// Every link and file on the way to the harness's own programs.
fn harness_steps(plan: &Plan, policy: &Policy, path: &[PathBuf], names: &[PathBuf]) -> Vec<PathBuf> {
    let Some(harness) = policy.harness.as_ref().filter(|_| policy.has_harness_tier()) else {
        return Vec::new();
    };
    let names = names.iter().chain(harness.programs.iter().map(|program| &program.value));
    let spellings: BTreeSet<PathBuf> =
        names.flat_map(|name| path.iter().map(move |entry| entry.join(name))).collect();
    let traces = spellings.iter().chain(&plan.program).map(|spelling| trace::on_host(spelling));
    traces.flat_map(|trace| trace.steps().map(Path::to_owned).collect::<Vec<_>>()).collect()
}

/// Only the directories that a search comes to before it finds the host's program.
fn keep_names_empty(plan: &mut Plan, path: &[PathBuf], names: &[PathBuf]) {
    for name in names.iter().filter(|name| name.components().count() == 1) {
        let places = path.iter().filter(|entry| entry.is_absolute()).map(|entry| entry.join(name));
        for place in places.take_while(|place| !crate::paths::is_program(place)) {
            if plan.mount_over(&place).is_some_and(|mount| mount.kind.is_private()) {
                plan.empty_paths.push(place);
            }
        }
    }
}

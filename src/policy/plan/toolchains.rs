//! Finds the host's toolchains, and CMD, from `PATH`.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::grants::Grants;
use super::{Access, Plan, trace};
use crate::paths::{is_program, on_path};
use crate::policy::Policy;
use crate::text::printable_path;

const ON_PATH: &str = "a directory on PATH";
const TOOLCHAIN: &str = "a toolchain behind PATH";

#[derive(Default)]
pub struct Found {
    /// The host's `PATH`, less what the box doesn't see.
    pub path: Vec<PathBuf>,
    /// The same with its relative entries, which only the box resolves.
    pub path_variable: Vec<PathBuf>,
    pub variables: Vec<(String, PathBuf)>,
}

struct Search<'a> {
    plan: &'a Plan,
    policy: &'a Policy,
    grants: &'a mut Grants,
    visited: HashSet<PathBuf>,
}

pub fn discover(plan: &mut Plan, policy: &Policy, grants: &mut Grants) -> Result<Found> {
    let mut search = Search { plan, policy, grants, visited: HashSet::new() };
    let mut found = Found::default();
    for entry in std::env::split_paths(policy.search_path()) {
        if !found.path_variable.contains(&entry) && (entry.is_relative() || search.add_path_entry(&entry)) {
            found.path.extend(entry.is_absolute().then(|| entry.clone()));
            found.path_variable.push(entry);
        }
    }
    for (program, root) in &policy.toolchains.roots {
        let root = &root.value;
        let from_variable = root.variable.as_ref().and_then(|name| policy.host_env.get(OsStr::new(name)));
        let path = from_variable.map(Path::new).filter(|path| path.is_absolute()).unwrap_or(&root.path);
        let is_used = path.exists() && found.path.iter().any(|entry| entry.join(program).exists());
        if is_used && search.grants.add_toolchain(plan, path, TOOLCHAIN).is_some() {
            found.variables.extend(root.variable.clone().map(|name| (name, path.to_owned())));
        }
    }

    let program = policy.command.first().and_then(|name| locate_command(plan, name, &found.path));
    if let Some(program) = &program {
        search.add_program(program, "CMD");
    }
    plan.program = program;
    add_harness_programs(plan, policy, grants)?;
    Ok(found)
}

impl Search<'_> {
    /// Returns whether the box will see it.
    fn add_path_entry(&mut self, entry: &Path) -> bool {
        let trace = trace::on_host(entry);
        if trace.steps().any(|step| self.plan.is_writable_area(step)) {
            return true;
        }
        let was_granted = self.grants.access_to(&trace.real) == Some(Access::Execute);
        let Some(real) = self.grants.add_toolchain(self.plan, entry, ON_PATH) else { return false };
        // The system's own directories hold thousands of links, all into granted trees.
        if was_granted && !self.visited.iter().any(|tree| real.starts_with(tree)) {
            return true;
        }
        self.add_surroundings(&real);
        self.visited.insert(real.clone());
        for link in real.read_dir().into_iter().flatten().flatten() {
            let is_link = link.file_type().is_ok_and(|kind| kind.is_symlink());
            let leaves = |content: PathBuf| content.components().count() > 1;
            if is_link && link.path().read_link().is_ok_and(leaves) {
                self.add_program(&link.path(), TOOLCHAIN);
            }
        }
        true
    }

    /// Grants a program and what was installed with it.
    fn add_program(&mut self, path: &Path, role: &'static str) {
        let trace = trace::on_host(path);
        if !is_program(&trace.real) || trace.steps().any(|step| self.plan.is_writable_area(step)) {
            return;
        }
        let was_granted = self.grants.access_to(&trace.real) == Some(Access::Execute);
        let granted = self.grants.add_toolchain(self.plan, path, role);
        if let Some(directory) = granted.as_deref().and_then(Path::parent).filter(|_| !was_granted) {
            self.add_surroundings(directory);
        }
    }

    fn add_surroundings(&mut self, directory: &Path) {
        let toolchains = &self.policy.toolchains;
        let is_tree = |path: &&Path| toolchains.trees.iter().any(|tree| path.ends_with(&tree.value));
        if let Some(tree) = directory.ancestors().filter(is_tree).last() {
            if self.visited.insert(tree.to_owned()) {
                self.grants.add_toolchain(self.plan, tree, TOOLCHAIN);
            }
            return;
        }
        let is_bin = directory.ends_with("bin") || directory.ends_with("sbin");
        let Some(prefix) = directory.parent().filter(|_| is_bin) else { return };
        let is_mixed =
            prefix.parent().is_none() || toolchains.mixed.iter().any(|mixed| mixed.value == prefix);
        // A project's own bin says nothing about the sources beside it.
        if is_mixed || !self.visited.insert(directory.to_owned()) || prefix.join(".git").exists() {
            return;
        }
        self.grants.add_toolchain(self.plan, directory, TOOLCHAIN);
        for sibling in prefix.read_dir().into_iter().flatten().flatten() {
            if toolchains.beside.iter().any(|name| sibling.file_name() == OsStr::new(&name.value)) {
                self.grants.add_toolchain(self.plan, &sibling.path(), TOOLCHAIN);
            }
        }
    }
}

fn locate_command(plan: &Plan, name: &OsStr, path: &[PathBuf]) -> Option<PathBuf> {
    let program = if name.as_bytes().contains(&b'/') {
        std::path::absolute(name).ok()?
    } else {
        // A link that the box made is followed in the box, never here.
        let is_command = |file: &PathBuf| is_program(file) || (file.is_symlink() && plan.box_can_alter(file));
        on_path(&std::env::join_paths(path).ok()?, name).find(is_command)?
    };
    Some(
        crate::launcher::launcher_target(&program)
            .filter(|_| !plan.box_can_alter(&program))
            .unwrap_or(program),
    )
}

fn add_harness_programs(plan: &mut Plan, policy: &Policy, grants: &Grants) -> Result<()> {
    let Some(harness) = &policy.harness else { return Ok(()) };
    let named = harness.programs.iter().filter(|program| program.value.is_absolute());
    plan.harness_programs = named.map(|program| trace::on_host(&program.value).real).collect();
    let Some(program) = &plan.program else { return Ok(()) };
    let trace = trace::on_host(program);
    let is_writable =
        |step: &Path| plan.is_writable_area(step) && grants.access_to(step) != Some(Access::Execute);
    if harness.tiers.value && trace.steps().any(is_writable) {
        bail!(
            "{} is writable from the box, so a tool could replace the harness. Install it outside the \
             workspace, make its directory read-only with --execute, or set harness.tiers = false",
            printable_path(program)
        );
    }
    // Any other CMD in these directories is a shell or interpreter: starting it again runs something else.
    let is_named = harness.programs.iter().any(|named| program.ends_with(&named.value));
    let in_system_directory = matches!(trace.real.parent().and_then(Path::to_str), Some("/usr/bin" | "/bin"));
    if is_named || !in_system_directory {
        plan.harness_programs.push(trace.real);
    }
    Ok(())
}

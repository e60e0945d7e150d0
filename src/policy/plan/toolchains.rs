//! Finds the host's toolchains, and CMD, from `PATH`.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Result, bail};

use super::grants::Grants;
use super::{Access, Basis, Guard, GuardKind, Plan, trace};
use crate::paths::{is_program, on_path, tidy};
use crate::policy::{Policy, Sourced};
use crate::text::printable_path;

const ON_PATH: &str = "a directory on PATH";
const TOOLCHAIN: &str = "a toolchain behind PATH";
/// Where an administrator links programs that were unpacked elsewhere.
const LOCAL_PROGRAMS: &str = "/usr/local/bin";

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
    hidden: Vec<Guard>,
}

pub fn discover(plan: &mut Plan, policy: &Policy, grants: &mut Grants) -> Result<Found> {
    let mut search = Search { plan, policy, grants, visited: HashSet::new(), hidden: Vec::new() };
    let mut found = Found::default();
    for entry in std::env::split_paths(policy.search_path()) {
        if !found.path_variable.contains(&entry) && (entry.is_relative() || search.add_path_entry(&entry)) {
            found.add_to_path(entry);
        }
    }
    search.add_roots(&mut found);
    for name in &policy.toolchains.variables {
        if let Some(directory) = absolute_variable(policy, &name.value) {
            search.add_named(directory);
        }
    }
    for (name, list) in &policy.toolchains.search {
        let Some(directory) = absolute_variable(policy, name) else { continue };
        search.add_named(directory);
        if policy.host_variable(&list.value).is_none() {
            // The empty entry at its end keeps the usual places.
            let mut entries = directory.as_os_str().to_owned();
            entries.push(":");
            found.variables.push((list.value.clone(), entries.into()));
        }
    }
    let is_passed = |name: &String| policy.env.pass.iter().any(|passed| passed.value == *name);
    for (name, directory) in policy.toolchains.redirect.iter().filter(|(name, _)| !is_passed(name)) {
        found.variables.push((name.clone(), directory.value.clone()));
        found.add_to_path(directory.value.join("bin"));
    }

    let program = policy.command.first().and_then(|name| locate_command(plan, name, &found.path));
    if let Some(program) = &program {
        search.add_program(program, "CMD");
    }
    let mut hidden = search.hidden;
    plan.guards.append(&mut hidden);
    plan.program = program;
    add_harness_programs(plan, policy, grants)?;
    Ok(found)
}

impl Found {
    fn add_to_path(&mut self, entry: PathBuf) {
        if entry.is_absolute() {
            self.path.push(entry.clone());
        }
        self.path_variable.push(entry);
    }
}

fn absolute_variable<'a>(policy: &'a Policy, name: &str) -> Option<&'a Path> {
    policy.host_env.get(OsStr::new(name)).map(Path::new).filter(|path| path.is_absolute())
}

impl Search<'_> {
    /// Returns whether the box will see it.
    fn add_path_entry(&mut self, entry: &Path) -> bool {
        let trace = trace::on_host(entry);
        if trace.steps().any(|step| self.plan.is_writable_area(step)) {
            return true;
        }
        let was_granted = self.is_granted(&trace.real);
        let Some(real) = self.grants.add_toolchain(self.plan, entry, ON_PATH) else {
            // The box may be the first to install there.
            return trace.file_type.is_none()
                && self.policy.toolchains.installs.iter().any(|it| it.value == entry);
        };
        // The system's own directories hold thousands of links, all into granted trees.
        let is_system = was_granted && !self.visited.iter().any(|tree| real.starts_with(tree));
        if !is_system {
            self.add_surroundings(&real);
            self.visited.insert(real.clone());
        }
        if !is_system || real == Path::new(LOCAL_PROGRAMS) {
            self.add_linked_programs(&real);
        }
        true
    }

    fn is_granted(&self, real: &Path) -> bool {
        self.grants.access_to(real) == Some(Access::Execute)
    }

    /// `directory` is a real path, and granted.
    fn add_linked_programs(&mut self, directory: &Path) {
        let entries = directory.read_dir().into_iter().flatten().flatten();
        for link in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink())) {
            let Ok(content) = link.path().read_link() else { continue };
            let mut rest = content.components().skip_while(|part| *part == Component::ParentDir);
            if rest.any(|part| part == Component::ParentDir) {
                self.add_program(&link.path(), TOOLCHAIN);
            } else if content.components().count() > 1 {
                // Without the link itself, most such paths take one look to follow.
                self.add_program(&tidy(&directory.join(content)), TOOLCHAIN);
            }
        }
    }

    fn add_roots(&mut self, found: &mut Found) {
        for (program, root) in &self.policy.toolchains.roots {
            let root = &root.value;
            let paths = match root.variable.as_ref().and_then(|name| absolute_variable(self.policy, name)) {
                Some(path) => vec![path.to_owned()],
                None => trace::expand(&root.path),
            };
            for path in paths {
                let is_used = path.exists() && found.path.iter().any(|entry| entry.join(program).exists());
                let parts: Vec<PathBuf> = match &root.parts[..] {
                    [] => vec![path.clone()],
                    parts => parts.iter().map(|part| path.join(part)).collect(),
                };
                let add = |part: &PathBuf| self.grants.add_toolchain(self.plan, part, TOOLCHAIN);
                if is_used && parts.iter().filter_map(add).count() > 0 {
                    found.variables.extend(root.variable.clone().map(|name| (name, path)));
                }
            }
        }
    }

    /// A toolchain that a variable names. The variable's own spelling must work in the box too.
    fn add_named(&mut self, named: &Path) {
        let trace = trace::on_host(named);
        let is_planted = trace.steps().any(|step| self.plan.is_writable_area(step));
        if !is_planted && (self.is_granted(&trace.real) || self.add_whole(&trace.real)) {
            self.grants.add_toolchain(self.plan, named, TOOLCHAIN);
        }
    }

    /// Grants a program and what was installed with it.
    fn add_program(&mut self, path: &Path, role: &'static str) {
        let trace = trace::on_host(path);
        let was_granted = self.is_granted(&trace.real);
        if was_granted && trace.links.iter().all(|(link, _)| self.is_granted(link)) {
            return;
        }
        if !is_program(&trace.real) || trace.steps().any(|step| self.plan.is_writable_area(step)) {
            return;
        }
        let granted = self.grants.add_toolchain(self.plan, path, role);
        if let Some(directory) = granted.as_deref().and_then(Path::parent).filter(|_| !was_granted) {
            self.add_surroundings(directory);
        }
    }

    fn add_surroundings(&mut self, directory: &Path) {
        let toolchains = &self.policy.toolchains;
        let is_tree = |path: &&Path| toolchains.trees.iter().any(|tree| path.ends_with(&tree.value));
        if let Some(tree) = directory.ancestors().filter(is_tree).last() {
            if self.visited.insert(tree.to_owned()) && !self.add_whole(tree) {
                self.grants.add_toolchain(self.plan, tree, TOOLCHAIN);
            }
            return;
        }
        let is_bin = directory.ends_with("bin") || directory.ends_with("sbin");
        let Some(prefix) = (if is_bin { directory.parent() } else { Some(directory) }) else { return };
        if self.is_mixed(prefix) || !self.visited.insert(directory.to_owned()) || self.add_whole(prefix) {
            return;
        }
        // A project's own bin says nothing about the sources beside it.
        if prefix.join(".git").exists() {
            return;
        }
        if is_bin {
            self.grants.add_toolchain(self.plan, directory, TOOLCHAIN);
        }
        let wanted = if is_bin { &toolchains.beside } else { &toolchains.flat };
        for sibling in prefix.read_dir().into_iter().flatten().flatten() {
            if wanted.iter().any(|name| sibling.file_name() == OsStr::new(&name.value)) {
                self.grants.add_toolchain(self.plan, &sibling.path(), TOOLCHAIN);
            }
        }
    }

    fn is_mixed(&self, prefix: &Path) -> bool {
        prefix.parent().is_none() || self.policy.toolchains.mixed.iter().any(|mixed| mixed.value == prefix)
    }

    /// Grants a real path if its files mark it as a toolchain, and returns whether they do.
    fn add_whole(&mut self, prefix: &Path) -> bool {
        let toolchains = &self.policy.toolchains;
        let is_marked =
            toolchains.whole.iter().any(|marks| marks.value.iter().all(|mark| prefix.join(mark).exists()));
        if !is_marked
            || self.is_mixed(prefix)
            || self.grants.add_toolchain(self.plan, prefix, TOOLCHAIN).is_none()
        {
            return false;
        }
        self.visited.insert(prefix.to_owned());
        let private = toolchains.private.iter().flat_map(|Sourced { value, origin }| {
            trace::expand_in(prefix, Path::new(value)).into_iter().map(move |path| (path, origin))
        });
        for (path, origin) in private {
            let trace = trace::on_host(&path);
            if trace.file_type.is_some()
                && trace.real.starts_with(prefix)
                && !self.grants.user_named_part_of(&trace.real)
            {
                let basis = Basis::key("toolchains.private");
                self.hidden.push(Guard {
                    path: trace.real,
                    kind: GuardKind::Hide,
                    basis,
                    origin: origin.clone(),
                });
            }
        }
        true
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

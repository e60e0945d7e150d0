//! The plan, and the questions that it answers.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::content::FileContent;
use super::promotable::Promotable;
use super::{Access, Basis, Guard, Holds, HomeFile, LocalFile, Mount, MountKind, mount_over, trace};
use crate::policy::protect::WorkspaceRules;
use crate::policy::{List, Origin, Policy, Sourced};
use crate::within::{is_within, order};

pub type Environment = BTreeMap<OsString, OsString>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    Read,
    Write,
    Exec,
}

#[derive(Debug, Clone, Default)]
pub struct Plan {
    /// Sorted by target, so parents come before their children.
    pub mounts: Vec<Mount>,
    /// Present or not, parents before their children.
    pub guards: Vec<Guard>,
    pub holds: Holds,
    pub home_files: Vec<HomeFile>,
    pub local_files: Vec<LocalFile>,
    /// Paths in the private home or /tmp that are kept empty.
    pub empty_paths: Vec<PathBuf>,
    /// What the tools' tier doesn't see.
    pub harness_only: Vec<PathBuf>,
    /// The parts of `harness_only` that it sees after all.
    pub shared: Vec<PathBuf>,
    /// Directories in `harness_only` that it can read.
    pub shown_to_tools: Vec<PathBuf>,
    /// Writable mounts inside a private directory that `promoted.write` names. Landlock would pass
    /// the right down to them, so they are read-only in the promoted tier.
    pub closed_to_promoted: Vec<PathBuf>,
    /// For every tier.
    pub env: Environment,
    /// On top of `env` for CMD; tools lose these where there is a harness tier.
    pub harness_env: Environment,
    pub directory: PathBuf,
    /// Where CMD was found on the host, if it was.
    pub program: Option<PathBuf>,
    /// Real paths of the files and directories whose programs stay in the harness tier.
    pub harness_programs: Vec<PathBuf>,
    pub denied_programs: Vec<DeniedProgram>,
    pub promotable: Promotable,
    pub workspace: WorkspaceRules,
    pub warnings: Vec<String>,
    /// Host paths that this policy lets a box write, in this run or one without `--plan`.
    pub(super) writable: Vec<PathBuf>,
    /// Denials that need no guard, since no mount shows the path.
    pub(super) unmounted_denials: Vec<Guard>,
}

impl Plan {
    /// Adds a read-only file: below [`OWN_DIR`], or over a file of the host's that the box sees.
    pub fn provide(&mut self, path: impl Into<PathBuf>, content: Vec<u8>) {
        self.provide_content(path, FileContent::Ready(content.into()));
    }

    pub fn provide_content(&mut self, path: impl Into<PathBuf>, content: FileContent) {
        self.add_own(path, MountKind::File(content), "agentbox's own file");
    }

    /// Sets a variable in the box, unless the policy's `env.set` has its own idea.
    pub fn suggest_variable(&mut self, policy: &Policy, name: &str, value: &str) {
        if !policy.env.set.contains_key(name) {
            self.env.insert(name.into(), value.into());
        }
    }

    /// The innermost mount at or above a path.
    pub fn mount_over(&self, path: &Path) -> Option<&Mount> {
        mount_over(&self.mounts, path)
    }

    /// Whether the box can change what this absolute host path names, through any link on the way.
    pub fn box_can_alter(&self, host_path: &Path) -> bool {
        let trace = trace::on_host(host_path);
        trace.steps().any(|path| self.is_writable_area(path))
    }

    /// The real path behind a path in the box, if nothing in the box can make it lead elsewhere.
    pub fn fixed_path(&self, path: &Path) -> Option<PathBuf> {
        if !path.is_absolute() || path.components().any(|part| part == std::path::Component::ParentDir) {
            return None;
        }
        let trace = trace::on_host(path);
        let is_fixed = |step: &Path| {
            let kind = self.mount_over(step).map(|mount| &mount.kind);
            matches!(kind, Some(MountKind::Host(Access::Read | Access::Execute) | MountKind::Symlink(_)))
        };
        let fixed = trace.file_type.is_some() && trace.steps().all(is_fixed);
        fixed.then_some(trace.real)
    }

    /// The entry of `promoted.write` that covers a path. /tmp doesn't cover a workspace inside it.
    pub(super) fn promoted_write_entry<'a>(
        &self,
        entries: &'a List<PathBuf>,
        path: &Path,
    ) -> Option<&'a Sourced<PathBuf>> {
        let target = |mount: &Mount| mount.target.clone();
        entries.iter().filter(|entry| path.starts_with(&entry.value)).find(|entry| {
            let private = self.mount_over(&entry.value).filter(|mount| mount.kind.is_private());
            private.is_none() || private.map(target) == self.mount_over(path).map(target)
        })
    }

    pub(super) fn mounts_closed_to_promoted(&self, policy: &Policy) -> Vec<PathBuf> {
        let Some(entries) = &policy.promoted.write else { return Vec::new() };
        let is_closed = |mount: &&Mount| {
            (mount.kind.is_private() || mount.kind.shows_host())
                && mount.kind.access() == Access::Write
                && entries.iter().any(|entry| mount.target.starts_with(&entry.value))
                && self.promoted_write_entry(entries, &mount.target).is_none()
        };
        self.mounts.iter().filter(is_closed).map(|mount| mount.target.clone()).collect()
    }

    pub(super) fn is_writable_area(&self, path: &Path) -> bool {
        self.writable.iter().any(|area| is_within(path, area))
    }

    pub(super) fn shows_host(&self, path: &Path) -> bool {
        self.mount_over(path).is_some_and(|mount| mount.kind.shows_host())
    }

    /// Replaces any mount with the same target.
    pub fn add_mount(&mut self, mount: Mount) {
        match self.mounts.binary_search_by(|other| order(&other.target, &mount.target)) {
            Ok(index) => self.mounts[index] = mount,
            Err(index) => self.mounts.insert(index, mount),
        }
    }

    pub(super) fn add_own(&mut self, target: impl Into<PathBuf>, kind: MountKind, role: &'static str) {
        self.add_mount(Mount {
            target: target.into(),
            kind,
            basis: Basis::role(role),
            origin: Origin::BuiltIn("every box"),
        });
    }
}

/// A denied program's file, kept so that its content can be recognised elsewhere.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DeniedProgram {
    /// The real path on the host.
    #[serde(with = "crate::paths::as_bytes")]
    pub path: PathBuf,
    pub size: u64,
    /// The entry of `exec.deny`.
    pub entry: Sourced<PathBuf>,
}

/// The plan's variables, once those of secrets that come from a command have their values.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Variables {
    pub env: Environment,
    pub harness_env: Environment,
}

impl Variables {
    pub fn of(plan: &Plan) -> Self {
        Self { env: plan.env.clone(), harness_env: plan.harness_env.clone() }
    }
}

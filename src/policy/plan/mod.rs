//! The policy as data for the kernel: mounts, rules and environment.

mod denied;
mod describe;
mod environment;
mod grants;
mod guards;
mod homes;
mod promotable;
mod system;
mod toolchains;
mod trace;
mod verdict;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};

pub use self::denied::DeniedProgram;
pub use self::homes::names_a_file;
pub use self::promotable::Promotable;

use super::protect::WorkspaceRules;
use super::{List, Origin, Policy, Sourced};
use crate::tier::Tier;

pub type Environment = BTreeMap<OsString, OsString>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    Read,
    Write,
    Exec,
}

/// No variant is both writable and executable.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    Execute,
}

#[derive(Debug, Clone)]
pub struct Mount {
    /// The path in the box.
    pub target: PathBuf,
    pub kind: MountKind,
    /// The policy key behind it, such as `filesystem.read`.
    pub key: &'static str,
    pub origin: Origin,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum MountKind {
    /// The host's path of the same name.
    Host(Access),
    /// The host's directory of the same name under an overlay that keeps all changes in `upper`.
    Overlay {
        upper: PathBuf,
        work: PathBuf,
    },
    /// A writable directory or file under the state directory, made if absent.
    State {
        source: PathBuf,
        is_file: bool,
    },
    /// An empty, writable directory that ends with the run.
    Scratch,
    /// A read-only file with this content.
    File(Vec<u8>),
    Symlink(PathBuf),
    /// The agentbox binary, from this path.
    OwnBinary(PathBuf),
    Sealed,
    Proc,
    Sys,
    /// The host's device node of the same name.
    Device,
    Terminals,
}

impl MountKind {
    pub fn access(&self) -> Access {
        match self {
            Self::Host(access) => *access,
            Self::Overlay { .. } | Self::State { .. } | Self::Scratch => Access::Write,
            Self::Device | Self::Terminals => Access::Write,
            Self::OwnBinary(_) | Self::Sealed => Access::Execute,
            Self::File(_) | Self::Symlink(_) | Self::Proc | Self::Sys => Access::Read,
        }
    }

    /// Whether it is a writable place that only boxes see.
    pub fn is_private(&self) -> bool {
        matches!(self, Self::State { .. } | Self::Scratch)
    }

    /// Whether it shows the host's files at their own path.
    pub fn shows_host(&self) -> bool {
        matches!(self, Self::Host(_) | Self::Overlay { .. })
    }
}

/// A file to write into the harness's home at start.
#[derive(Debug, Clone)]
pub struct HomeFile {
    pub target: PathBuf,
    pub content: HomeFileContent,
}

#[derive(Debug, Clone)]
pub enum HomeFileContent {
    /// Replaces the file with the host's, whose path has no links.
    Copy(PathBuf),
    /// Only where the file is absent or empty.
    Seed(String),
}

/// A restriction on a path that a mount shows. It is void while the path is absent.
#[derive(Debug, Clone)]
pub struct Guard {
    /// Without links in its parents.
    pub path: PathBuf,
    pub kind: GuardKind,
    pub key: &'static str,
    pub origin: Origin,
}

/// Each kind also keeps the path from being renamed or removed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum GuardKind {
    /// Nothing more: for the links and parent directories that lead to a guarded path.
    Pin,
    /// Read-only.
    Protect,
    /// Empty and read-only.
    Hide,
    /// Neither readable nor writable.
    Deny,
}

#[derive(Debug, Clone, Default)]
pub struct Plan {
    /// Sorted by target, so parents come before their children.
    pub mounts: Vec<Mount>,
    /// Present or not, parents before their children.
    pub guards: Vec<Guard>,
    pub home_files: Vec<HomeFile>,
    /// Paths in the private home or /tmp that are kept empty.
    pub empty_paths: Vec<PathBuf>,
    /// What the tools' tier doesn't see.
    pub harness_only: Vec<PathBuf>,
    /// The parts of `harness_only` that it sees after all.
    pub shared: Vec<PathBuf>,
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
    writable: Vec<PathBuf>,
    /// Denials that need no guard, since no mount shows the path.
    unmounted_denials: Vec<Guard>,
    live_roots: BTreeMap<Tier, Arc<OwnedFd>>,
}

impl Plan {
    pub fn compile(policy: &Policy) -> Result<Self> {
        let mut plan = Self { workspace: super::protect::workspace_rules(policy)?, ..Self::default() };
        system::add_mounts(&mut plan)?;
        homes::add_mounts(&mut plan, policy);

        let mut grants = grants::Grants::from_policy(&mut plan, policy)?;
        let found = toolchains::discover(&mut plan, policy, &mut grants)?;
        let restrictions = guards::from_policy(&plan, policy, &grants)?;
        grants.into_mounts(&mut plan, policy, &restrictions);
        let current = std::env::current_dir().ok().filter(|current| plan.shows_host(current));
        plan.directory = current.unwrap_or_else(|| policy.workspace.clone());
        guards::add_seen(&mut plan, restrictions);
        guards::hide_stray_plugins(&mut plan, policy);
        denied::add(&mut plan, policy, &found.path);
        guards::finish(&mut plan);

        homes::add_home_files(&mut plan, policy);
        environment::build(&mut plan, policy, found);
        system::add_files(&mut plan, policy);
        for (path, content) in plan.workspace.files.clone() {
            plan.provide(path, content);
        }
        plan.promotable = Promotable::new(policy);
        plan.closed_to_promoted = plan.mounts_closed_to_promoted(policy);
        Ok(plan)
    }

    /// Adds a read-only file: below [`OWN_DIR`], or over a file of the host's that the box sees.
    pub fn provide(&mut self, path: impl Into<PathBuf>, content: Vec<u8>) {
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
        path.ancestors().find_map(|ancestor| self.position(ancestor).ok()).map(|index| &self.mounts[index])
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
    fn promoted_write_entry<'a>(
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

    fn mounts_closed_to_promoted(&self, policy: &Policy) -> Vec<PathBuf> {
        let Some(entries) = &policy.promoted.write else { return Vec::new() };
        let is_closed = |mount: &&Mount| {
            (mount.kind.is_private() || mount.kind.shows_host())
                && mount.kind.access() == Access::Write
                && entries.iter().any(|entry| mount.target.starts_with(&entry.value))
                && self.promoted_write_entry(entries, &mount.target).is_none()
        };
        self.mounts.iter().filter(is_closed).map(|mount| mount.target.clone()).collect()
    }

    fn is_writable_area(&self, path: &Path) -> bool {
        self.writable.iter().any(|area| path.starts_with(area))
    }

    fn shows_host(&self, path: &Path) -> bool {
        self.mount_over(path).is_some_and(|mount| mount.kind.shows_host())
    }

    fn position(&self, target: &Path) -> Result<usize, usize> {
        self.mounts.binary_search_by(|mount| mount.target.as_path().cmp(target))
    }

    /// Replaces any mount with the same target.
    pub fn add_mount(&mut self, mount: Mount) {
        match self.position(&mount.target) {
            Ok(index) => self.mounts[index] = mount,
            Err(index) => self.mounts.insert(index, mount),
        }
    }

    fn add_own(&mut self, target: impl Into<PathBuf>, kind: MountKind, key: &'static str) {
        self.add_mount(Mount { target: target.into(), kind, key, origin: Origin::BuiltIn("every box") });
    }
}

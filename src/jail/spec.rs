//! All that init knows of its box. It holds no variable, and so no secret.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::box_paths::{BRIEFING, PASTED_DIR};
use crate::paths::as_bytes;
use crate::policy::plan::{
    Access, Basis, FileContent, Guard, GuardKind, HomeFile, LocalFile, Mount, MountKind, Plan, mount_over,
};
use crate::policy::{Origin, Policy};
use crate::tier::Tier;

/// The fields that a [`Plan`] has too mean the same there.
#[derive(Debug, Serialize, Deserialize)]
pub struct BoxSpec {
    pub mounts: Vec<Mount>,
    /// Init gets them last, in a message of their own.
    pub guards: Vec<Guard>,
    /// See [`Plan::held_directories`].
    #[serde(with = "as_bytes")]
    pub held: Vec<PathBuf>,
    #[serde(with = "as_bytes")]
    pub hold_except: Vec<PathBuf>,
    pub home_files: Vec<HomeFile>,
    #[serde(with = "as_bytes")]
    pub empty_paths: Vec<PathBuf>,
    pub lower: LowerTiers,
    #[serde(with = "as_bytes")]
    pub directory: PathBuf,
    /// On the host.
    #[serde(with = "as_bytes")]
    pub run_dir: PathBuf,
    /// The tier that CMD starts in.
    pub top_tier: Tier,
    pub promotes_read_only_libraries: bool,
    /// `limits.temporary`
    pub temporary: Option<u64>,
    /// In bytes, for the box around a guest.
    pub guest_memory: Option<u64>,
    /// See [`Self::take_large_files`].
    pub filled_later: Vec<usize>,
}

/// How the tiers below the top one differ from it.
#[derive(Debug, Serialize, Deserialize)]
pub struct LowerTiers {
    pub local_files: Vec<LocalFile>,
    #[serde(with = "as_bytes")]
    pub harness_only: Vec<PathBuf>,
    #[serde(with = "as_bytes")]
    pub shared: Vec<PathBuf>,
    #[serde(with = "as_bytes")]
    pub shown_to_tools: Vec<PathBuf>,
    #[serde(with = "as_bytes")]
    pub closed_to_promoted: Vec<PathBuf>,
    pub has_promoted: bool,
    pub promoted_has_network: bool,
}

impl BoxSpec {
    pub fn new(policy: &Policy, plan: &Plan, run_dir: &Path) -> Self {
        Self {
            mounts: plan.mounts.clone(),
            guards: plan.guards.clone(),
            held: plan.held_directories(policy).cloned().collect(),
            hold_except: plan.holds.except.clone(),
            home_files: plan.home_files.clone(),
            empty_paths: plan.empty_paths.clone(),
            lower: LowerTiers {
                local_files: plan.local_files.clone(),
                harness_only: plan.harness_only.clone(),
                shared: plan.shared.clone(),
                shown_to_tools: plan.shown_to_tools.clone(),
                closed_to_promoted: plan.closed_to_promoted.clone(),
                has_promoted: policy.has_promoted_tier(),
                promoted_has_network: policy.promoted.network.value,
            },
            directory: plan.directory.clone(),
            run_dir: run_dir.to_owned(),
            top_tier: policy.top_tier(),
            promotes_read_only_libraries: plan.promotes_read_only_libraries(policy),
            temporary: policy.limits.temporary,
            guest_memory: None,
            filled_later: Vec::new(),
        }
    }

    /// The same box in a guest, whose share has each of the host's mounts at its path in the box.
    pub fn for_guest(mut self) -> Self {
        for mount in &mut self.mounts {
            use MountKind::*;
            mount.kind = match &mount.kind {
                // It follows the grants.
                File(_) if mount.target == Path::new(BRIEFING) => Host(Access::Read),
                Scratch | File(_) | Symlink(_) | Sealed | Proc | Sys | Device | Terminals => continue,
                shared => Host(shared.access()),
            };
        }
        let (kind, basis) = (MountKind::Host(Access::Read), Basis::role("the pasted images"));
        self.mounts.push(Mount { target: PASTED_DIR.into(), kind, basis, origin: Origin::default() });
        self.mounts.sort_by(|one, other| one.target.cmp(&other.target));
        // The box around the guest holds their writes.
        for guard in self.guards.iter_mut().filter(|guard| guard.kind == GuardKind::Hold) {
            guard.kind = GuardKind::Pin;
        }
        Self { home_files: Vec::new(), held: Vec::new(), run_dir: PathBuf::new(), ..self }
    }

    /// Empties the mounts of large files, and returns each one's index and content. On their way
    /// through init, the trust stores would be copied four times.
    pub(super) fn take_large_files(&mut self) -> Vec<(usize, FileContent)> {
        let mut taken = Vec::new();
        for (index, mount) in self.mounts.iter_mut().enumerate() {
            if let MountKind::File(content) = &mut mount.kind
                && content.is_large()
            {
                taken.push((index, std::mem::take(content)));
                self.filled_later.push(index);
            }
        }
        taken
    }

    pub fn has_harness_tier(&self) -> bool {
        self.top_tier == Tier::Harness
    }

    /// The innermost mount at or above a path.
    pub fn mount_over(&self, path: &Path) -> Option<&Mount> {
        mount_over(&self.mounts, path)
    }
}

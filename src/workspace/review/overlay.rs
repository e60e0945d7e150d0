//! Turns the plan's writable mounts of the workspace into overlays.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::{Setting, setting_file, store, upper};
use crate::policy::Policy;
use crate::policy::plan::{Access, GuardKind, Mount, MountKind, Plan};
use crate::state::create_private_dir;
use crate::stored;
use crate::text::printable_path;
use crate::workspace::files::Time;
use crate::workspace::files::transfer::copy_content;
use crate::workspace::git::index::HeldIndex;
use crate::workspace::sweep::record::Record;

/// Returns the record for the sweep, which has only the write grants left to look at.
pub fn prepare(policy: &Policy, plan: &Plan, overlaid: &[PathBuf], run_dir: &Path) -> Result<Record> {
    for (layer, lower) in overlaid.iter().enumerate() {
        let upper = upper(run_dir, layer);
        create_private_dir(&upper).and_then(|()| create_private_dir(&upper.with_file_name("work")))?;
        // The box sees the upper directory's mode.
        fs::set_permissions(&upper, fs::metadata(lower)?.permissions())?;
    }
    let record = Record::take(policy, plan, overlaid)?;
    let mut start = record.clone();
    let index = File::create(store(run_dir).join("index"))?;
    start.since = Time::exact_mark(&index)?;
    if let Some(held) = plan.workspace.repository.as_ref().and_then(|it| HeldIndex::open(&it.git_dir)) {
        copy_content(&held.file, &index).context("cannot copy git's index")?;
    }
    let protected =
        plan.guards.iter().filter(|guard| matches!(guard.kind, GuardKind::Protect | GuardKind::Hide));
    let protected = protected.map(|guard| (&guard.path).into()).collect();
    stored::save(&setting_file(run_dir), &Setting { start, protected })?;
    Ok(record)
}

/// Returns the overlaid directories. A write grant inside the workspace would be a way past its overlay.
pub fn plan(policy: &Policy, plan: &mut Plan) -> Result<Vec<PathBuf>> {
    ensure!(
        !policy.dirs.runs().starts_with(&policy.workspace),
        "--review can't keep changes inside the workspace: point XDG_STATE_HOME outside it"
    );
    let git_dir = plan.workspace.repository.as_ref().map(|repository| repository.common_dir.clone());
    let reviewed: Vec<_> = git_dir.into_iter().chain([policy.workspace.clone()]).collect();
    add_mounts_for(&reviewed, plan);
    let mut overlaid = Vec::new();
    for mut mount in std::mem::take(&mut plan.mounts) {
        let is_reviewed = reviewed.iter().any(|dir| mount.target.starts_with(dir));
        if is_reviewed && mount.kind == MountKind::Host(Access::Write) {
            let around = plan.mounts.iter().rfind(|outer| mount.target.starts_with(&outer.target));
            if around.is_some_and(|outer| matches!(outer.kind, MountKind::Overlay { .. })) {
                continue;
            }
            let status = fs::metadata(&mount.target)?;
            ensure!(
                status.is_dir(),
                "--review can't hold back changes to the single file {}: grant its directory",
                printable_path(&mount.target)
            );
            let upper = upper(Path::new(""), overlaid.len());
            let work = upper.with_file_name("work");
            mount.kind = MountKind::Overlay { upper, work };
            overlaid.push(mount.target.clone());
        }
        plan.mounts.push(mount);
    }
    ensure!(
        overlaid.iter().any(|dir| policy.workspace.starts_with(dir)),
        "--review needs a writable workspace"
    );
    Ok(overlaid)
}

/// Gives a mount of its own to each directory that is only part of a wider write grant.
fn add_mounts_for(dirs: &[PathBuf], plan: &mut Plan) {
    for dir in dirs {
        if let Some(outer) = plan.mount_over(dir).filter(|outer| outer.kind == MountKind::Host(Access::Write))
        {
            plan.add_mount(Mount { target: dir.clone(), ..outer.clone() });
        }
    }
}

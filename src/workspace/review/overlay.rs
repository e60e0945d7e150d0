//! Turns the plan's writable mounts of the workspace into overlays.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::store::{ReviewRecord, setting_file, store, upper};
use crate::policy::Policy;
use crate::policy::plan::{Access, GuardKind, Mount, MountKind, Plan};
use crate::state::create_private_dir;
use crate::stored;
use crate::text::printable_path;
use crate::workspace::files::Time;
use crate::workspace::files::transfer::copy_content;
use crate::workspace::git::read::OpenIndex;
use crate::workspace::sweep::record::StartRecord;

/// Returns the record for the sweep, which has only the write grants left to look at.
pub fn prepare(policy: &Policy, plan: &Plan, overlaid: &[PathBuf], run_dir: &Path) -> Result<StartRecord> {
    for (layer, lower) in overlaid.iter().enumerate() {
        let upper = upper(run_dir, layer);
        create_private_dir(&upper).and_then(|()| create_private_dir(&upper.with_file_name("work")))?;
        // The box sees the upper directory's mode.
        fs::set_permissions(&upper, fs::metadata(lower)?.permissions())?;
    }
    let record = StartRecord::take(policy, plan, overlaid)?;
    let mut start = record.clone();
    let index = File::create(store(run_dir).join("index"))?;
    start.since = Time::exact_mark(&index)?;
    if let Some(held) = plan.workspace.repository.as_ref().and_then(|it| OpenIndex::open(&it.git_dir)) {
        copy_content(&held.file, &index).context("cannot copy git's index")?;
    }
    let protected = plan.guards.iter().filter(|guard| guard.kind != GuardKind::Pin);
    let protected = protected.map(|guard| (&guard.path).into()).collect();
    stored::save(
        &setting_file(run_dir),
        &ReviewRecord { start, protected, is_held_only: false, superseded: Vec::new() },
    )?;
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
            refuse_mounts_below(&mount.target)?;
            plan.warnings.extend(other_group_warning(&mount.target));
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

/// An overlay would show what such a mount covers, so the kernel refuses one.
fn refuse_mounts_below(dir: &Path) -> Result<()> {
    let table = fs::read("/proc/self/mountinfo").unwrap_or_default();
    let escapes = [("\\040", " "), ("\\011", "\t"), ("\\012", "\n"), ("\\134", "\\")];
    for line in String::from_utf8_lossy(&table).lines() {
        let field = line.split(' ').nth(4).unwrap_or_default().to_owned();
        let point =
            PathBuf::from(escapes.iter().fold(field, |text, (escape, plain)| text.replace(escape, plain)));
        ensure!(
            point == dir || !point.starts_with(dir),
            "--review can't put an overlay on {}, since {} is a mount inside it. Unmount that, or run without \
             --review",
            printable_path(dir),
            printable_path(&point)
        );
    }
    Ok(())
}

/// An overlay copies a file with its owner and group, and the box's namespace has only the user's own.
fn other_group_warning(dir: &Path) -> Option<String> {
    const MAX_LOOKED_AT: usize = 300;
    let own = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    let entries = walkdir::WalkDir::new(dir).min_depth(1).max_depth(2).into_iter();
    let entries = entries.filter_entry(|entry| entry.file_name() != ".git").flatten().take(MAX_LOOKED_AT);
    let mut statuses =
        entries.filter_map(|entry| Some((entry.path().symlink_metadata().ok()?, entry.into_path())));
    let (status, path) = statuses.find(|(status, _)| (status.uid(), status.gid()) != own)?;
    let remedy = match status.uid() == own.0 {
        true => "Start agentbox under that group with `sg` or `newgrp`, or `chgrp` the files",
        false => "Start agentbox as their owner, or `chown` the files",
    };
    Some(format!(
        "under --review, writing a file of another owner or group, such as {}, fails with \"Value too large for \
         defined data type\". {remedy}",
        printable_path(&path)
    ))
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

//! Finds what the box wrote as if it were the user's home or a neighbour of the project, where only
//! boxes can see it.

use std::path::{Path, PathBuf};

use super::notable;
use crate::policy::plan::{Mount, MountKind};
use crate::run::Run;
use crate::text::printable_path;
use crate::tier::Tier;
use crate::workspace::files::walk::walk;
use crate::workspace::files::{Anchor, Opener, Time};
use crate::workspace::show::{counted, list, show};

/// One line for each private mount that has such files. Nothing in the box may be alive.
pub fn private_writes(run: &Run, since: Time) -> Vec<String> {
    let Ok(root) = run.jail.root(Tier::Tools).try_clone_to_owned() else { return Vec::new() };
    let opener = Opener::anchored(&Anchor::new(root, Path::new("/")));
    let (home, workspace) = (&run.policy.dirs.home, &run.policy.workspace);
    let around = workspace.parent().and_then(|parent| run.plan.mount_over(parent));
    let around = around.filter(|mount| mount.target != *home);
    let mounts = run.plan.mount_over(home).into_iter().chain(around);
    let private = mounts.filter(|mount| mount.kind.is_private());
    private.filter_map(|mount| describe(run, mount, &written(run, &opener, mount, since))).collect()
}

/// The outermost paths in which files changed, each with the number of them.
fn written(run: &Run, opener: &Opener, mount: &Mount, since: Time) -> Vec<(PathBuf, usize)> {
    let (home, workspace) = (&run.policy.dirs.home, &run.policy.workspace);
    let entries = |dir: &Path| opener.names(dir).into_iter().map(|name| dir.join(name)).collect::<Vec<_>>();
    // What lies at the top of /tmp is temporary, and nobody takes it for more.
    let parents = workspace.ancestors().skip(1).take_while(|dir| *dir != mount.target);
    let mut candidates = Vec::new();
    if workspace.starts_with(&mount.target) {
        candidates.extend(parents.flat_map(entries));
    }
    if mount.target == *home {
        let is_routine = |path: &PathBuf| {
            path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
                || notable::home().routine.iter().any(|routine| path.ends_with(routine))
        };
        let shown = entries(home);
        for top in shown.iter().filter(|top| *top != workspace) {
            let below = notable::home().settings.iter().filter(|path| top.file_name() == path.iter().next());
            candidates.extend(below.map(|path| home.join(path)));
        }
        candidates.extend(shown.into_iter().filter(|path| path != workspace && !is_routine(path)));
    }
    let mounted: Vec<_> = run.plan.mounts.iter().map(|mount| mount.target.clone()).collect();
    candidates.retain(|path| {
        // A harness may keep house in a directory that is there only to hide plugins.
        !workspace.starts_with(path)
            && !run.plan.empty_paths.iter().any(|empty| empty.starts_with(path))
            && run.plan.mount_over(path).is_some_and(|over| over.target == mount.target)
    });
    candidates.sort();
    let count = |path: &Path| match opener.status(path) {
        Some(status) if status.is_dir() => {
            let found = walk(opener, path, since, &mounted);
            let files = found.files.iter().map(|(path, _)| path);
            let is_new = |path: &&PathBuf| opener.status(path).is_some_and(|it| it.changed_since(since));
            files.chain(found.dot_gits.iter().filter(is_new)).filter(|path| !mounted.contains(path)).count()
        }
        status => usize::from(status.is_some_and(|status| status.changed_since(since))),
    };
    let counts = candidates.into_iter().map(|path| (count(&path), path));
    counts.filter(|(count, _)| *count > 0).map(|(count, path)| (path, count)).collect()
}

fn describe(run: &Run, mount: &Mount, written: &[(PathBuf, usize)]) -> Option<String> {
    if written.is_empty() {
        return None;
    }
    let home = &run.policy.dirs.home;
    let name = |(path, count): &(PathBuf, usize)| {
        let prefix = if path.starts_with(home) { "~/" } else { "" };
        format!("{prefix}{} ({})", show(home, path), counted(*count, "file"))
    };
    let names = list(written.iter().map(name));
    Some(match &mount.kind {
        MountKind::State { source, .. } => format!(
            "written outside the workspace, so only in the box's private home, {}: {names}",
            printable_path(source)
        ),
        _ => format!(
            "written outside the workspace, and gone with the box (--write grants a directory): {names}"
        ),
    })
}

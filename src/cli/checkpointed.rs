//! What `undo` and `diff` share: finding a run's checkpoints, and the paths that the user means.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use super::output::{print, say};
use super::pending;
use crate::checkpoints::{Checkpointed, Timeline};
use crate::runs::{self, RunRecord};
use crate::state::Dirs;
use crate::text::printable_path;

/// The named run, else this workspace's latest. An older one is never chosen unnamed.
pub fn find(dirs: &Dirs, named: Option<&str>) -> Result<RunRecord> {
    let run = runs::named_or_latest(dirs, named)?;
    if Timeline::exists(&run.dir) {
        // The last checkpoint of a killed run must come after its sweep, and after its commits have arrived.
        crate::workspace::recover(dirs, &run.workspace)?.iter().for_each(say);
        return Ok(run);
    }
    ensure!(
        !Timeline::was_dropped_for_room(&run.dir),
        "the checkpoints of run {} made room for newer ones: a project keeps twice checkpoints.max_run",
        run.id
    );
    let mut all = runs::list(dirs)?.into_iter();
    let advice = match all.rfind(|other| other.workspace == run.workspace && Timeline::exists(&other.dir)) {
        Some(other) => format!("the latest one here that has them is {}", other.id),
        None => "a harness's run takes them, and so does `run --checkpoints`".into(),
    };
    bail!("run {} has no checkpoints: {advice}", run.id)
}

/// The paths that the user typed, from the top of the workspace.
pub fn from_workspace(run: &RunRecord, paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let relative = |path: PathBuf| {
        let outside = || format!("{} is outside the workspace of run {}", printable_path(&path), run.id);
        Ok(path.strip_prefix(&run.workspace).ok().with_context(outside)?.to_owned())
    };
    pending::absolute(run, paths).into_iter().map(relative).collect()
}

pub fn print_changes(
    dirs: &Dirs,
    run: &RunRecord,
    step: Option<u32>,
    paths: &[PathBuf],
    only_names: bool,
) -> Result<()> {
    let paths = from_workspace(run, paths)?;
    let show = |text: &str| if only_names { Ok(print(text)?) } else { pending::print_diff(text) };
    let diff = Checkpointed::open(dirs, run).and_then(|opened| opened.diff(step, &paths, only_names, show));
    if !diff.with_context(|| format!("cannot show run {}", run.id))? {
        let subject = step.map_or_else(String::new, |step| format!("step {step} of "));
        say(format_args!(
            "{subject}run {} changed nothing{}",
            run.id,
            if paths.is_empty() { "" } else { " there" }
        ));
    }
    Ok(())
}

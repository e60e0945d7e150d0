//! What `diff`, `apply` and `discard` share: finding the run, and the paths that the user means.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::output::{has_colour, print, say};
use crate::paths::tidy;
use crate::runs::{self, RunRecord};
use crate::state::Dirs;
use crate::text::printable_path;
use crate::workspace::review::{self, Item, Review};
use crate::workspace::{holds_pending_work, recover, recover_here};

/// The named run, else this workspace's latest that had `--review` or held anything back.
///
/// An older one is never chosen unnamed: repeating a command must not apply other changes.
pub fn find_run(dirs: &Dirs, named: Option<&str>) -> Result<Option<RunRecord>> {
    recover_here(dirs)?.iter().for_each(say);
    let run = match named {
        Some(prefix) => Some(runs::find(dirs, prefix)?),
        None => review::runs_here(dirs)?.pop(),
    };
    if let Some(run) = &run {
        recover(dirs, &run.workspace)?.iter().for_each(say);
    }
    Ok(run)
}

/// Prints a run's pending changes. Returns false, in silence, if it has none.
pub fn show(dirs: &Dirs, named: Option<&str>, paths: &[PathBuf], names_only: bool) -> Result<bool> {
    let Some(run) = find_run(dirs, named)? else { return Ok(false) };
    let review = Review::open(&run)?;
    if review.is_empty() {
        return Ok(false);
    }
    for item in select(&review.items(), &run, paths)? {
        if names_only {
            print(format!("{}\n", item.headline()))?;
        } else {
            print_diff(&review.diff(item))?;
        }
    }
    Ok(true)
}

pub fn say_nothing_pending(dirs: &Dirs, named: Option<&str>) -> Result<()> {
    let Some(run) = find_run(dirs, named)? else {
        say("no changes are pending in this workspace: `agentbox run --review` holds them");
        return Ok(());
    };
    say(format_args!("run {} has no pending changes", run.id));
    if let Some(dir) = review::quarantine_of(&run) {
        say(format_args!(
            "its quarantine, {}, has only files that were replaced or put back",
            printable_path(&dir)
        ));
    }
    let others = review::runs_here(dirs)?.into_iter();
    let others =
        others.filter(|other| other.id != run.id && !other.is_live() && holds_pending_work(&other.dir));
    let ids: Vec<_> = others.map(|other| other.id).collect();
    if !ids.is_empty() {
        say(format_args!("other runs here do: name one of {}", ids.join(", ")));
    }
    Ok(())
}

/// Splits `[RUN] [PATH…]`. A path that looks like a run's id can be written `./PATH`.
pub fn split_arguments(dirs: &Dirs, mut words: Vec<PathBuf>) -> (Option<String>, Vec<PathBuf>) {
    let is_run = |word: &&str| {
        let is_whole_id = word.len() == 8 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
        word.len() >= 4
            && (runs::find(dirs, word).is_ok() || (is_whole_id && !std::path::Path::new(word).exists()))
    };
    let run = words.first().and_then(|word| word.to_str()).filter(is_run).map(str::to_owned);
    let paths = words.split_off(usize::from(run.is_some()));
    (run, paths)
}

/// The paths that the user typed, from the current directory if that is in the run's workspace.
pub fn absolute(run: &RunRecord, paths: &[PathBuf]) -> Vec<PathBuf> {
    let here = std::env::current_dir().ok().filter(|dir| dir.starts_with(&run.workspace));
    let base = here.as_ref().unwrap_or(&run.workspace);
    paths.iter().map(|path| tidy(&base.join(path))).collect()
}

/// The items at or below these paths; all of them if there is no path.
pub fn select<'i>(items: &'i [Item], run: &RunRecord, paths: &[PathBuf]) -> Result<Vec<&'i Item>> {
    let wanted = absolute(run, paths);
    for (path, as_typed) in wanted.iter().zip(paths) {
        ensure!(
            items.iter().any(|item| item.path.starts_with(path)),
            "run {} has no pending change at {}: `agentbox diff --names` lists them",
            run.id,
            printable_path(as_typed)
        );
    }
    Ok(items
        .iter()
        .filter(|item| paths.is_empty() || wanted.iter().any(|path| item.path.starts_with(path)))
        .collect())
}

/// Colours a diff for a terminal. The diff itself holds no control characters.
pub fn print_diff(diff: &str) -> Result<()> {
    if !has_colour() {
        return Ok(print(diff)?);
    }
    let coloured = diff.lines().map(|line| {
        let style = match line.as_bytes().first() {
            Some(b'+') => "32",
            Some(b'-') => "31",
            Some(b'@') => "36",
            Some(b' ' | b'\\') => "0",
            _ => "1",
        };
        format!("\x1b[{style}m{line}\x1b[0m\n")
    });
    Ok(print(coloured.collect::<String>())?)
}

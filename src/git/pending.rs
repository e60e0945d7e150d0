//! A run's changes to git's directories that have yet to reach the host.

use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::OFlags;

use super::index::{Entry, Index, LARGEST, rewrite, same_content};
use super::lock::{self, Lock};
use super::memory::{HeldEntry, Memory};
use super::repository::Repository;
use super::saved::Saved;
use super::session::finish;
use crate::fuse::{Dir, kind_of};
use crate::policy::protect::layout::{borrowed_objects, named_path};
use crate::policy::protect::served::{HOST_OBJECTS, Timing};
use crate::text::printable_path;

/// Those that wait for `apply`.
fn waiting(run_dir: &Path) -> impl Iterator<Item = Saved> {
    let waits =
        |saved: &Saved| saved.is_overdue() || saved.setting().is_ok_and(|it| it.timing == Timing::AtApply);
    Saved::all(run_dir).into_iter().filter(waits)
}

pub fn exists(run_dir: &Path) -> bool {
    !describe(run_dir).is_empty()
}

/// Printable lines.
pub fn describe(run_dir: &Path) -> Vec<String> {
    let describe = |saved: Saved| {
        let mut lines = saved.load(None)?.describe()?;
        if lines.is_empty() && saved.is_overdue() {
            lines.push("the box's own files in git's directory".into());
        }
        anyhow::Ok(lines)
    };
    let fallback = |error| vec![format!("git's state, which can't be compared now: {error:#}")];
    waiting(run_dir).flat_map(|saved| describe(saved).unwrap_or_else(fallback)).collect()
}

/// Returns what the user must hear. After an error, it can be repeated.
pub fn apply(run_dir: &Path, workspace: &Path) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    for saved in waiting(run_dir) {
        let mut mirror = saved.load(Some(workspace))?;
        let has_base = mirror.setting.timing != Timing::Live;
        let carried = if has_base { mirror.carry() } else { mirror.adopt_all() };
        let done = carried.and_then(|()| mirror.save_own(has_base)).and_then(|()| saved.remove());
        done.with_context(|| format!("cannot change {}", printable_path(&mirror.setting.dir)))?;
        // The files of protected paths may have been applied just now.
        let _ = stage_in(&mirror.setting.store);
        mirror.reload_memory();
        let report = mirror.report();
        lines.extend(report.warnings.into_iter().chain(report.summary));
    }
    Ok(lines)
}

pub fn discard(run_dir: &Path) -> Result<()> {
    waiting(run_dir)
        .try_for_each(|saved| saved.remove())
        .context("cannot remove the box's copy of git's directory")
}

/// Does what a killed run would have done at its end, and returns what the user must hear.
pub fn recover(run_dir: &Path, workspace: &Path) -> Vec<String> {
    let mut lines = Vec::new();
    for saved in Saved::all(run_dir) {
        match saved.load(Some(workspace)) {
            Ok(mut mirror) => {
                Dir::open(&mirror.setting.dir).iter().for_each(lock::remove_abandoned);
                let has_base = mirror.setting.timing != Timing::Live;
                if !has_base {
                    mirror.uncover_after_kill();
                }
                lines.extend(finish(&saved, &mut mirror, has_base, || saved.remove()).warnings);
            }
            Err(error) => {
                saved.mark_overdue();
                lines.push(format!("{error:#}: mend that, and run `agentbox apply`"));
            }
        }
    }
    lines
}

/// Stages what boxes staged for protected paths, where the user has applied the same to the file.
/// Returns what went wrong.
pub fn stage_applied(project: &Path) -> Vec<String> {
    let failures = Memory::all_in(project).filter_map(|(store, _)| stage_in(&store).err());
    failures
        .map(|error| format!("cannot stage the applied files: {error}. Stage them with `git add`"))
        .collect()
}

fn stage_in(store: &Path) -> io::Result<()> {
    let Memory { dir, mut held, .. } = Memory::load(store)?;
    held.sort_by(|a, b| a.git_dir.cmp(&b.git_dir));
    for entries in held.chunk_by(|a, b| a.git_dir == b.git_dir) {
        let (Ok(repository), Ok(git_dir)) =
            (Repository::open(&dir.join(&entries[0].common_dir)), Dir::open(&dir.join(&entries[0].git_dir)))
        else {
            continue;
        };
        let (hash, lock) = (repository.format.hash, Lock::take(&git_dir, "index")?);
        let Some(data) = git_dir.read("index", LARGEST)? else { continue };
        let Some(mut before) = Index::parse(&data, hash, &|name| git_dir.read(name, LARGEST).ok()?) else {
            continue;
        };
        before.expand(&repository.objects).ok_or(io::ErrorKind::InvalidData)?;
        let (mut index, mut settled) = (before.clone(), Vec::new());
        for entry in entries {
            if !same_content(index.at(&entry.path), &entry.host) {
                settled.push(entry);
            } else if is_in_work_tree(entry, &repository) {
                let own = entry.own.iter().map(|it| Entry::new(it.path.clone(), it.mode, it.id));
                index.set(&entry.path, &own.collect::<Vec<_>>());
                settled.push(entry);
            }
        }
        if index.has_clash() {
            continue;
        }
        if index != before {
            index.verify_trees(&before, hash, &|id| repository.objects.has(id));
            rewrite(&git_dir, lock, &index.encode(hash))?;
        }
        Memory::change(store, |memory| memory.held.retain(|entry| !settled.contains(&entry)))?;
    }
    Ok(())
}

fn is_in_work_tree(held: &HeldEntry, repository: &Repository) -> bool {
    let (Ok(tree), path) = (Dir::open(&held.work_tree), held.relative_path()) else { return false };
    let (entry, stat) = match (held.own.as_slice(), tree.status(path)) {
        ([], None) => return true,
        ([entry], Some(stat)) if entry.is_settled() && entry.is_valid() => (entry, stat),
        _ => return false,
    };
    let (mode, content) = match kind_of(&stat).is_symlink() {
        true => (Entry::LINK, tree.link_target(path).ok().map(|target| target.into_os_string().into_vec())),
        false => (
            if stat.st_mode & 0o100 == 0 { 0o100644 } else { 0o100755 },
            tree.read(path, LARGEST).ok().flatten(),
        ),
    };
    mode == entry.mode
        && content.is_some_and(|content| repository.format.hash.of_object("blob", &content) == entry.id)
        && repository.objects.has(entry.id)
}

/// A local clone that was made in the box borrows from a directory that only the box has. This gives
/// it copies of those objects. Hard links would let the next box write the originals.
pub fn dissociate(git_dir: &Path, served: &[PathBuf]) -> io::Result<()> {
    const LIST: &str = "info/alternates";
    let Ok(own) = Dir::open(&git_dir.join("objects")) else { return Ok(()) };
    let Ok(Some(text)) = own.read(LIST, 1 << 16) else { return Ok(()) };
    let mut kept = Vec::new();
    for line in text.split_inclusive(|byte| *byte == b'\n') {
        let view = crate::paths::tidy(named_path(line));
        let is_served = view.ends_with(HOST_OBJECTS) && served.iter().any(|dir| view.starts_with(dir));
        let path = view.with_file_name("objects");
        let Some(lender) = Dir::open(&path).ok().filter(|_| is_served) else {
            kept.extend_from_slice(line);
            continue;
        };
        let is_store = |dir: &Path| dir.as_os_str().len() == 2 || dir == Path::new("pack");
        for (file, kind) in lender.walk("", is_store)? {
            if kind.is_file() && file.parent().is_some_and(is_store) && !own.has(&file) {
                let (mut source, draft) =
                    (lender.file(&file, OFlags::RDONLY, 0)?, file.with_file_name("tmp_obj_copy"));
                own.make_parents(&file).and_then(|()| own.remove_if_present(&draft))?;
                io::copy(&mut source, &mut own.create(&draft, 0o444)?)?;
                own.rename(&draft, &file)?;
            }
        }
        kept.extend(
            borrowed_objects(&path)
                .into_iter()
                .flat_map(|dir| [dir.into_os_string().into_vec(), vec![b'\n']].concat()),
        );
    }
    match kept.as_slice() {
        same if same == text => Ok(()),
        [] => own.remove(LIST),
        _ => own.replace(LIST, &kept, 0o644),
    }
}

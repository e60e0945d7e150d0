//! Finds every installed copy of the programs in `exec.deny`.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{Access, Basis, DeniedProgram, Guard, GuardKind, MountKind, Plan, trace};
use crate::policy::{Origin, Policy};
use crate::text::printable_path;

const SYSTEM_DIRS: [&str; 6] =
    ["/usr/local/bin", "/usr/local/sbin", "/usr/bin", "/usr/sbin", "/bin", "/sbin"];
/// Deep enough for a version manager's `versions/VERSION/bin` and a prefix's `libexec/PACKAGE/bin`.
const SEARCH_DEPTH: usize = 3;

pub fn add(plan: &mut Plan, policy: &Policy, path: &[PathBuf]) {
    if policy.exec.deny.is_empty() {
        return;
    }
    let directories = program_directories(plan, path);
    for entry in &policy.exec.deny {
        // Joining leaves an absolute entry as it is.
        let spellings: BTreeSet<PathBuf> = directories.iter().map(|dir| dir.join(&entry.value)).collect();
        let mut files: BTreeSet<PathBuf> = BTreeSet::new();
        for trace in spellings.iter().map(|spelling| trace::on_host(spelling)) {
            // A link of the box's must not choose what is read here.
            let is_planted = trace.links.iter().any(|(link, _)| plan.is_writable_area(link));
            if !is_planted && trace.file_type.is_some_and(|kind| kind.is_file()) {
                files.insert(trace.real);
            }
        }
        if files.is_empty() {
            let name = printable_path(&entry.value);
            plan.warnings.push(format!("{}: exec.deny has {name}, which isn't installed", entry.origin));
        }
        let programs: Vec<DeniedProgram> = (files.iter())
            .filter_map(|file| {
                Some(DeniedProgram {
                    path: file.clone(),
                    size: file.metadata().ok()?.len(),
                    entry: entry.clone(),
                })
            })
            .collect();
        for directory in directories.iter().cloned().chain(helper_directories(&files)) {
            files.extend(copies_in(&directory, &programs));
        }
        for file in files {
            mask(plan, file, &entry.origin);
        }
        plan.denied_programs.extend(programs);
    }
}

fn mask(plan: &mut Plan, path: PathBuf, origin: &Origin) {
    if plan.shows_host(&path) {
        plan.guards.push(Guard {
            path,
            kind: GuardKind::Deny,
            basis: Basis::ExecDeny,
            origin: origin.clone(),
        });
    }
}

fn program_directories(plan: &Plan, path: &[PathBuf]) -> BTreeSet<PathBuf> {
    let mut directories: Vec<PathBuf> = SYSTEM_DIRS.iter().map(PathBuf::from).chain(path.to_vec()).collect();
    for mount in plan.mounts.iter().filter(|mount| mount.kind == MountKind::Host(Access::Execute)) {
        directories.push(mount.target.clone());
        // The system's trees are too large to search, and keep their programs on PATH.
        if !matches!(mount.origin, Origin::Profile { .. }) {
            directories.extend(subdirectories(&mount.target).filter(|dir| dir.ends_with("bin")));
        }
    }
    let real = directories.iter().map(|directory| trace::on_host(directory).real);
    real.filter(|directory| plan.shows_host(directory)).collect()
}

/// Where packages keep more names for a program, such as `lib/git-core`.
fn helper_directories(programs: &BTreeSet<PathBuf>) -> BTreeSet<PathBuf> {
    let mut directories = BTreeSet::new();
    for program in programs {
        let (Some(name), Some(prefix)) = (program.file_name(), program.ancestors().nth(2)) else { continue };
        directories.extend(program.parent().map(Path::to_owned));
        directories.extend(subdirectories(&prefix.join("libexec")));
        for entry in prefix.join("lib").read_dir().into_iter().flatten().flatten() {
            if entry.file_name().as_bytes().starts_with(name.as_bytes()) {
                directories.insert(entry.path());
            }
        }
    }
    directories
}

fn subdirectories(root: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let walk = walkdir::WalkDir::new(root).max_depth(SEARCH_DEPTH).into_iter().flatten();
    walk.filter(|entry| entry.file_type().is_dir()).map(walkdir::DirEntry::into_path)
}

fn copies_in(directory: &Path, programs: &[DeniedProgram]) -> Vec<PathBuf> {
    let mut copies = Vec::new();
    for entry in directory.read_dir().into_iter().flatten().flatten() {
        let is_file = entry.file_type().is_ok_and(|kind| kind.is_file());
        let Some(metadata) = is_file.then(|| entry.metadata().ok()).flatten() else { continue };
        let is_copy = |program: &DeniedProgram| {
            let same_inode =
                |other: fs::Metadata| (other.dev(), other.ino()) == (metadata.dev(), metadata.ino());
            let same_content =
                || fs::read(&program.path).is_ok_and(|a| fs::read(entry.path()).is_ok_and(|b| a == b));
            program.size == metadata.len()
                && (program.path.metadata().is_ok_and(same_inode) || same_content())
        };
        if programs.iter().any(is_copy) {
            copies.push(trace::on_host(&entry.path()).real);
        }
    }
    copies
}

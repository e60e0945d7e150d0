//! Finds git's directories. The box may have written everything that is read here.

use std::ffi::OsStr;
use std::fs::{self, OpenOptions};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::git_config::{self, Config};
use crate::paths::tidy;

pub const LARGEST_CONFIG: u64 = 1 << 20;
const MAX_ENTRIES: usize = 4096;

/// A git directory, by real paths.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Repository {
    pub git_dir: PathBuf,
    /// Holds the config, hooks and objects. Only a linked worktree's differs from `git_dir`.
    pub common_dir: PathBuf,
    pub work_tree: Option<PathBuf>,
}

impl Repository {
    /// The repository that `work_tree/.git` is or names.
    pub fn of_work_tree(work_tree: &Path) -> Option<Self> {
        let dot_git = work_tree.join(".git");
        let git_dir = if fs::metadata(&dot_git).ok()?.is_dir() {
            dot_git
        } else {
            work_tree.join(named_path(read_small(&dot_git)?.strip_prefix(b"gitdir: ")?))
        };
        Some(Self::at(git_dir.canonicalize().ok()?, Some(work_tree.to_owned())))
    }

    pub fn at(git_dir: PathBuf, work_tree: Option<PathBuf>) -> Self {
        let common_dir = follow(&git_dir, "commondir").unwrap_or_else(|| git_dir.clone());
        Self { git_dir, common_dir, work_tree }
    }

    /// The repository whose own record says where its work tree is.
    pub fn of_git_dir(git_dir: PathBuf) -> Self {
        let mut repository = Self::at(git_dir, None);
        repository.work_tree = repository.recorded_work_tree();
        repository
    }

    pub fn is_linked_worktree(&self) -> bool {
        self.git_dir.parent() == Some(&self.common_dir.join("worktrees"))
    }

    /// The work tree that the git directory points back at.
    pub fn recorded_work_tree(&self) -> Option<PathBuf> {
        if self.is_linked_worktree() {
            let dot_git = self.git_dir.join(named_path(&read_small(&self.git_dir.join("gitdir"))?));
            return dot_git.parent()?.canonicalize().ok();
        }
        let config = ["config", "config.worktree"].map(|name| read_config(&self.git_dir.join(name)));
        let mut entries = config.iter().flatten().flat_map(|config| &config.entries);
        let entry = entries.rfind(|entry| entry.is("core", "worktree"))?;
        self.git_dir.join(entry.path()).canonicalize().ok()
    }
}

pub fn is_git_dir(dir: &Path) -> bool {
    dir.join("HEAD").symlink_metadata().is_ok() && dir.join("objects").is_dir()
}

/// The directories that a work tree's `.gitmodules` names. Git follows no link to them either.
pub fn declared_submodules(tree: &Path) -> Vec<PathBuf> {
    let file = Some(tree.join(".gitmodules")).filter(|file| !file.is_symlink());
    let declared = file.and_then(|file| read_config(&file)).unwrap_or_default().entries;
    let paths = declared.iter().filter(|entry| entry.is("submodule", "path")).take(MAX_ENTRIES);
    let is_inside = |path: &PathBuf| path.starts_with(tree) && path != tree;
    let paths = paths.map(|entry| tidy(&tree.join(entry.path()))).filter(is_inside);
    paths.filter(|path| path.canonicalize().is_ok_and(|real| real == *path)).collect()
}

/// The real paths of the object directories that this one borrows from, at any remove.
pub fn borrowed_objects(objects: &Path) -> Vec<PathBuf> {
    const MAX_LENDERS: usize = 64;
    let mut found = vec![objects.to_owned()];
    for next in 0..MAX_LENDERS {
        let Some(dir) = found.get(next).cloned() else { break };
        let text = read_small(&dir.join("info/alternates")).unwrap_or_default();
        let lines = text.split(|byte| *byte == b'\n').filter(|line| !matches!(line, [] | [b'#', ..]));
        for lender in lines.take(MAX_LENDERS).filter_map(|it| dir.join(named_path(it)).canonicalize().ok()) {
            if !found.contains(&lender) {
                found.push(lender);
            }
        }
    }
    found.split_off(1)
}

/// The path that a one-line file of git's holds.
pub fn named_path(line: &[u8]) -> &Path {
    let end = line.iter().rposition(|byte| !b"\r\n".contains(byte)).map_or(0, |last| last + 1);
    Path::new(OsStr::from_bytes(&line[..end]))
}

fn follow(dir: &Path, pointer: &str) -> Option<PathBuf> {
    dir.join(named_path(&read_small(&dir.join(pointer))?)).canonicalize().ok()
}

pub fn read_config(path: &Path) -> Option<Config> {
    read_small(path).map(|text| git_config::parse(&text))
}

/// The start of a regular file. Anything else is not even opened.
fn read_small(path: &Path) -> Option<Vec<u8>> {
    let size = fs::metadata(path).ok().filter(fs::Metadata::is_file)?.len().min(LARGEST_CONFIG);
    let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path);
    let mut text = Vec::with_capacity(usize::try_from(size).ok()?);
    file.ok()?.take(size).read_to_end(&mut text).ok()?;
    Some(text)
}

/// The entries of one type in a directory.
pub fn children(dir: &Path, wanted: fn(&fs::FileType) -> bool) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(dir).into_iter().flatten().take(MAX_ENTRIES).flatten();
    entries.filter(move |entry| entry.file_type().is_ok_and(|kind| wanted(&kind))).map(|entry| entry.path())
}

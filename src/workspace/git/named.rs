//! The files of a work tree that its repository's settings have git read or run.

use std::path::{Path, PathBuf};

use crate::paths::tidy;
use crate::policy::protect::git_config::{self, Entry};
use crate::policy::protect::layout::named_path;

pub const MAX_INCLUDES: usize = 64;
const MAX_WORDS: usize = 16;

/// Included settings, directories of hooks, and file monitors.
pub struct NamedFiles {
    tree: PathBuf,
    paths: Vec<PathBuf>,
}

impl NamedFiles {
    /// `versions` gives each text that a file has or had.
    pub fn of(tree: &Path, versions: impl Fn(&Path) -> Vec<Vec<u8>>) -> Self {
        let (mut files, mut paths) = (vec![tree.join(".git/config")], Vec::new());
        for position in 0..MAX_INCLUDES {
            let Some(file) = files.get(position).cloned() else { break };
            for entry in versions(&file).iter().flat_map(|text| git_config::parse(text).entries) {
                files.extend(included(&entry, &file));
                paths.extend(run_unasked(&entry, tree));
            }
        }
        paths.append(&mut files);
        Self { tree: tree.to_owned(), paths }
    }

    /// A link counts on the way to one of them too.
    pub fn has(&self, path: &Path, is_link: bool) -> bool {
        self.paths.iter().any(|named| match self.tree.starts_with(named) {
            true => path.parent() == Some(named) && is_hook_name(path),
            false => path.starts_with(with_husky_scripts(named)) || (is_link && named.starts_with(path)),
        })
    }
}

/// The file that an entry of `file` includes, if it is such an entry.
pub fn included(entry: &Entry, file: &Path) -> Option<PathBuf> {
    let includes = entry.is("include", "path") || entry.is("includeif", "path");
    includes.then(|| tidy(&file.with_file_name("").join(setting_path(&entry.value))))
}

/// The hooks or the file monitor that an entry may name.
pub fn run_unasked(entry: &Entry, tree: &Path) -> Vec<PathBuf> {
    if !entry.is("core", "hookspath") && !entry.is("core", "fsmonitor") {
        return Vec::new();
    }
    words(entry).chain([setting_path(&entry.value).to_owned()]).map(|path| tidy(&tree.join(path))).collect()
}

pub fn is_hook_name(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let starts = ["pre-", "post-", "prepare-", "commit-", "applypatch-", "reference-", "sendemail-"];
    !name.contains('.') && starts.iter().any(|start| name.starts_with(start))
}

/// husky's hooks run the scripts beside their directory.
pub fn with_husky_scripts(hooks: &Path) -> &Path {
    hooks.parent().filter(|parent| parent.ends_with(".husky")).unwrap_or(hooks)
}

/// The words of a command, each of which may be a path.
pub fn words(entry: &Entry) -> impl Iterator<Item = PathBuf> {
    let command = entry.value.strip_prefix(b"!").unwrap_or(&entry.value);
    let words = shlex::bytes::split(command).unwrap_or_default().into_iter().take(MAX_WORDS);
    words.map(|word| named_path(&word).to_owned())
}

fn setting_path(value: &[u8]) -> &Path {
    named_path(value.strip_prefix(b":(optional)").unwrap_or(value))
}

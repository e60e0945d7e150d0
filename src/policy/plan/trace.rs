//! Follows a path's links one by one, so that each can be judged.

use std::ffi::OsString;
use std::fs::{self, FileType};
use std::path::{Component, Path, PathBuf};

use crate::paths::{open_without_links, tidy};
use crate::policy::network::wildcard_matches;

const MAX_LINKS: usize = 40;

#[derive(Debug)]
pub struct Trace {
    /// Where the path leads, or would if it existed.
    pub real: PathBuf,
    /// Each link on the way, and its content.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// `None` if the path leads nowhere.
    pub file_type: Option<FileType>,
}

impl Trace {
    /// The links, then the destination.
    pub fn steps(&self) -> impl Iterator<Item = &Path> {
        self.links.iter().map(|(link, _)| link.as_path()).chain([self.real.as_path()])
    }
}

pub enum Node {
    Link(PathBuf),
    Other(FileType),
}

pub fn on_host(path: &Path) -> Trace {
    without_links(path).unwrap_or_else(|| step_by_step(path))
}

/// One look settles the common case: a plain path with no link on it, present or not.
fn without_links(path: &Path) -> Option<Trace> {
    let file_type = match open_without_links(path)? {
        Some(found) => Some(found.metadata().ok()?.file_type()),
        None => None,
    };
    Some(Trace { real: tidy(path), links: Vec::new(), file_type })
}

fn step_by_step(path: &Path) -> Trace {
    follow(path, |step| match fs::symlink_metadata(step).ok()?.file_type() {
        kind if kind.is_symlink() => step.read_link().ok().map(Node::Link),
        kind => Some(Node::Other(kind)),
    })
}

/// `look` says what is at a path whose parents hold no link.
pub fn follow(path: &Path, look: impl Fn(&Path) -> Option<Node>) -> Trace {
    let mut trace = Trace { real: PathBuf::from("/"), links: Vec::new(), file_type: None };
    let mut rest: Vec<OsString> = parts_reversed(path).collect();
    let mut is_missing = false;
    while let Some(part) = rest.pop() {
        trace.file_type = None;
        if part == ".." {
            trace.real.pop();
            continue;
        }
        trace.real.push(part);
        match look(&trace.real) {
            Some(Node::Link(_)) if trace.links.len() == MAX_LINKS => return trace,
            Some(Node::Link(content)) => {
                rest.extend(parts_reversed(&content));
                let base = trace.real.parent().filter(|_| content.is_relative()).unwrap_or(Path::new("/"));
                let base = base.to_owned();
                trace.links.push((std::mem::replace(&mut trace.real, base), content));
            }
            Some(Node::Other(kind)) => trace.file_type = Some(kind),
            None => is_missing = true,
        }
    }
    // The last step was `..`, or a link to /.
    if trace.file_type.is_none()
        && !is_missing
        && let Some(Node::Other(kind)) = look(&trace.real)
    {
        trace.file_type = Some(kind);
    }
    trace
}

fn parts_reversed(path: &Path) -> impl Iterator<Item = OsString> {
    let moves = |part: &Component<'_>| matches!(part, Component::Normal(_) | Component::ParentDir);
    path.components().rev().filter(moves).map(|part| part.as_os_str().to_owned())
}

/// The paths on the host that a pattern names, in which `*` stands for any part of a name.
pub fn expand(pattern: &Path) -> Vec<PathBuf> {
    expand_in(Path::new(""), pattern)
}

/// The same below a directory, whose own name is no pattern.
pub fn expand_in(directory: &Path, pattern: &Path) -> Vec<PathBuf> {
    let mut paths = vec![directory.to_owned()];
    for name in pattern {
        let Some(wild) = name.to_str().filter(|name| name.contains('*')) else {
            paths.iter_mut().for_each(|path| path.push(name));
            continue;
        };
        let entries = paths.iter().filter_map(|path| path.read_dir().ok()).flatten().flatten();
        let matching = entries.filter(|entry| wildcard_matches(wild, &entry.file_name().to_string_lossy()));
        paths = matching.map(|entry| entry.path()).collect();
    }
    paths.sort();
    paths
}

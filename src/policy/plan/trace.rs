//! Follows a path's links one by one, so that each can be judged.

use std::ffi::OsString;
use std::fs::{self, FileType};
use std::path::{Component, Path, PathBuf};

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

pub fn on_host(path: &Path) -> Trace {
    follow(path, |step| Some(step.to_owned()))
}

/// `locate` gives the host path that holds each step, if any does.
pub fn follow(path: &Path, locate: impl Fn(&Path) -> Option<PathBuf>) -> Trace {
    let mut trace = Trace { real: PathBuf::from("/"), links: Vec::new(), file_type: None };
    let mut rest: Vec<OsString> = parts_reversed(path).collect();
    let file_type = |path: &Path| Some(fs::symlink_metadata(path).ok()?.file_type());
    let mut type_is_known = false;
    while let Some(part) = rest.pop() {
        type_is_known = false;
        if part == ".." {
            trace.real.pop();
            continue;
        }
        trace.real.push(part);
        let place = locate(&trace.real);
        trace.file_type = place.as_deref().and_then(file_type);
        let is_link = trace.file_type.is_some_and(|kind| kind.is_symlink());
        match place
            .filter(|_| is_link && trace.links.len() < MAX_LINKS)
            .and_then(|link| link.read_link().ok())
        {
            Some(content) => {
                rest.extend(parts_reversed(&content));
                let base = if content.is_absolute() { None } else { trace.real.parent() };
                let base = base.unwrap_or(Path::new("/")).to_owned();
                trace.links.push((std::mem::replace(&mut trace.real, base), content));
            }
            None if is_link => {
                trace.file_type = None;
                return trace;
            }
            None => type_is_known = true,
        }
    }
    if !type_is_known {
        trace.file_type = locate(&trace.real).as_deref().and_then(file_type);
    }
    trace
}

fn parts_reversed(path: &Path) -> impl Iterator<Item = OsString> {
    let moves = |part: &Component<'_>| matches!(part, Component::Normal(_) | Component::ParentDir);
    path.components().rev().filter(moves).map(|part| part.as_os_str().to_owned())
}

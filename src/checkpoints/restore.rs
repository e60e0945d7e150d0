//! Carries an undo out. It follows no link, and may be stopped at any point and repeated.

use std::io::{self, ErrorKind};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustix::fs::{FileType, Mode};

use super::content::Content;
use super::git::{self, Tracker};
use super::node::{Change, Node, Subject, same};
use super::store::{self, Store};
use super::timeline::Header;
use crate::workspace::files::{Opener, Place, Time};

/// Each file is written under this name beside its place. A repeated undo takes over a stray one.
pub const DRAFT_NAME: &str = ".agentbox-undo-draft";

/// Saves all that is about to be replaced, and fails if any of it has changed since the plan.
pub fn keep_present(header: &Header, store: &Store, now: Time, actions: &[Change]) -> Result<()> {
    let (opener, mut git_state) = (Opener::default(), None);
    for action in actions {
        let mut keep = || {
            let is_kept = match (&action.subject, &action.before) {
                (Subject::Path(path), Some(Node::File { content, .. })) => {
                    let file = opener.open(&header.workspace.join(&path.0))?;
                    let present = match store.verified(content) {
                        Ok(_) => Content::of_file(header.hash, &file, file.metadata()?.len())?,
                        Err(_) => store.add_file(header.hash, &file, u64::MAX)?,
                    };
                    present == *content
                }
                (Subject::Path(_), _) => true,
                (subject, before) => {
                    let state = match &git_state {
                        Some(state) => state,
                        None => git_state.insert(Tracker::new(&header.repositories).look(store, now, None)?),
                    };
                    let content = before.as_ref().and_then(Node::content);
                    ensure!(content.is_none_or(|content| store.has(content)), "is the disk full?");
                    same(state.get(subject), before.as_ref())
                }
            };
            ensure!(is_kept, "it has just changed");
            Ok(())
        };
        keep().with_context(|| {
            format!("nothing was changed: cannot keep a copy of {}", header.show(&action.subject))
        })?;
    }
    Ok(())
}

pub fn apply(header: &Header, store: &Store, actions: &[Change]) -> Result<()> {
    let in_tree =
        || actions.iter().filter_map(|action| Some((action, header.workspace.join(action.subject.path()?))));
    let failed = |action: &Change| format!("cannot restore {}", header.show(&action.subject));
    let is_dir = |node: &Option<Node>| node.as_ref().is_some_and(Node::is_dir);
    let opener = Opener::default();
    for (action, path) in in_tree().rev() {
        let is_in_the_way = action.after.is_none() || is_dir(&action.before) != is_dir(&action.after);
        if action.before.is_some() && is_in_the_way {
            remove(&opener, &path, is_dir(&action.before)).with_context(|| failed(action))?;
        }
    }
    for (action, path) in in_tree() {
        if let Some(node) =
            action.after.as_ref().filter(|_| !(is_dir(&action.before) && is_dir(&action.after)))
        {
            let made = opener
                .writable_place(&path)
                .and_then(|place| make(store, &place, node, action.before.is_none()));
            made.with_context(|| failed(action))?;
        }
    }
    // Last, and from the bottom up, since a mode may shut us out.
    drop(opener);
    for (action, path) in in_tree().rev() {
        if let Some(Node::Dir { mode }) = action.after {
            Opener::default()
                .place(&path)
                .and_then(|place| place.set_dir_mode(mode))
                .with_context(|| failed(action))?;
        }
    }
    git::restore(&header.repositories, store, actions)
}

fn remove(opener: &Opener, path: &Path, is_dir: bool) -> io::Result<()> {
    let place = opener.writable_place(path)?;
    if !is_dir {
        return place.unlink();
    }
    let _ = place.child(DRAFT_NAME).and_then(|draft| draft.unlink());
    place.remove_dir()
}

fn make(store: &Store, place: &Place, node: &Node, is_new: bool) -> io::Result<()> {
    if node.is_dir() {
        return Ok(rustix::fs::mkdirat(&place.dir, &place.name, Mode::RWXU)?);
    }
    let draft = place.sibling(DRAFT_NAME)?;
    let _ = draft.unlink();
    let made = write(store, &draft, node).and_then(|()| {
        // The user may have made it while the question was open.
        if is_new && place.status().is_some() {
            Err(ErrorKind::AlreadyExists.into())
        } else {
            draft.rename_to(place)
        }
    });
    made.inspect_err(|_| drop(draft.unlink()))
}

fn write(store: &Store, draft: &Place, node: &Node) -> io::Result<()> {
    match node {
        Node::File { mode, content } => {
            let (saved, file) = (store.verified(content)?, draft.create()?);
            store::copy(&saved, &file)?;
            Ok(rustix::fs::fchmod(&file, Mode::from_raw_mode(*mode))?)
        }
        Node::Link(target) => Ok(rustix::fs::symlinkat(target, &draft.dir, &draft.name)?),
        Node::Fifo { mode } => {
            rustix::fs::mknodat(&draft.dir, &draft.name, FileType::Fifo, Mode::RUSR, 0)?;
            let flags = rustix::fs::OFlags::RDONLY | rustix::fs::OFlags::NONBLOCK;
            let fifo = crate::fd::open_exact(&draft.dir, Path::new(&draft.name), flags)?;
            Ok(rustix::fs::fchmod(fifo, Mode::from_raw_mode(*mode))?)
        }
        _ => Err(ErrorKind::InvalidInput.into()),
    }
}

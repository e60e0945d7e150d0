//! Walks the workspace, saves what is new, and finds what changed since the last snapshot.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use rustix::fs::{FileType, OFlags};

use super::content::Content;
use super::git::Tracker;
use super::node::{Change, Node, RawPath, Subject, Unsaved};
use super::quiet::Quiet;
use super::scope::{MAX_ENTRIES, Scope};
use super::snapshot::{Entry, Snapshot, Stamp, find};
use super::store::{Budget, Store};
use super::timeline::Header;
use crate::lock;
use crate::workspace::files::{FileKind, FileStatus, Place, Time, names};

const MAX_THREADS: usize = 8;
const DIRS_PER_THREAD: usize = 4;
/// What any program can name in one system call.
const LONGEST_PATH: usize = 4096;

pub struct Scan<'a> {
    pub header: &'a Header,
    pub store: &'a Store,
    pub scope: Scope<'a>,
    pub git: &'a Tracker,
    pub previous: &'a Snapshot,
    /// `Some` if `previous` is another run's, and so good only for its hashes.
    pub first: Option<&'a FirstScan>,
    pub quiet: Option<&'a Quiet>,
    pub now: Time,
}

pub struct FirstScan {
    /// Copies that earlier runs made count too, or each run would add as much again.
    pub budget: Budget,
    /// Gets the tracked files with unstaged edits, and the blob that the index names for each.
    pub edited: Mutex<HashMap<PathBuf, Box<[u8]>>>,
}

#[derive(Default)]
pub struct Scanned {
    pub listings: HashMap<RawPath, Vec<Entry>>,
    pub changes: Vec<Change>,
}

impl Scan<'_> {
    pub fn run(&self) -> io::Result<Scanned> {
        // A workspace that was moved away must not read as one that was emptied.
        self.scope.opener.open_dir(self.scope.root)?;
        let (mut scanned, mut level, entries) =
            (Scanned::default(), vec![PathBuf::new()], AtomicUsize::new(0));
        while !level.is_empty() {
            for (dir, listing) in self.list_all(&std::mem::take(&mut level), &entries) {
                let subdirs = listing.iter().filter(|entry| matches!(entry.node, Node::Dir { .. }));
                level.extend(subdirs.map(|entry| dir.join(&entry.name)));
                if !self.is_first() {
                    compare(&dir, self.previous.listing(&dir), &listing, &mut scanned.changes);
                }
                scanned.listings.insert(RawPath(dir), listing);
            }
        }
        if !self.is_first() {
            for (dir, listing) in &self.previous.listings {
                if !scanned.listings.contains_key(&dir.0 as &Path) {
                    compare(dir, listing, &[], &mut scanned.changes);
                }
            }
        }
        let reach = &self.header.reach;
        scanned.changes.retain(|change| change.subject.path().is_some_and(|path| reach.covers(path)));
        Ok(scanned)
    }

    fn list_all(&self, dirs: &[PathBuf], entries: &AtomicUsize) -> Vec<(PathBuf, Vec<Entry>)> {
        let next = AtomicUsize::new(0);
        let work = || {
            let mine = std::iter::from_fn(|| dirs.get(next.fetch_add(1, Relaxed)));
            mine.map(|dir| (dir.clone(), self.list(dir, entries))).collect::<Vec<_>>()
        };
        if dirs.len() < 2 * DIRS_PER_THREAD {
            return work();
        }
        let threads = thread::available_parallelism().map_or(1, usize::from);
        thread::scope(|scope| {
            let spawn = |_| thread::Builder::new().spawn_scoped(scope, work).ok();
            let helpers: Vec<_> =
                (1..threads.min(MAX_THREADS).min(dirs.len() / DIRS_PER_THREAD)).filter_map(spawn).collect();
            let mut listings = work();
            for helper in helpers {
                listings.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            }
            listings
        })
    }

    fn list(&self, path: &Path, entries: &AtomicUsize) -> Vec<Entry> {
        let previous = self.previous.listing(path);
        let opened = self.scope.opener.open_dir(&self.scope.root.join(path)).and_then(|dir| {
            self.quiet.inspect(|quiet| quiet.watch(&dir));
            Ok((names(&dir)?, dir))
        });
        let Ok((mut names, dir)) = opened else {
            // If it is gone, the next checkpoint finds that in its parent.
            return if self.is_first() { Vec::new() } else { previous.to_vec() };
        };
        let is_full = entries.fetch_add(names.len(), Relaxed) > MAX_ENTRIES;
        names.sort_unstable();
        let (mut place, mut listing) =
            (Place { dir, name: OsString::new() }, Vec::with_capacity(names.len()));
        for name in names {
            let old = find(previous, &name);
            place.name = name;
            listing.extend(self.examine(path, &mut place, old, is_full));
        }
        listing
    }

    /// `None` for what is never saved, such as a socket.
    fn examine(&self, dir: &Path, place: &mut Place, old: Option<&Entry>, is_full: bool) -> Option<Entry> {
        let status = place.status()?;
        let mut stamp = None;
        let node = match status.kind {
            FileKind::Dir => self.dir(&dir.join(&place.name), place, &status, old, is_full)?,
            FileKind::File => {
                stamp = Stamp::of(&status, self.now);
                let unchanged = old.filter(|old| stamp.is_some() && old.stamp == stamp);
                match unchanged {
                    Some(old) if !self.is_first() => old.node.clone(),
                    _ => self.file(&dir.join(&place.name), place, &status, old, unchanged.is_some())?,
                }
            }
            _ => link_or_fifo(place, &status)?,
        };
        Some(Entry { name: std::mem::take(&mut place.name), node, stamp })
    }

    fn dir(
        &self,
        path: &Path,
        place: &Place,
        status: &FileStatus,
        old: Option<&Entry>,
        is_full: bool,
    ) -> Option<Node> {
        if !self.header.reach.enters(path) {
            return None;
        }
        // A directory stays on its side of the line, or its files would seem to come and go.
        let why = match old.map(|old| &old.node).filter(|old| old.is_dir() && !self.is_first()) {
            Some(old) => old.unsaved(),
            None if is_full || path.as_os_str().len() > LONGEST_PATH => Some(Unsaved::NoRoom),
            None if !self.can_enter(path, place) => Some(Unsaved::Unreadable),
            None if self.git.tracks_any_in(path) => None,
            None => self.scope.leaves_out_dir(path),
        };
        Some(why.map_or(Node::Dir { mode: status.mode }, Node::UnsavedDir))
    }

    fn can_enter(&self, path: &Path, place: &Place) -> bool {
        place.child("").is_ok() || self.scope.opener.open_dir(&self.scope.root.join(path)).is_ok()
    }

    fn file(
        &self,
        path: &Path,
        place: &Place,
        status: &FileStatus,
        old: Option<&Entry>,
        is_unchanged: bool,
    ) -> Option<Node> {
        if !self.header.reach.covers(path) {
            return None;
        }
        let (limits, staged) = (&self.header.limits, self.git.staged(path));
        let old_content = old.and_then(|old| old.node.content());
        let is_new_to_us = staged.is_none() && (self.is_first() || old_content.is_none());
        let saved = if status.size > limits.file {
            Err(Unsaved::Large)
        } else if status.size > limits.ignored_file && is_new_to_us && self.is_ignored(path) {
            Err(Unsaved::LargeAndIgnored)
        } else {
            let known = old_content.filter(|it| is_unchanged && it.hash() == self.header.hash);
            self.save(place, status, staged, known)
        };
        let content = match saved {
            Ok(content) => content,
            Err(why) => return Some(Node::unsaved_file(why, status)),
        };
        if let Some((first, staged)) = self.first.zip(staged).filter(|(_, staged)| **staged != *content.name)
        {
            lock(&first.edited).insert(path.to_owned(), staged.into());
        }
        Some(Node::File { mode: status.mode, content })
    }

    fn is_ignored(&self, path: &Path) -> bool {
        !path.iter().any(|name| name == ".git") && self.scope.ignores_file(path)
    }

    fn save(
        &self,
        place: &Place,
        status: &FileStatus,
        staged: Option<&[u8]>,
        known: Option<&Content>,
    ) -> Result<Content, Unsaved> {
        // `git add -N` names the empty blob without writing it.
        let is_in_git = |content: &Content| staged == Some(&content.name) && content.size > 0;
        let is_safe = |content: &Content| is_in_git(content) || self.store.has(content);
        let budget = self.first.map_or(&self.store.budget, |first| &first.budget);
        // Reading what can't be kept would only hold the run up.
        if staged.is_none() && !budget.allows(status.size) {
            return Err(Unsaved::NoRoom);
        }
        let keep = || {
            let content = match known.filter(|content| is_safe(content)) {
                Some(content) => content.clone(),
                None => {
                    let (file, Header { hash, limits, .. }) = (open(place)?, self.header);
                    let present = Content::of_file(*hash, &file, status.size).ok().filter(is_safe);
                    present.map_or_else(|| self.store.add_file(*hash, &file, limits.file), Ok)?
                }
            };
            if self.is_first() && !is_in_git(&content) {
                budget.spend(content.size)?;
            }
            Ok(content)
        };
        keep().map_err(|error: io::Error| match error.kind() {
            ErrorKind::FileTooLarge => Unsaved::Large,
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Unsaved::NoRoom,
            _ => Unsaved::Unreadable,
        })
    }

    fn is_first(&self) -> bool {
        self.first.is_some()
    }
}

/// One call in the usual case, where [`Place::open`] makes three. If the box has put a FIFO there
/// meanwhile, reading it at an offset fails.
fn open(place: &Place) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let opened: rustix::io::Result<OwnedFd> = rustix::fs::openat(&place.dir, &place.name, flags, 0.into());
    opened.map(File::from).or_else(|_| place.open())
}

pub fn link_or_fifo(place: &Place, status: &FileStatus) -> Option<Node> {
    if status.kind == FileKind::Link {
        return place.link_target().ok().map(|target| Node::Link(target.into()));
    }
    let raw = rustix::fs::statat(&place.dir, &place.name, rustix::fs::AtFlags::SYMLINK_NOFOLLOW).ok()?;
    FileType::from_raw_mode(raw.st_mode).is_fifo().then_some(Node::Fifo { mode: status.mode })
}

fn compare(dir: &Path, old: &[Entry], new: &[Entry], changes: &mut Vec<Change>) {
    if old.iter().map(|it| (&it.name, &it.node)).eq(new.iter().map(|it| (&it.name, &it.node))) {
        return;
    }
    let gone = old.iter().filter(|entry| find(new, &entry.name).is_none());
    for Entry { name, .. } in new.iter().chain(gone) {
        let [before, after] = [old, new].map(|listing| find(listing, name).map(|entry| entry.node.clone()));
        if before != after {
            changes.push(Change { subject: Subject::Path(RawPath(dir.join(name))), before, after });
        }
    }
}

//! Copies, compares and removes what the box made.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::SeekFrom;
use rustix::io::Errno;

use super::opener::{Opener, Place, names};
use super::status::{FileKind, FileStatus};
use crate::teardown::LastClose;

/// Of the directories that [`remove_tree`] removes. An overlay that nothing wrote has fewer.
const CLOSED_LATER: usize = 16;
/// How many directories it descends through, each of which takes a descriptor.
const DEEPEST: usize = 8;

/// The next stretch of a file that isn't a hole.
fn next_data(file: &File, from: u64) -> io::Result<Option<(u64, u64)>> {
    match rustix::fs::seek(file, SeekFrom::Data(from)) {
        Ok(start) => Ok(Some((start, rustix::fs::seek(file, SeekFrom::Hole(start))?))),
        Err(Errno::NXIO) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// Holes stay holes, so a sparse terabyte costs nothing.
pub fn copy_content(mut from: &File, mut to: &File) -> io::Result<()> {
    let mut done = 0;
    while let Some((start, end)) = next_data(from, done)? {
        from.seek(io::SeekFrom::Start(start))?;
        to.seek(io::SeekFrom::Start(start))?;
        io::copy(&mut from.take(end - start), &mut to)?;
        done = end;
    }
    to.set_len(from.metadata()?.len())
}

/// Whether two files, or two links, hold the same.
pub fn same_content(a: &Place, b: &Place) -> bool {
    match a.status().zip(b.status()) {
        Some((x, y)) if (x.kind, x.size) != (y.kind, y.size) => false,
        Some((x, _)) if x.kind == FileKind::Link => {
            a.link_target().is_ok_and(|a| b.link_target().is_ok_and(|b| a.as_os_str() == b.as_os_str()))
        }
        Some(_) => a.open().and_then(|a| same_bytes(&a, &b.open()?)).unwrap_or(false),
        None => false,
    }
}

fn same_bytes(a: &File, b: &File) -> io::Result<bool> {
    let chunk = |mut file: &File, at: u64| -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        file.seek(io::SeekFrom::Start(at))?;
        file.take(1 << 18).read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    let mut done = 0;
    while let Some((start, _)) = [next_data(a, done)?, next_data(b, done)?].into_iter().flatten().min() {
        let bytes = chunk(a, start)?;
        if bytes.is_empty() || bytes != chunk(b, start)? {
            return Ok(false);
        }
        done = start + bytes.len() as u64;
    }
    Ok(true)
}

/// Copies a file or a link to a free place, and returns the file.
pub fn copy_entry(from: &Place, to: &Place, kind: FileKind, mode: u32) -> io::Result<Option<File>> {
    if kind == FileKind::Link {
        rustix::fs::symlinkat(from.link_target()?, &to.dir, &to.name)?;
        return Ok(None);
    }
    let (source, copy) = (from.open()?, to.create()?);
    copy_content(&source, &copy)?;
    // Never set-user-ID or set-group-ID.
    rustix::fs::fchmod(&copy, rustix::fs::Mode::from_raw_mode(mode & 0o777))?;
    Ok(Some(copy))
}

/// Copies a tree durably, unless it has more entries than `budget`.
pub fn copy_tree(from: &Place, to: &Place, budget: &mut usize) -> io::Result<()> {
    *budget = budget.checked_sub(1).ok_or(ErrorKind::FileTooLarge)?;
    let status = from.status().ok_or(ErrorKind::NotFound)?;
    if !status.is_dir() {
        return copy_entry(from, to, status.kind, status.mode)?.map_or(Ok(()), |file| file.sync_all());
    }
    rustix::fs::mkdirat(&to.dir, &to.name, rustix::fs::Mode::RWXU)?;
    for name in names(from.child("")?.dir)? {
        copy_tree(&from.child(&name)?, &to.child(name)?, budget)?;
    }
    Ok(())
}

/// Removes a tree of any depth and any modes, with a fixed number of descriptors.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    let opener = Opener::default();
    let Some(status) = opener.status(path) else { return Ok(()) };
    let top = opener.writable_place(path)?;
    if !status.is_dir() {
        return top.unlink();
    }
    top.set_dir_mode(0o700)?;
    let mut entry = top.child("")?;
    let mut removal = Removal { pending: names(&entry.dir)?, top: entry.sibling("")?, removed: Vec::new() };
    while let Some(name) = removal.pending.pop() {
        entry.name = name;
        removal.remove(&entry, 0)?;
    }
    let mut removed = removal.removed;
    drop(removal.top);
    removed.push(entry.dir);
    let last_close = LastClose::of(removed.iter().map(AsFd::as_fd));
    drop(removed);
    top.remove_dir().map(|()| drop(last_close))
}

struct Removal {
    top: Place,
    /// The names that are left at the top.
    pending: Vec<OsString>,
    removed: Vec<OwnedFd>,
}

impl Removal {
    fn remove(&mut self, place: &Place, depth: usize) -> io::Result<()> {
        let Err(error) = place.unlink() else { return Ok(()) };
        let status = place.status().filter(FileStatus::is_dir).ok_or(error)?;
        if status.mode & 0o700 != 0o700 {
            place.set_dir_mode(0o700)?;
        }
        if depth == DEEPEST {
            // Moving a directory up to the top takes the place of descending into it.
            self.top.name = format!("removing-{}-{}", std::process::id(), status.inode).into();
            self.pending.push(self.top.name.clone());
            return place.rename_to(&self.top);
        }
        let mut child = place.child("")?;
        for name in names(&child.dir)? {
            child.name = name;
            self.remove(&child, depth + 1)?;
        }
        place.remove_dir()?;
        if self.removed.len() < CLOSED_LATER {
            self.removed.push(child.dir);
        }
        Ok(())
    }
}

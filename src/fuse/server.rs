//! Answers the kernel's requests from a [`View`].

use std::ffi::OsStr;
use std::fs::FileTimes;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use fuser::{
    BsdFileFlags, FileHandle, FopenFlags, Generation, INodeNo, InitFlags, LockOwner, OpenFlags, Owner,
    RenameFlags, ReplyAttr, ReplyCreate, ReplyData, ReplyDirectory, ReplyEmpty, ReplyEntry, ReplyOpen,
    Request, TimeOrNow, WriteFlags,
};
use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::Errno;

use super::attributes::{ABSENT, attributes, file_type};
use super::dir::Stamp;
use super::state::State;
use super::view::View;
use crate::lock;

pub const DEVICE: &str = "/dev/fuse";

/// For the entries of all open directories together.
const MAX_LISTED: usize = 1 << 19;
/// For a status, which each look-up of its name renews.
const BRIEFLY: Duration = Duration::from_secs(1);

pub fn is_available() -> bool {
    let device = rustix::fs::open(DEVICE, OFlags::RDWR | OFlags::CLOEXEC, Mode::empty());
    // A device that belongs to no mount yet refuses to be read. Whatever masks it doesn't.
    device.is_ok_and(|device| rustix::io::read(device, &mut [0; 1]).is_err())
}

/// Serves a mounted device on a thread of its own, until the mount is gone.
pub fn serve(device: OwnedFd, view: Arc<Mutex<impl View>>) -> io::Result<()> {
    let server = Server { view, state: Mutex::new(State::new()) };
    let run = move || {
        fuser::Session::from_fd(server, device, fuser::SessionACL::All, fuser::Config::default())?.run()
    };
    std::thread::Builder::new().name("files".into()).spawn(run).map(drop)
}

struct Server<V> {
    view: Arc<Mutex<V>>,
    state: Mutex<State>,
}

fn errno(error: &io::Error) -> fuser::Errno {
    let fallback = match error.kind() {
        ErrorKind::ResourceBusy | ErrorKind::WouldBlock => libc::EBUSY,
        _ => libc::EPERM,
    };
    fuser::Errno::from_i32(error.raw_os_error().unwrap_or(fallback))
}

fn view_flags(flags: OFlags) -> OFlags {
    flags & (OFlags::WRONLY | OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::TRUNC)
}

/// Sends what `$work` gives with `$send`, or else its error.
macro_rules! answer {
    ($server:ident, $reply:ident, $work:expr, $send:expr) => {
        match $server.with($work) {
            Ok(result) => $send(result),
            Err(error) => $reply.error(errno(&error)),
        }
    };
}

impl<V: View> Server<V> {
    fn with<T>(&self, work: impl FnOnce(&mut V, &mut State) -> io::Result<T>) -> io::Result<T> {
        work(&mut lock(&self.view), &mut lock(&self.state))
    }

    /// Answers with what is at a name once `make` has run.
    fn entry(
        &self,
        (parent, name): (INodeNo, &OsStr),
        reply: ReplyEntry,
        make: impl FnOnce(&mut V, &mut State, &Path) -> io::Result<()>,
    ) {
        let work = |view: &mut V, state: &mut State| {
            let path = state.child(parent, name)?;
            make(view, state, &path)?;
            state.entry(view, &path)
        };
        answer!(self, reply, work, |(made, name)| reply.entry_with_ttls(
            &BRIEFLY,
            &name,
            &made,
            Generation(0)
        ));
    }

    fn remove(
        &self,
        (parent, name): (INodeNo, &OsStr),
        reply: ReplyEmpty,
        how: fn(&mut V, &Path) -> io::Result<()>,
    ) {
        let work = |view: &mut V, state: &mut State| {
            let path = state.child(parent, name)?;
            how(view, &path).map(|()| state.nodes.detach(&path))
        };
        answer!(self, reply, work, |()| reply.ok());
    }
}

impl<V: View> fuser::Filesystem for Server<V> {
    fn init(&mut self, _: &Request, config: &mut fuser::KernelConfig) -> io::Result<()> {
        let _ = config.set_max_write(1 << 20);
        let added = config.add_capabilities(InitFlags::FUSE_ATOMIC_O_TRUNC);
        added.map_err(|_| ErrorKind::Unsupported.into())
    }

    fn lookup(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let work = |view: &mut V, state: &mut State| {
            let path = state.child(parent, name)?;
            state.entry(view, &path).or_else(|error| match error.kind() {
                ErrorKind::NotFound => Ok((ABSENT, view.lifetime(&path, None))),
                _ => Err(error),
            })
        };
        answer!(self, reply, work, |(found, name)| reply.entry_with_ttls(
            &BRIEFLY,
            &name,
            &found,
            Generation(0)
        ));
    }

    fn forget(&self, _: &Request, node: INodeNo, lookups: u64) {
        lock(&self.state).nodes.forget(node.0, lookups);
    }

    fn getattr(&self, _: &Request, node: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        let work = |view: &mut V, state: &mut State| Ok(attributes(node.0, &state.status(view, node.0)?));
        answer!(self, reply, work, |found| reply.attr(&BRIEFLY, &found));
    }

    fn setattr(
        &self,
        _: &Request,
        node: INodeNo,
        mode: Option<u32>,
        _: Option<u32>,
        _: Option<u32>,
        size: Option<u64>,
        _: Option<TimeOrNow>,
        modified: Option<TimeOrNow>,
        _: Option<SystemTime>,
        handle: Option<FileHandle>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<BsdFileFlags>,
        _: bool,
        reply: ReplyAttr,
    ) {
        let work = |view: &mut V, state: &mut State| {
            if let (Some(size), Some(handle)) = (size, handle) {
                let open = state.file(handle)?;
                open.is_dirty = true;
                open.file.set_len(size)?;
            } else if let Some(size) = size {
                let path = state.nodes.path(node.0)?;
                let file = view.open(&path, OFlags::WRONLY, 0)?;
                let cut = file.set_len(size);
                let flushed = cut.and_then(|()| view.flush(&path));
                drop(file);
                view.release();
                flushed?;
            }
            if (mode.is_some() || modified.is_some())
                && let Ok(path) = state.nodes.path(node.0)
                && let Some(file) = view.open_to_change(&path)?
            {
                if let Some(mode) = mode {
                    rustix::fs::fchmod(&file, Mode::from_raw_mode(mode & 0o777 | 0o400))?;
                }
                match modified {
                    Some(TimeOrNow::SpecificTime(time)) => {
                        file.set_times(FileTimes::new().set_modified(time))?
                    }
                    Some(TimeOrNow::Now) => file.set_modified(SystemTime::now())?,
                    None => {}
                }
            }
            Ok(attributes(node.0, &state.status(view, node.0)?))
        };
        answer!(self, reply, work, |found| reply.attr(&Duration::ZERO, &found));
    }

    fn readlink(&self, _: &Request, node: INodeNo, reply: ReplyData) {
        let work = |view: &mut V, state: &mut State| view.link_target(&state.nodes.path(node.0)?);
        answer!(self, reply, work, |target: PathBuf| reply.data(target.as_os_str().as_bytes()));
    }

    fn mkdir(&self, _: &Request, parent: INodeNo, name: &OsStr, _: u32, _: u32, _: Owner, reply: ReplyEntry) {
        self.entry((parent, name), reply, |view, _, path| view.make_dir(path));
    }

    fn symlink(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        target: &Path,
        _: Owner,
        reply: ReplyEntry,
    ) {
        self.entry((parent, name), reply, |view, _, path| view.make_link(path, target));
    }

    fn link(&self, _: &Request, node: INodeNo, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        self.entry((parent, name), reply, |view, state, path| {
            view.hard_link(&state.nodes.path(node.0)?, path)
        });
    }

    fn unlink(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.remove((parent, name), reply, V::remove);
    }

    fn rmdir(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.remove((parent, name), reply, V::remove_dir);
    }

    fn rename(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        new_parent: INodeNo,
        new_name: &OsStr,
        flags: RenameFlags,
        _: Option<Owner>,
        reply: ReplyEmpty,
    ) {
        let work = |view: &mut V, state: &mut State| {
            // The kernel has checked `RENAME_NOREPLACE`.
            if !RenameFlags::RENAME_NOREPLACE.contains(flags) {
                return Err(Errno::INVAL.into());
            }
            let (from, to) = (state.child(parent, name)?, state.child(new_parent, new_name)?);
            view.rename(&from, &to).map(|()| state.nodes.rename(&from, &to))
        };
        answer!(self, reply, work, |()| reply.ok());
    }

    fn open(&self, _: &Request, node: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        let flags = OFlags::from_bits_retain(flags.0.cast_unsigned());
        let work = |view: &mut V, state: &mut State| {
            let file = view.open(&state.nodes.path(node.0)?, view_flags(flags), 0)?;
            state.keep_open(node.0, file, flags)
        };
        answer!(self, reply, work, |(handle, flags)| reply.opened(handle, flags));
    }

    fn create(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        flags: i32,
        _: bool,
        _: Owner,
        reply: ReplyCreate,
    ) {
        let flags = OFlags::from_bits_retain(flags.cast_unsigned()) | OFlags::CREATE;
        let work = |view: &mut V, state: &mut State| {
            let path = state.child(parent, name)?;
            let file = view.open(&path, view_flags(flags), mode)?;
            let stat = rustix::fs::fstat(&file)?;
            let number = state.nodes.look_up(&path, &stat);
            Ok((attributes(number, &stat), state.keep_open(number, file, flags)?))
        };
        answer!(self, reply, work, |(made, (handle, flags))| {
            reply.created_with_ttls(&BRIEFLY, &Duration::ZERO, &made, Generation(0), handle, flags);
        });
    }

    fn read(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let work = |_: &mut V, state: &mut State| {
            let mut data = Vec::with_capacity(size as usize);
            rustix::io::pread(&state.file(handle)?.file, rustix::buffer::spare_capacity(&mut data), offset)?;
            data.truncate(size as usize);
            Ok(data)
        };
        answer!(self, reply, work, |data: Vec<u8>| reply.data(&data));
    }

    fn write(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        offset: u64,
        data: &[u8],
        _: WriteFlags,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: fuser::ReplyWrite,
    ) {
        let work = |_: &mut V, state: &mut State| {
            let open = state.file(handle)?;
            let offset = if open.appends { open.file.metadata()?.len() } else { offset };
            open.is_dirty = true;
            open.file.write_all_at(data, offset)
        };
        answer!(self, reply, work, |()| reply.written(data.len() as u32));
    }

    fn flush(&self, _: &Request, node: INodeNo, handle: FileHandle, _: LockOwner, reply: ReplyEmpty) {
        let work = |view: &mut V, state: &mut State| {
            let was_dirty = std::mem::take(&mut state.file(handle)?.is_dirty);
            if was_dirty && state.file(handle)?.is_cached {
                let stat = rustix::fs::fstat(&state.file(handle)?.file)?;
                state.nodes.get(node.0)?.written = Some(Stamp::of_content(&stat));
            }
            match state.nodes.path(node.0) {
                Ok(path) if was_dirty => view.flush(&path),
                _ => Ok(()),
            }
        };
        answer!(self, reply, work, |()| reply.ok());
    }

    fn release(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        _: OpenFlags,
        _: Option<LockOwner>,
        _: bool,
        reply: ReplyEmpty,
    ) {
        let mut view = lock(&self.view);
        lock(&self.state).files.remove(&handle.0);
        view.release();
        reply.ok();
    }

    fn opendir(&self, _: &Request, node: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        let work = |view: &mut V, state: &mut State| {
            if state.listings.values().map(Vec::len).sum::<usize>() > MAX_LISTED {
                return Err(Errno::NFILE.into());
            }
            let dots = [".", ".."].map(|name| (name.into(), FileType::Directory));
            let listing = dots.into_iter().chain(view.list(&state.nodes.path(node.0)?)?).collect();
            let handle = state.new_handle()?;
            state.listings.insert(handle, listing);
            Ok(FileHandle(handle))
        };
        answer!(self, reply, work, |handle| reply.opened(handle, FopenFlags::empty()));
    }

    fn readdir(&self, _: &Request, _: INodeNo, handle: FileHandle, offset: u64, mut reply: ReplyDirectory) {
        // An entry has no number before it is looked up, and programs skip those of number 0.
        const UNKNOWN: INodeNo = INodeNo(0xffff_ffff);
        let state = lock(&self.state);
        let listing = state.listings.get(&handle.0).into_iter().flatten();
        for ((name, kind), next) in listing.zip(1..).skip(offset as usize) {
            if reply.add(UNKNOWN, next, file_type(*kind), name) {
                break;
            }
        }
        reply.ok();
    }

    fn releasedir(&self, _: &Request, _: INodeNo, handle: FileHandle, _: OpenFlags, reply: ReplyEmpty) {
        lock(&self.state).listings.remove(&handle.0);
        reply.ok();
    }

    fn statfs(&self, _: &Request, _: INodeNo, reply: fuser::ReplyStatfs) {
        let work = |view: &mut V, _: &mut State| view.space();
        answer!(self, reply, work, |it: rustix::fs::StatVfs| {
            let block = it.f_frsize as u32;
            reply.statfs(it.f_blocks, it.f_bfree, it.f_bavail, it.f_files, it.f_ffree, block, 255, block);
        });
    }
}

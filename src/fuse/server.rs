//! Answers the kernel's requests from a [`View`].

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{File, FileTimes};
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use fuser::{
    BsdFileFlags, FileAttr, FileHandle, FopenFlags, Generation, INodeNo, InitFlags, LockOwner, OpenFlags,
    Owner, RenameFlags, ReplyAttr, ReplyCreate, ReplyData, ReplyDirectory, ReplyEmpty, ReplyEntry, ReplyOpen,
    Request, TimeOrNow, WriteFlags,
};
use rustix::fs::{FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

use super::dir::{Listing, Stamp, kind_of};
use super::nodes::Nodes;
use super::view::View;
use crate::fd::identity;
use crate::lock;

pub const DEVICE: &str = "/dev/fuse";

const MAX_HANDLES: usize = 4096;
/// For the entries of all open directories together.
const MAX_LISTED: usize = 1 << 19;
const LONGEST_PATH: usize = 2048;
/// For a status, which each look-up of its name renews.
const BRIEFLY: Duration = Duration::from_secs(1);
const LONG: Duration = Duration::from_secs(3600);

pub fn is_available() -> bool {
    let device = rustix::fs::open(DEVICE, OFlags::RDWR | OFlags::CLOEXEC, Mode::empty());
    // A device that belongs to no mount yet refuses to be read. Whatever masks it doesn't.
    device.is_ok_and(|device| rustix::io::read(device, &mut [0; 1]).is_err())
}

/// Serves a mounted device on a thread of its own, until the mount is gone.
pub fn serve(device: OwnedFd, view: Arc<Mutex<impl View>>) -> io::Result<()> {
    let state =
        State { nodes: Nodes::new(), files: HashMap::new(), listings: HashMap::new(), last_handle: 0 };
    let server = Server { view, state: Mutex::new(state) };
    let run = move || {
        fuser::Session::from_fd(server, device, fuser::SessionACL::All, fuser::Config::default())?.run()
    };
    std::thread::Builder::new().name("files".into()).spawn(run).map(drop)
}

struct Server<V> {
    view: Arc<Mutex<V>>,
    state: Mutex<State>,
}

struct State {
    nodes: Nodes,
    files: HashMap<u64, OpenFile>,
    listings: HashMap<u64, Listing>,
    last_handle: u64,
}

struct OpenFile {
    file: Arc<File>,
    appends: bool,
    /// Whether all that the file holds is written through the kernel's cache.
    is_cached: bool,
    is_dirty: bool,
}

impl State {
    fn child(&mut self, parent: INodeNo, name: &OsStr) -> io::Result<PathBuf> {
        let path = self.nodes.path(parent.0)?.join(name);
        if path.as_os_str().len() > LONGEST_PATH { Err(Errno::NAMETOOLONG.into()) } else { Ok(path) }
    }

    fn new_handle(&mut self) -> io::Result<u64> {
        self.last_handle += 1;
        let is_full = self.files.len() + self.listings.len() >= MAX_HANDLES;
        if is_full { Err(Errno::NFILE.into()) } else { Ok(self.last_handle) }
    }

    fn file(&mut self, handle: FileHandle) -> io::Result<&mut OpenFile> {
        self.files.get_mut(&handle.0).ok_or_else(|| Errno::BADF.into())
    }

    fn keep_open(
        &mut self,
        number: u64,
        file: Arc<File>,
        flags: OFlags,
    ) -> io::Result<(FileHandle, FopenFlags)> {
        let (handle, stat) = (self.new_handle()?, rustix::fs::fstat(&file)?);
        let (node, writes) = (self.nodes.get(number)?, flags.intersects(OFlags::WRONLY | OFlags::RDWR));
        // The host replaced it since the look-up, which the kernel now repeats.
        if !writes && !flags.contains(OFlags::TRUNC) && node.backing != Some(identity(&stat)) {
            return Err(Errno::STALE.into());
        }
        let is_dirty = flags.intersects(OFlags::CREATE | OFlags::TRUNC);
        let mut answer = FopenFlags::empty();
        answer.set(FopenFlags::FOPEN_NOFLUSH, !writes && !is_dirty);
        answer.set(FopenFlags::FOPEN_DIRECT_IO, flags.contains(OFlags::WRONLY));
        let is_as_written = node.written.take() == Some(Stamp::of_content(&stat));
        answer.set(FopenFlags::FOPEN_KEEP_CACHE, is_as_written || node.cached == Some(Stamp::of(&stat)));
        (node.backing, node.open) = (Some(identity(&stat)), Arc::downgrade(&file));
        node.cached = if writes { None } else { Some(Stamp::of(&stat)) };
        let appends = flags.contains(OFlags::APPEND);
        let is_cached = flags.contains(OFlags::RDWR | OFlags::CREATE | OFlags::EXCL) && !appends;
        self.files.insert(handle, OpenFile { file, appends, is_cached, is_dirty });
        Ok((FileHandle(handle), answer))
    }

    /// What is at a path, and how long the kernel may keep that.
    fn entry(&mut self, view: &mut impl View, path: &Path) -> io::Result<(FileAttr, Duration)> {
        let stat = view.status(path)?;
        let is_lasting = kind_of(&stat).is_dir() && view.is_lasting(path);
        let lifetime = if is_lasting { LONG } else { view.lifetime(path, Some(&stat)) };
        Ok((attributes(self.nodes.look_up(path, &stat), &stat), lifetime))
    }

    fn status(&mut self, view: &mut impl View, number: u64) -> io::Result<Stat> {
        match self.nodes.get(number)?.open.upgrade() {
            Some(file) => Ok(rustix::fs::fstat(&file)?),
            None => {
                let stat = view.status(&self.nodes.path(number)?)?;
                // The kernel would mark a node that changes its type as broken.
                let is_same_type = kind_of(&stat).is_dir() == self.nodes.get(number)?.backing.is_none();
                if is_same_type { Ok(stat) } else { Err(Errno::STALE.into()) }
            }
        }
    }
}

fn errno(error: &io::Error) -> fuser::Errno {
    let fallback = match error.kind() {
        ErrorKind::ResourceBusy | ErrorKind::WouldBlock => libc::EBUSY,
        _ => libc::EPERM,
    };
    fuser::Errno::from_i32(error.raw_os_error().unwrap_or(fallback))
}

fn file_type(kind: FileType) -> fuser::FileType {
    match kind {
        FileType::Directory => fuser::FileType::Directory,
        FileType::Symlink => fuser::FileType::Symlink,
        _ => fuser::FileType::RegularFile,
    }
}

fn attributes(number: u64, stat: &Stat) -> FileAttr {
    let time = |seconds: i64, nanoseconds: u64| {
        let since = Duration::new(seconds.max(0).unsigned_abs(), nanoseconds as u32 % 1_000_000_000);
        SystemTime::UNIX_EPOCH.checked_add(since).unwrap_or(SystemTime::UNIX_EPOCH)
    };
    let modified = time(stat.st_mtime, stat.st_mtime_nsec);
    FileAttr {
        ino: INodeNo(number),
        size: stat.st_size.unsigned_abs(),
        blocks: stat.st_blocks.unsigned_abs(),
        atime: modified,
        mtime: modified,
        ctime: time(stat.st_ctime, stat.st_ctime_nsec),
        crtime: modified,
        kind: file_type(kind_of(stat)),
        perm: (stat.st_mode & 0o777) as u16,
        nlink: 1,
        // The box has no name for any other owner.
        uid: *OWNER,
        gid: *GROUP,
        rdev: 0,
        blksize: 1 << 17,
        flags: 0,
    }
}

static OWNER: std::sync::LazyLock<u32> = std::sync::LazyLock::new(|| rustix::process::geteuid().as_raw());
static GROUP: std::sync::LazyLock<u32> = std::sync::LazyLock::new(|| rustix::process::getegid().as_raw());

/// With number 0, this tells the kernel that a name is absent, in a way that it can keep.
const ABSENT: FileAttr = FileAttr {
    ino: INodeNo(0),
    size: 0,
    blocks: 0,
    atime: SystemTime::UNIX_EPOCH,
    mtime: SystemTime::UNIX_EPOCH,
    ctime: SystemTime::UNIX_EPOCH,
    crtime: SystemTime::UNIX_EPOCH,
    kind: fuser::FileType::RegularFile,
    perm: 0,
    nlink: 0,
    uid: 0,
    gid: 0,
    rdev: 0,
    blksize: 0,
    flags: 0,
};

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

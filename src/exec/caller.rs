//! The process whose call is being answered: its memory, descriptors and view of paths.

use std::cell::{OnceCell, RefCell, RefMut};
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::net::SendFlags;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags};

use super::installed::Installed;
use super::memory::Memory;
use super::pool::Pool;
use super::state::ExecState;
use crate::fd::{descriptor_path, open_in_root};
use crate::run::Run;
use crate::sys::pidfd;
use crate::sys::seccomp::Notification;
use crate::tier::Tier;

const MAX_LINKS: usize = 8;

pub fn errno_of(error: &std::io::Error) -> Errno {
    Errno::from_io_error(error).unwrap_or(Errno::IO)
}

/// What one thread keeps from call to call.
pub struct ThreadCache {
    memory: RefCell<Memory>,
    installed: RefCell<Installed>,
    /// A process maps its libraries one after another.
    last_process: RefCell<Option<(u32, OwnedFd)>>,
}

impl ThreadCache {
    pub fn new() -> Self {
        Self { memory: Memory::new().into(), installed: RefCell::default(), last_process: None.into() }
    }
}

pub struct Caller<'a> {
    pub pool: &'a Arc<Pool>,
    pub state: &'a ExecState,
    pub run: &'a Run,
    pub call: Notification,
    cache: &'a ThreadCache,
    tier: OnceCell<Result<Tier>>,
    process: OnceCell<Result<u32>>,
}

impl<'a> Caller<'a> {
    pub fn new(pool: &'a Arc<Pool>, cache: &'a ThreadCache, call: Notification) -> Self {
        cache.memory.borrow_mut().turn_to(call.tid);
        Self {
            pool,
            state: &pool.state,
            run: &pool.state.run,
            call,
            cache,
            tier: OnceCell::new(),
            process: OnceCell::new(),
        }
    }

    pub fn tier(&self) -> Result<Tier> {
        let policy = &self.run.policy;
        if !policy.has_harness_tier() && !policy.has_promoted_tier() {
            return Ok(Tier::Tools);
        }
        *self.tier.get_or_init(|| self.run.jail.tier_of(self.call.tid).map_err(|_| Errno::SRCH))
    }

    /// The id of the thread's process, which outlives an exec.
    pub fn process_id(&self) -> Result<u32> {
        *self.process.get_or_init(|| {
            if open_pidfd(self.call.tid).is_ok() {
                return Ok(self.call.tid);
            }
            self.proc_field("status", "Tgid:")?.parse().map_err(|_| Errno::SRCH)
        })
    }

    pub fn proc_path(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.call.tid).into()
    }

    pub fn proc_field(&self, file: &str, key: &str) -> Result<String> {
        let content = std::fs::read(self.proc_path(file)).map_err(|error| errno_of(&error))?;
        let content = String::from_utf8_lossy(&content);
        let value = content.lines().find_map(|line| line.strip_prefix(key));
        value.map(|value| value.trim().to_owned()).ok_or(Errno::IO)
    }

    /// Whether all that was read so far came from the caller, and not from a heir to its id.
    pub fn confirm(&self) -> Result<()> {
        if self.pool.listener.is_waiting(&self.call) { Ok(()) } else { Err(Errno::SRCH) }
    }

    pub fn memory(&self) -> RefMut<'_, Memory> {
        self.cache.memory.borrow_mut()
    }

    pub fn installed(&self) -> RefMut<'_, Installed> {
        self.cache.installed.borrow_mut()
    }

    pub fn descriptor(&self, number: RawFd) -> Result<OwnedFd> {
        self.with_pidfd(|pidfd| rustix::process::pidfd_getfd(pidfd, number, PidfdGetfdFlags::empty()))
    }

    /// Every exec waits for this. Its pidfd also serves the mappings that follow, and costs less than /proc.
    pub fn parent(&self) -> Option<u32> {
        let ask = |pidfd: &OwnedFd| pidfd::parent(pidfd.as_fd()).map_err(|error| errno_of(&error));
        self.with_pidfd(ask).ok().or_else(|| {
            // The id, the name, the state, the parent.
            let mut start = [0; 128];
            let length = File::open(self.proc_path("stat")).ok()?.read(&mut start).ok()?;
            let after_name = &start[memchr::memrchr(b')', &start[..length])?..length];
            str::from_utf8(after_name).ok()?.split(' ').nth(2)?.parse().ok()
        })
    }

    fn with_pidfd<T>(&self, call: impl Fn(&OwnedFd) -> Result<T>) -> Result<T> {
        let last = &mut *self.cache.last_process.borrow_mut();
        // It fails once that process is gone, so it can't stand for a heir to its id.
        if let Some(Ok(result)) =
            last.as_ref().filter(|(id, _)| *id == self.call.tid).map(|(_, pidfd)| call(pidfd))
        {
            return Ok(result);
        }
        match open_pidfd(self.call.tid) {
            Ok(pidfd) => call(&last.insert((self.call.tid, pidfd)).1),
            Err(_) => call(&open_pidfd(self.process_id()?)?),
        }
    }

    pub fn directory(&self) -> Result<PathBuf> {
        self.proc_path("cwd").read_link().map_err(|error| errno_of(&error))
    }

    /// Opens, as `O_PATH`, what a path means to the caller among the mounts of `view`.
    pub fn open(&self, view: Tier, directory: RawFd, path: &Path, flags: libc::c_int) -> Result<OwnedFd> {
        let mut path = match directory {
            _ if path.as_os_str().is_empty() && flags & libc::AT_EMPTY_PATH != 0 => {
                return self.descriptor(directory);
            }
            _ if path.as_os_str().is_empty() => return Err(Errno::NOENT),
            _ if path.is_absolute() => path.to_owned(),
            libc::AT_FDCWD => self.directory()?.join(path),
            _ => path_of(self.descriptor(directory)?)?.join(path),
        };
        let root = self.run.jail.root(view);
        if flags & libc::AT_SYMLINK_NOFOLLOW != 0 {
            return open_in_root(root, &path, OFlags::PATH | OFlags::NOFOLLOW);
        }
        for _ in 0..MAX_LINKS {
            match self.through_proc(&path)? {
                Some(Target::File(file)) => return Ok(file),
                Some(Target::Path(rest)) => path = rest,
                None => {}
            }
            let errno = match open_in_root(root, &path, OFlags::PATH) {
                Err(errno @ (Errno::NOENT | Errno::LOOP)) => errno,
                result => return result,
            };
            // It may be a link into /proc, which only the caller's own id can resolve.
            let link = open_in_root(root, &path, OFlags::PATH | OFlags::NOFOLLOW).map_err(|_| errno)?;
            let content = rustix::fs::readlinkat(link, "", Vec::new()).map_err(|_| errno)?;
            path.set_file_name(OsString::from_vec(content.into_bytes()));
        }
        Err(Errno::LOOP)
    }

    /// Resolves the links of /proc that lead to the caller's own files, and any process's program.
    fn through_proc(&self, path: &Path) -> Result<Option<Target>> {
        let follow = |link: PathBuf| rustix::fs::open(link, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
        let own = [("/proc/self", ""), ("/proc/thread-self", ""), ("/dev/fd", "fd")];
        let Some(rest) =
            own.iter().find_map(|(from, to)| Some(Path::new(to).join(path.strip_prefix(from).ok()?)))
        else {
            let is_program =
                path.starts_with("/proc") && path.ends_with("exe") && path.components().count() == 4;
            let link = || {
                descriptor_path(self.run.jail.root(Tier::Tools)).join(path.strip_prefix("/").unwrap_or(path))
            };
            return is_program.then(|| follow(link()).map(Target::File)).transpose();
        };
        let mut parts = rest.components();
        let base = match parts.next().and_then(|part| part.as_os_str().to_str()) {
            Some("exe") => follow(self.proc_path("exe"))?,
            Some("cwd") => return Ok(Some(Target::Path(self.directory()?.join(parts)))),
            Some("root") => return Ok(Some(Target::Path(Path::new("/").join(parts)))),
            Some("fd") => {
                let number = parts.next().and_then(|part| part.as_os_str().to_str()?.parse().ok());
                self.descriptor(number.ok_or(Errno::NOENT)?).map_err(|_| Errno::NOENT)?
            }
            _ => return Ok(None),
        };
        Ok(Some(match parts.as_path().as_os_str().is_empty() {
            true => Target::File(base),
            false => Target::Path(path_of(base)?.join(parts)),
        }))
    }

    /// Writes one line to the caller's stderr, if that takes no waiting.
    pub fn tell(&self, message: &str) {
        let line = format!("agentbox: {message}\n");
        let write = || -> Result<usize> {
            let stderr = self.descriptor(libc::STDERR_FILENO)?;
            self.confirm()?;
            let is_writable = rustix::fs::fcntl_getfl(&stderr)?.intersects(OFlags::WRONLY | OFlags::RDWR);
            match FileType::from_raw_mode(rustix::fs::fstat(&stderr)?.st_mode) {
                FileType::Socket => {
                    rustix::net::send(&stderr, line.as_bytes(), SendFlags::DONTWAIT | SendFlags::NOSIGNAL)
                }
                // A file of /proc may act on who writes it.
                FileType::RegularFile
                    if rustix::fs::fstatfs(&stderr)?.f_type != rustix::fs::PROC_SUPER_MAGIC =>
                {
                    rustix::io::write(&stderr, line.as_bytes())
                }
                kind if is_writable && (kind.is_fifo() || is_pseudo_terminal(&stderr)) => {
                    // A description of our own, since the caller decides whether its one blocks.
                    let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
                    let own = rustix::fs::open(descriptor_path(&stderr), flags, Mode::empty());
                    rustix::io::write(own.unwrap_or(stderr), line.as_bytes())
                }
                _ => Ok(0),
            }
        };
        self.pool.expect_to_block();
        let _ = write();
    }
}

enum Target {
    File(OwnedFd),
    Path(PathBuf),
}

/// Opened again by us, /dev/tty would be the user's own terminal.
fn is_pseudo_terminal(fd: impl AsFd) -> bool {
    const SLAVE_MAJOR: u32 = 136;
    rustix::fs::fstat(fd).is_ok_and(|stat| rustix::fs::major(stat.st_rdev) == SLAVE_MAJOR)
}

/// Fails for a thread that doesn't lead its process.
fn open_pidfd(pid: u32) -> Result<OwnedFd> {
    rustix::process::pidfd_open(Pid::from_raw(pid.cast_signed()).ok_or(Errno::SRCH)?, PidfdFlags::empty())
}

/// A descriptor's path among the box's mounts.
pub fn path_of(fd: impl AsFd) -> Result<PathBuf> {
    descriptor_path(fd).read_link().map_err(|error| errno_of(&error))
}

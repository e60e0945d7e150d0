//! Installing a seccomp filter, and answering its notifications.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

use rustix::io::Errno;

use super::{check, new_descriptor};

fn set_filter(program: &[libc::sock_filter], flags: libc::c_ulong) -> io::Result<libc::c_long> {
    let len = u16::try_from(program.len()).map_err(io::Error::other)?;
    let program = libc::sock_fprog { len, filter: program.as_ptr().cast_mut() };
    // SAFETY: `program` points at `len` live instructions, which the kernel copies and doesn't change.
    check(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) })
}

pub fn install(program: &[libc::sock_filter]) -> io::Result<()> {
    set_filter(program, 0).map(drop)
}

/// Fails with EBUSY where this process tree has a listener already.
pub fn install_with_listener(program: &[libc::sock_filter]) -> io::Result<OwnedFd> {
    // Once we have received a call, only a fatal signal may interrupt it.
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    // Before that, a signal restarts the call where it would give EINTR. Kernels before 7.4 refuse this.
    const RESTART_BEFORE_RECV: libc::c_ulong = 1 << 6;
    let listener = set_filter(program, flags | RESTART_BEFORE_RECV).or_else(|error| match error.kind() {
        io::ErrorKind::InvalidInput => set_filter(program, flags),
        _ => Err(error),
    })?;
    // SAFETY: with NEW_LISTENER the call returns a new descriptor.
    unsafe { new_descriptor(listener) }
}

/// A system call that waits for an answer.
#[derive(Debug, Clone, Copy)]
pub struct Notification {
    id: u64,
    /// The calling thread, as the host numbers it.
    pub tid: u32,
    pub number: libc::c_long,
    pub args: [u64; 6],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reply {
    /// Let the kernel decide.
    Continue,
    Succeed,
    Fail(Errno),
}

pub struct Listener(OwnedFd);

impl Listener {
    pub fn new(fd: OwnedFd) -> Self {
        const SYNC_WAKE_UP: u64 = 1;
        // Hands the CPU straight between caller and listener. Kernels before 6.6 refuse, and are
        // only slower.
        // SAFETY: this request takes its flags by value.
        unsafe { libc::ioctl(fd.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
        Self(fd)
    }

    /// # Safety
    /// `T` must be the type that `request` reads or writes.
    unsafe fn request<T>(&self, request: libc::Ioctl, argument: &mut T) -> io::Result<libc::c_long> {
        // SAFETY: `argument` is live and exclusive, and of the right type by the caller's word.
        check(unsafe { libc::ioctl(self.0.as_raw_fd(), request, std::ptr::from_mut(argument)) }.into())
    }

    pub fn receive(&self) -> io::Result<Notification> {
        let data = libc::seccomp_data { nr: 0, arch: 0, instruction_pointer: 0, args: [0; 6] };
        let mut call = libc::seccomp_notif { id: 0, pid: 0, flags: 0, data };
        // SAFETY: RECV fills in a `seccomp_notif`.
        unsafe { self.request(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) }?;
        Ok(Notification { id: call.id, tid: call.pid, number: call.data.nr.into(), args: call.data.args })
    }

    /// Whether the caller still waits, so that its thread id has meant it all along.
    pub fn is_waiting(&self, call: &Notification) -> bool {
        // SAFETY: ID_VALID reads a `u64`.
        unsafe { self.request(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut { call.id }) }.is_ok()
    }

    pub fn reply(&self, call: &Notification, reply: Reply) -> io::Result<()> {
        let (error, flags) = match reply {
            Reply::Continue => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Reply::Succeed => (0, 0),
            Reply::Fail(errno) => (-errno.raw_os_error(), 0),
        };
        let mut response = libc::seccomp_notif_resp { id: call.id, val: 0, error, flags };
        // SAFETY: SEND reads a `seccomp_notif_resp`.
        unsafe { self.request(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response) }.map(drop)
    }

    /// Gives the caller a copy of `fd`, and returns its number there.
    pub fn give(&self, call: &Notification, fd: impl AsFd, place: Place, cloexec: bool) -> io::Result<u64> {
        let (flags, newfd) = match place {
            Place::Anywhere => (0, 0),
            Place::Over(number) => (libc::SECCOMP_ADDFD_FLAG_SETFD, number.unsigned_abs()),
            Place::AsResult => (libc::SECCOMP_ADDFD_FLAG_SEND, 0),
        };
        let mut add = libc::seccomp_notif_addfd {
            id: call.id,
            flags: flags as u32,
            srcfd: fd.as_fd().as_raw_fd().unsigned_abs(),
            newfd,
            newfd_flags: if cloexec { libc::O_CLOEXEC.unsigned_abs() } else { 0 },
        };
        // SAFETY: ADDFD reads a `seccomp_notif_addfd`.
        unsafe { self.request(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut add) }.map(libc::c_long::unsigned_abs)
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Which number a given descriptor gets.
#[derive(Debug, Clone, Copy)]
pub enum Place {
    Anywhere,
    Over(RawFd),
    /// Anywhere, and the call returns it.
    AsResult,
}

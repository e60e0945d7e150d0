//! Starts this program afresh in new namespaces.
//!
//! A fork would copy our page tables only for the exec to drop them, and a vfork would stop us until
//! then. So the child runs beside us in our memory, where it reads only its own [`Start`].

use std::ffi::{CStr, c_int, c_void};
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicI32, Ordering};

use nix::sched::CloneFlags;
use rustix::io::{Errno, FdFlags};
use rustix::process::Pid;
use rustix::thread::{CapabilitySet, CapabilitySets, CpuSet};

use super::check;
use crate::status::OWN_FAILURE;

/// Where the new program finds its channel.
const CHANNEL: RawFd = 3;
const STACK: usize = 64 << 10;

struct Start {
    title: &'static CStr,
    channel: RawFd,
    processors: Option<CpuSet>,
    errno: AtomicI32,
}

pub struct Spawned {
    pub pid: Pid,
    start: &'static Start,
}

impl Spawned {
    /// Why the program never began, once its channel has closed.
    pub fn failure(&self) -> Option<io::Error> {
        Some(self.start.errno.load(Ordering::SeqCst))
            .filter(|errno| *errno != 0)
            .map(io::Error::from_raw_os_error)
    }
}

/// The program gets `title` as its whole command line, no environment, and the capabilities that the
/// namespaces give. It must call [`take_channel`].
pub fn this_program(
    namespaces: CloneFlags,
    title: &'static CStr,
    channel: BorrowedFd<'_>,
    processors: Option<CpuSet>,
) -> io::Result<Spawned> {
    let start = Start { title, channel: channel.as_raw_fd(), processors, errno: AtomicI32::new(0) };
    // Nothing tells us when the child is done with these, so they are never freed.
    let start: &'static Start = Box::leak(Box::new(start));
    let stack = Box::leak(Box::<[u128]>::new_uninit_slice(STACK / size_of::<u128>())).as_mut_ptr_range().end;
    let sharing = CloneFlags::CLONE_FILES | CloneFlags::CLONE_THREAD;
    let flags = namespaces.difference(sharing).bits() | libc::CLONE_VM | libc::SIGCHLD;
    let argument = std::ptr::from_ref(start).cast_mut().cast();
    // SAFETY: the aligned stack is the child's alone, and `start` outlives it. `child` is fit to share our memory.
    let pid = check(unsafe { libc::clone(child, stack.cast(), flags, argument) }.into())?;
    let pid = i32::try_from(pid).ok().and_then(Pid::from_raw).ok_or(Errno::SRCH)?;
    Ok(Spawned { pid, start })
}

/// It has our thread's locals too, so it may not allocate, lock or panic. rustix calls the kernel
/// directly, and the one call of libc sets `errno` only if it fails, which ends the run.
extern "C" fn child(start: *mut c_void) -> c_int {
    // SAFETY: `this_program` passed a `Start` that is never freed.
    let start = unsafe { &*start.cast::<Start>() };
    let error = prepare(start).map_or_else(io::Error::from, |()| {
        let (arguments, environment) = ([start.title.as_ptr(), std::ptr::null()], [std::ptr::null()]);
        // SAFETY: both lists end in a null pointer, and the rest are strings.
        unsafe { libc::execve(c"/proc/self/exe".as_ptr(), arguments.as_ptr(), environment.as_ptr()) };
        io::Error::last_os_error()
    });
    start.errno.store(error.raw_os_error().unwrap_or(libc::EIO), Ordering::SeqCst);
    OWN_FAILURE.into()
}

fn prepare(start: &Start) -> Result<(), Errno> {
    if let Some(processors) = &start.processors {
        let _ = rustix::thread::sched_setaffinity(None, processors);
    }
    // An exec leaves a user other than root only the ambient set.
    let sets = rustix::thread::capabilities(None)?;
    rustix::thread::set_capabilities(None, CapabilitySets { inheritable: sets.permitted, ..sets })?;
    let every = (0..u64::BITS).map(|number| CapabilitySet::from_bits_retain(1 << number));
    for capability in every.filter(|capability| sets.permitted.contains(*capability)) {
        rustix::thread::configure_capability_in_ambient_set(capability, true)?;
    }
    // SAFETY: this process has its own copy of the table, in which nothing else uses either number.
    let (channel, mut place) =
        unsafe { (BorrowedFd::borrow_raw(start.channel), ManuallyDrop::new(OwnedFd::from_raw_fd(CHANNEL))) };
    if start.channel != CHANNEL {
        rustix::io::dup2(channel, &mut place)?;
    }
    rustix::io::fcntl_setfd(&*place, FdFlags::empty())
}

/// Also closes whatever the first program inherited. Call it once, before anything is opened.
pub fn take_channel() -> io::Result<OwnedFd> {
    // SAFETY: this program has opened nothing yet, so nothing in it owns these.
    check(unsafe { libc::syscall(libc::SYS_close_range, CHANNEL + 1, u32::MAX, 0) })?;
    // SAFETY: changes one flag, and fails if the descriptor isn't open.
    check(unsafe { libc::fcntl(CHANNEL, libc::F_SETFD, libc::FD_CLOEXEC) }.into())?;
    // SAFETY: it is open, and was inherited, so nothing else in this program owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(CHANNEL) })
}

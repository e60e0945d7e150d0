//! Where a new thread runs.

use std::io;
use std::os::unix::thread::JoinHandleExt;
use std::thread::JoinHandle;

/// Starts a short-lived thread, off this one's processor if it may use another. The scheduler often
/// queues a new thread behind the one that made it.
pub fn spawn_elsewhere<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    // Once the thread has ended, glibc would apply the affinity to the caller.
    let (_placing, placed) = std::sync::mpsc::sync_channel::<()>(0);
    let thread = std::thread::Builder::new().spawn(move || (work(), placed.recv()).0)?;
    if let Ok(mut others) = nix::sched::sched_getaffinity(nix::unistd::Pid::from_raw(0))
        && nix::sched::sched_getcpu().and_then(|here| others.unset(here)).is_ok()
    {
        let set = std::ptr::from_ref(&others).cast::<libc::cpu_set_t>();
        // SAFETY: the thread lives until `_placing` is dropped, and `CpuSet` is a transparent wrapper
        // of `cpu_set_t`. An empty set is refused, which leaves the thread where it is.
        unsafe { libc::pthread_setaffinity_np(thread.as_pthread_t(), size_of_val(&others), set) };
    }
    Ok(thread)
}

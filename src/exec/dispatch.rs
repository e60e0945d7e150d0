//! Receives the listener's calls, and passes each to what answers it.

use std::io;
use std::sync::Arc;

use rustix::io::Errno;

use super::call::Call;
use super::caller::{Caller, ThreadCache};
use super::pool::{self, Pool};
use super::{execve, files, launch, nesting};
use crate::sys::arch;
use crate::sys::seccomp::{Notification, Reply};

/// Answers the listener that it is sent.
pub fn serve() -> io::Result<pool::Server> {
    pool::start(work)
}

fn work(pool: &Arc<Pool>) -> io::Result<()> {
    let cache = ThreadCache::new();
    loop {
        let call = match pool.listener.receive() {
            Ok(call) => call,
            Err(error) if !matches!(error.raw_os_error(), Some(libc::ENOENT | libc::EINTR)) => {
                return Err(error);
            }
            Err(_) if pool.has_no_processes() => return Ok(()),
            // The caller was interrupted or killed first.
            Err(_) => continue,
        };
        pool.leave_idle();
        if let Some(reply) = answer(pool, &cache, call) {
            let _ = pool.listener.reply(&call, reply);
        }
        if !pool.rejoin_idle() {
            return Ok(());
        }
    }
}

/// `None` if the call has had its reply.
fn answer(pool: &Arc<Pool>, cache: &ThreadCache, call: Notification) -> Option<Reply> {
    // A parent that shares patched memory must have it back before its child has loaded, or it starts another.
    drop(pool.state.patched_memory.read());
    let caller = Caller::new(pool, cache, call);
    let [a, b, c, d, e, _] = call.args;
    let here = libc::AT_FDCWD as u64;
    let answer = match call.number {
        libc::SYS_execve => execve::answer(&caller, Call::new(0, [here, a, b, c, 0])),
        libc::SYS_execveat => execve::answer(&caller, Call::new(1, [a, b, c, d, e])),
        libc::SYS_mmap => Ok(Some(files::map(&caller, c, d, e))),
        libc::SYS_faccessat => Ok(Some(files::access(&caller, a, b, c, 0))),
        libc::SYS_faccessat2 => Ok(Some(files::access(&caller, a, b, c, d))),
        number if Some(number) == arch::SYS_ACCESS => Ok(Some(files::access(&caller, here, a, b, 0))),
        libc::SYS_memfd_create => files::memfd(&caller, b).map(|()| None),
        libc::SYS_clone | libc::SYS_unshare => Err(nesting::refuse(&caller)),
        libc::SYS_setns => launch::allow_setns(&caller).map(Some),
        arch::ASK => launch::instruct(&caller, a, b).map(Some),
        _ => Err(Errno::NOSYS),
    };
    answer.unwrap_or_else(|errno| Some(Reply::Fail(errno)))
}

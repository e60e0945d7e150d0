//! Explains why a program's own sandbox doesn't start in a box.

use rustix::io::Errno;

use super::caller::Caller;
use crate::lock;
use crate::tier::Tier;

const MAX_TOLD: usize = 64;

/// Answers a `clone` or `unshare` that asks for a namespace. It is never allowed.
pub fn refuse(caller: &Caller<'_>) -> Errno {
    let is_first_attempt = || {
        let (program, mut told) = (caller.proc_path("exe").read_link(), lock(&caller.state.told_of_nesting));
        told.len() < MAX_TOLD && program.is_ok_and(|program| told.insert(program))
    };
    // A harness only probes, and its stderr is the user's screen.
    if caller.tier() != Ok(Tier::Harness) && is_first_attempt() {
        caller.tell(
            "cannot create a namespace: a box holds no other sandbox or container. \
             Turn this program's own sandbox off, as --no-sandbox does for Chromium and Electron",
        );
    }
    Errno::PERM
}

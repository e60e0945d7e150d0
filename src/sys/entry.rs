//! The program's entry on glibc, in place of the standard library's. That one reads `/proc/self/maps`
//! to prepare a message for stack overflows, and a run starts this program twice.

use std::ffi::c_int;

/// What a panic in an ordinary `main` gives.
const PANICKED: u8 = 101;

// SAFETY: with `no_main`, nothing else defines this symbol.
#[unsafe(no_mangle)]
extern "C" fn main() -> c_int {
    // Or the first files that we open would take the place of the closed streams.
    for stream in 0..3 {
        // SAFETY: both take a number or a string, and the new descriptor is the lowest that is free.
        if unsafe {
            libc::fcntl(stream, libc::F_GETFD) < 0 && libc::open(c"/dev/null".as_ptr(), libc::O_RDWR) < 0
        } {
            std::process::abort();
        }
    }
    // SAFETY: installs no handler. A write to a closed pipe is then an error like any other.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
    // Unlike a return, this flushes standard output.
    std::process::exit(std::panic::catch_unwind(agentbox::cli::main).unwrap_or(PANICKED).into())
}

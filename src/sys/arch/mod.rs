//! Everything that differs between processors: system call numbers, registers, and the
//! trampoline's instructions.
//!
//! The trampoline is a loop that makes the system calls which the supervisor lists for it:
//!
//! 1. It calls [`ASK`] with its initial stack pointer and 0, and the supervisor fills [`SCRIPT`].
//! 2. It makes the call of each [`STEP_SIZE`] record there: a number and five arguments.
//! 3. When one fails it calls [`ASK`] with the stack pointer and the result, and exits with 126.

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod native;

pub use native::*;

/// A system call number that no kernel has, so that only the listener answers it.
pub const ASK: libc::c_long = 0x6162;
/// The address of the trampoline's writable memory.
pub const SCRIPT: u64 = 0x1000_0000;
pub const STEP_SIZE: usize = 48;
const TRAMPOLINE_SIZE: usize = 128;

/// Calls added since Linux 5.1 have one number on every processor.
pub const SYS_OPEN_TREE_ATTR: libc::c_long = 467;
/// The newest call that the filter was written for: `file_setattr`.
pub const SYS_NEWEST: libc::c_long = 469;

unsafe extern "C" {
    // SAFETY: `native` defines this symbol as exactly this many bytes of read-only data.
    #[link_name = "agentbox_trampoline"]
    pub safe static TRAMPOLINE: [u8; TRAMPOLINE_SIZE];
}

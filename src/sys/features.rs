//! Asks the kernel what it offers.

use rustix::io::Errno;

/// The kernel's own number, which may be newer than any that we know.
pub fn landlock_abi() -> Result<i64, Errno> {
    const LANDLOCK_CREATE_RULESET_VERSION: libc::c_uint = 1;
    let no_ruleset = std::ptr::null::<u8>();
    // SAFETY: with this flag the kernel reads no memory and creates nothing.
    super::check(unsafe {
        libc::syscall(libc::SYS_landlock_create_ruleset, no_ruleset, 0usize, LANDLOCK_CREATE_RULESET_VERSION)
    })
    .map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::NOSYS))
}

//! Asks the kernel what it offers.

use std::io;

use nix::errno::Errno;

/// The kernel's own number, which may be newer than any that we know.
pub fn landlock_abi() -> Result<i64, Errno> {
    const LANDLOCK_CREATE_RULESET_VERSION: libc::c_uint = 1;
    let no_ruleset = std::ptr::null::<u8>();
    // SAFETY: with this flag the kernel reads no memory and creates nothing.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_landlock_create_ruleset, no_ruleset, 0usize, LANDLOCK_CREATE_RULESET_VERSION)
    })
}

/// Installs a filter that allows everything and has a listener, for the rest of this process's life.
pub fn take_listener() -> io::Result<()> {
    nix::sys::prctl::set_no_new_privs()?;
    let code = (libc::BPF_RET | libc::BPF_K) as u16;
    let mut allow = libc::sock_filter { code, jt: 0, jf: 0, k: libc::SECCOMP_RET_ALLOW };
    let program = libc::sock_fprog { len: 1, filter: &raw mut allow };
    let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
    // SAFETY: `program` points at the one instruction that it counts, and the kernel copies both
    // before the call returns.
    Errno::result(unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program) })?;
    Ok(())
}

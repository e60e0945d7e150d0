use std::io;
use std::os::fd::{AsFd, AsRawFd};

use rustix::mount::{MountAttrFlags, MountPropagationFlags};

/// Changes the flags and, unless `propagation` is empty, the propagation of a mount.
pub fn set_attributes(
    mount: impl AsFd,
    set: MountAttrFlags,
    clear: MountAttrFlags,
    propagation: MountPropagationFlags,
    recursive: bool,
) -> io::Result<()> {
    let attributes: [u64; 4] = [set.bits().into(), clear.bits().into(), propagation.bits().into(), 0];
    let flags = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
    let fd = mount.as_fd().as_raw_fd();
    // SAFETY: `attributes` has the layout and size of `struct mount_attr`, the path is a C string,
    // and the kernel only reads them during the call.
    let result = unsafe {
        libc::syscall(libc::SYS_mount_setattr, fd, c"".as_ptr(), flags, &attributes, size_of_val(&attributes))
    };
    super::check(result).map(drop)
}

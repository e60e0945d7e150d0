//! The mounts that stand in for a git directory.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;

use super::mounts::{self, flags_for};
use super::protocol::Handle;
use super::tiers::send_ready;
use crate::policy::plan::Access;

/// A detached FUSE mount, whose device goes to the supervisor at once: every look into it needs an answer.
///
/// The device must be opened in the user namespace that mounts it.
pub fn mount_live(supervisor: &UnixStream) -> io::Result<OwnedFd> {
    let mount = || {
        let device = OwnedFd::from(File::options().read(true).write(true).open(crate::fuse::DEVICE)?);
        let numbers = [
            device.as_raw_fd().to_string(),
            rustix::process::geteuid().as_raw().to_string(),
            rustix::process::getegid().as_raw().to_string(),
        ];
        let [fd, user, group] = numbers.each_ref().map(String::as_str);
        let options = [("fd", fd), ("rootmode", "40000"), ("user_id", user), ("group_id", group)];
        io::Result::Ok((mounts::new("fuse", &options, flags_for(Access::Write))?, device))
    };
    let explain = |error| io::Error::other(format!("FUSE is refused here ({error}): set git.live = false"));
    let (mount, device) = mount().map_err(explain)?;
    send_ready(supervisor, Ok(&vec![(Handle::FileServer, device)]))?;
    Ok(mount)
}

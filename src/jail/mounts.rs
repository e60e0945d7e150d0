//! Making and attaching mounts, by descriptor.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags as Flags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags,
};

use crate::fd::descriptor_path;
use crate::policy::plan::Access;
use crate::sys::mount::set_attributes;

pub const READ_ONLY: Flags = Flags::MOUNT_ATTR_RDONLY;

/// The one place where access becomes mount flags: what is writable is `noexec`.
pub fn flags_for(access: Access) -> Flags {
    let restriction = match access {
        Access::Read => READ_ONLY | Flags::MOUNT_ATTR_NOEXEC,
        Access::Write => Flags::MOUNT_ATTR_NOEXEC,
        Access::Execute => READ_ONLY,
    };
    restriction | Flags::MOUNT_ATTR_NOSUID | Flags::MOUNT_ATTR_NODEV
}

/// A new, detached file system. An option with an empty value is a flag.
pub fn new(kind: &str, options: &[(&str, &str)], flags: Flags) -> io::Result<OwnedFd> {
    let context = rustix::mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    rustix::mount::fsconfig_set_string(&context, "source", kind)?;
    for &(key, value) in options {
        match value {
            "" => rustix::mount::fsconfig_set_flag(&context, key)?,
            _ => rustix::mount::fsconfig_set_string(&context, key, value)?,
        }
    }
    rustix::mount::fsconfig_create(&context)?;
    Ok(rustix::mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, flags)?)
}

pub fn tmpfs(mode: &str) -> io::Result<OwnedFd> {
    new("tmpfs", &[("mode", mode)], flags_for(Access::Write))
}

/// A writable overlay that keeps all changes in `upper`.
pub fn overlay(lower: &OwnedFd, upper: &OwnedFd, work: &OwnedFd) -> io::Result<OwnedFd> {
    // By descriptor, since the option parser gives meaning to commas and colons in a path.
    let [lower, upper, work] = [lower, upper, work].map(|layer| descriptor_path(layer).display().to_string());
    let layers = [("lowerdir", &*lower), ("upperdir", &upper), ("workdir", &work)];
    // Without `volatile`, unmounting would sync the whole disk.
    let options = [layers, [("userxattr", ""), ("volatile", ""), ("index", "off")]].concat();
    new("overlay", &options, flags_for(Access::Write))
}

/// A detached copy of `name` in `directory` (or of the descriptor itself, if `name` is empty) and
/// of the mounts below it, with more flags.
pub fn copy(directory: impl AsFd, name: &str, flags: Flags) -> io::Result<OwnedFd> {
    copy_with(directory, name, flags, Flags::empty(), true)
}

pub fn copy_with(
    directory: impl AsFd,
    name: &str,
    set: Flags,
    clear: Flags,
    recursive: bool,
) -> io::Result<OwnedFd> {
    let tree = linked_copy(directory, name, recursive)?;
    // Private, so that nothing mounted on the original later turns up here without these flags.
    set_attributes(&tree, set, clear, MountPropagationFlags::PRIVATE, recursive)?;
    Ok(tree)
}

/// A copy that goes on receiving what is mounted where the original does.
pub fn linked_copy(directory: impl AsFd, name: &str, recursive: bool) -> io::Result<OwnedFd> {
    let mut how = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH
        | OpenTreeFlags::AT_SYMLINK_NOFOLLOW;
    how.set(OpenTreeFlags::AT_RECURSIVE, recursive);
    Ok(rustix::mount::open_tree(directory, name, how)?)
}

/// Mounts on `name` in `directory`, or on the descriptor itself if `name` is empty. A link is
/// covered, not followed.
pub fn attach(mount: impl AsFd, directory: impl AsFd, name: impl rustix::path::Arg) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(rustix::mount::move_mount(mount, "", directory, name, flags)?)
}

/// Changes one mount, and none below it.
pub fn change(mount: impl AsFd, set: Flags, clear: Flags) -> io::Result<()> {
    set_attributes(mount, set, clear, MountPropagationFlags::empty(), false)
}

pub fn make_read_only(mount: impl AsFd) -> io::Result<()> {
    change(mount, READ_ONLY, Flags::empty())
}

pub fn is_read_only(fd: impl AsFd) -> io::Result<bool> {
    Ok(rustix::fs::fstatvfs(fd)?.f_flag.contains(rustix::fs::StatVfsMountFlags::RDONLY))
}

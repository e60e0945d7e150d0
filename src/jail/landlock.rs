//! The Landlock half of W^X, and the narrower layer for promoted code.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use anyhow::{Context, Result, bail};
use landlock::{
    ABI, Access as _, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, make_bitflags,
};
use rustix::fs::{FileType, OFlags};

use super::root::Root;
use super::spec::BoxSpec;
use crate::box_paths::SOCKET_DIR;
use crate::fd::open_exact;
use crate::policy::plan::{Access, MountKind};

type Rights = BitFlags<AccessFs>;

const READ: Rights = make_bitflags!(AccessFs::{ReadFile | ReadDir});
const EXECUTE: Rights = make_bitflags!(AccessFs::{ReadFile | ReadDir | Execute});
const WRITE_FILE: Rights = make_bitflags!(AccessFs::{WriteFile | Truncate});
const DEVICE: Rights = make_bitflags!(AccessFs::{ReadFile | WriteFile | Truncate | IoctlDev});
const WRITE: Rights = make_bitflags!(AccessFs::{
    WriteFile | Truncate | RemoveDir | RemoveFile | MakeDir | MakeReg | MakeSock | MakeFifo | MakeSym | Refer
});
/// Connecting to a socket that was bound outside the caller's Landlock domain.
const FOREIGN_SOCKETS: Rights = make_bitflags!(AccessFs::{ResolveUnix});

/// The newest ABI that both we and the kernel know, if it is new enough.
pub fn required_abi() -> Result<ABI> {
    match crate::sys::features::landlock_abi().context("cannot use Landlock")? {
        0 | 1 => bail!("this kernel's Landlock is too old: agentbox needs ABI 2 (Linux 5.19)"),
        version => Ok(ABI::from(version.min(9) as i32)),
    }
}

pub struct Rules {
    ruleset: RulesetCreated,
    handled: Rights,
    abi: ABI,
}

impl Rules {
    fn new(abi: ABI, handled: Rights) -> Result<Self> {
        let handled = handled & AccessFs::from_all(abi);
        let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        Ok(Self { ruleset: ruleset.handle_access(handled)?.create()?, handled, abi })
    }

    fn allow(&mut self, fd: impl AsFd, mut rights: Rights) -> Result<()> {
        if !file_type(&fd)?.is_dir() {
            rights &= AccessFs::from_file(self.abi);
        }
        if rights.intersects(self.handled) {
            (&mut self.ruleset).add_rule(PathBeneath::new(fd, rights & self.handled))?;
        }
        Ok(())
    }

    /// Rights pass down a tree, so one that holds a writable mount is granted around it.
    fn allow_execute(&mut self, directory: BorrowedFd<'_>, path: &Path, writable: &[&Path]) -> Result<()> {
        if !writable.iter().any(|inner| inner.starts_with(path)) {
            return self.allow(directory, EXECUTE);
        }
        for entry in path.read_dir()? {
            let entry = entry?;
            if !writable.contains(&entry.path().as_path()) && !entry.file_type()?.is_symlink() {
                let child = open_exact(directory, Path::new(&entry.file_name()), OFlags::PATH)?;
                self.allow_execute(child.as_fd(), &entry.path(), writable)?;
            }
        }
        Ok(())
    }

    /// Lets /dev/stdout and its like be opened again, for no more than they are open for.
    fn allow_stream(&mut self, stream: BorrowedFd<'_>) -> Result<()> {
        let is_read_only = rustix::fs::fcntl_getfl(stream)? & OFlags::RWMODE == OFlags::RDONLY;
        let rights = if is_read_only { AccessFs::ReadFile.into() } else { WRITE_FILE };
        // Landlock takes no rule for a pipe or socket, and doesn't restrict them either.
        let _ = self.allow(stream, rights);
        Ok(())
    }
}

fn file_type(fd: impl AsFd) -> io::Result<FileType> {
    Ok(FileType::from_raw_mode(rustix::fs::fstat(fd)?.st_mode))
}

impl Rules {
    pub fn of_plan(abi: ABI, spec: &BoxSpec, root: &Root) -> Result<Self> {
        let mut rules = Self::new(abi, AccessFs::from_all(abi))?;
        // The mounts decide what can be read. This rule leaves out all that lies outside them.
        rules.allow(&root.fd, READ)?;
        rules.allow(&root.mirror, EXECUTE)?;
        rules.allow(open_exact(&root.fd, Path::new(SOCKET_DIR), OFlags::PATH)?, FOREIGN_SOCKETS)?;

        let writable = spec.mounts.iter().filter(|mount| mount.kind.access() == Access::Write);
        let writable: Vec<&Path> = writable.map(|mount| mount.target.as_path()).collect();
        for (mount, fd) in spec.mounts.iter().zip(&root.mounted) {
            let Some(fd) = fd else { continue };
            match (&mount.kind, mount.kind.access()) {
                (MountKind::Device | MountKind::Terminals, _) => rules.allow(fd, DEVICE)?,
                (MountKind::Proc, _) => rules.allow(fd, READ | WRITE_FILE)?,
                (_, Access::Write) if file_type(fd)?.is_socket() => rules.allow(fd, FOREIGN_SOCKETS)?,
                (_, Access::Write) => rules.allow(fd, READ | WRITE)?,
                (_, Access::Execute) => rules.allow_execute(fd.as_fd(), &mount.target, &writable)?,
                (_, Access::Read) => rules.allow(fd, READ)?,
            }
        }
        Ok(rules)
    }

    /// Restricts this process. Its standard streams must be in place, and join the rules for good.
    pub fn restrict(mut self) -> Result<()> {
        for stream in [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()] {
            self.allow_stream(stream)?;
        }
        self.ruleset.restrict_self()?;
        Ok(())
    }
}

/// A layer that leaves only these files and directories writable, beside terminals and `streams`.
pub fn write_layer(root: BorrowedFd<'_>, writable: &[OwnedFd], streams: &[OwnedFd]) -> Result<OwnedFd> {
    let mut rules = Rules::new(required_abi()?, WRITE)?;
    for fd in writable {
        rules.allow(fd, WRITE)?;
    }
    rules.allow(open_exact(root, Path::new("/dev/pts"), OFlags::PATH)?, WRITE_FILE)?;
    for stream in streams {
        rules.allow_stream(stream.as_fd())?;
    }
    Option::<OwnedFd>::from(rules.ruleset).context("Landlock gave no ruleset")
}

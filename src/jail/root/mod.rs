//! Builds the box's file system and moves into it.

mod base;
mod caches;
mod home_files;
mod installs;
mod kernel;

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::{Context, Result};
use rustix::fs::{AtFlags, FileType, Mode, OFlags};
use rustix::mount::{MountAttrFlags, MountPropagationFlags, UnmountFlags};

pub use self::base::{Base, STORE_MIRROR, STORE_SEALED};
use self::base::{STAGING, cannot_mount};
pub use self::kernel::proc as new_proc;
use super::guard_mounts::GuardMounts;
use super::holds::HoldMounts;
use super::mounts::{self, flags_for};
use super::points::{self, Shape};
use super::protocol::Handle;
use super::spec::BoxSpec;
use super::tiers::send_ready;
use super::{channel, served};
use crate::box_paths::{HARNESS_HOME, OWN_DIR, SOCKET_DIR};
use crate::fd::{descriptor_path, identity, open_exact};
use crate::policy::plan::{Access, GitMount, Guard, GuardKind, Mount, MountKind, names_a_file};
use crate::text::printable_path;
use crate::within::is_within;

/// `SOCKET_DIR`'s name in `OWN_DIR`.
pub const SOCKETS: &str = "sockets";

pub struct Root {
    pub fd: OwnedFd,
    /// The root of each of the plan's mounts, in the plan's order.
    pub mounted: Vec<Option<OwnedFd>>,
    pub guards: GuardMounts,
    /// A writable /proc/sys, which the box sees read-only.
    pub sysctls: OwnedFd,
    pub mirror: OwnedFd,
    /// For the supervisor.
    pub handles: Vec<(Handle, OwnedFd)>,
}

pub struct Builder<'a> {
    spec: &'a BoxSpec,
    base: Base,
    /// One file system holds all that the box keeps in memory, so that one limit covers it.
    temporary: OwnedFd,
    /// For each of the plan's mounts.
    phases: Vec<Phase>,
    mounted: Vec<Option<OwnedFd>>,
}

/// When a mount is made.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Fixed,
    /// While the supervisor makes the run's files.
    Early,
    Late,
    /// Once what it shows is mounted.
    View,
}

impl Phase {
    fn of_all(mounts: &[Mount]) -> Vec<Self> {
        // The supervisor is still taking real tokens out of the harness's files.
        let waits = |mount: &&Mount| match mount.kind {
            MountKind::State { is_file, .. } => is_file || is_within(&mount.target, Path::new(HARNESS_HOME)),
            MountKind::Git(_) | MountKind::Overlay { .. } => true,
            _ => false,
        };
        let waiting: Vec<_> = mounts.iter().filter(waits).collect();
        let phase = |mount: &Mount| match mount.kind {
            MountKind::View(_) => Self::View,
            _ if waiting.iter().any(|outer| is_within(&mount.target, &outer.target)) => Self::Late,
            _ => Self::Early,
        };
        mounts.iter().map(phase).collect()
    }
}

impl<'a> Builder<'a> {
    /// Makes the mounts that need none of the run's files.
    pub fn begin(mut base: Base, spec: &'a BoxSpec, supervisor: &UnixStream) -> Result<Self> {
        // Only now, so that what the host mounted on demand for the plan has arrived.
        let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
        rustix::mount::mount_change("/", private).context("cannot make the box's mounts private")?;
        let (mut phases, mut mounted) = (Phase::of_all(&spec.mounts), Vec::new());
        for mount in &spec.mounts {
            // First, so that its server starts meanwhile. It is attached in its turn.
            let live = (mount.kind == MountKind::Git(GitMount::Live)).then(|| served::mount_live(supervisor));
            mounted.push(live.transpose().with_context(|| cannot_mount(mount))?);
        }
        for (fixed, tree) in std::mem::take(&mut base.fixed) {
            let is_same = |it: &Mount| it.kind == fixed.kind && it.target.as_os_str() == fixed.target;
            let replaced = || format!("{} is the box's own, and can't be replaced", fixed.target.display());
            let index = spec.mounts.iter().position(is_same).with_context(replaced)?;
            tree.iter().filter(|_| fixed.kind == MountKind::Sys).for_each(kernel::mount_cgroups);
            (phases[index], mounted[index]) = (Phase::Fixed, tree);
        }
        let temporary =
            temporary(spec, &base.staging).context("cannot make the box's temporary directories")?;
        let mut builder = Self { spec, base, temporary, phases, mounted };
        builder.mount_all(Phase::Early)?;
        Ok(builder)
    }

    /// Makes the rest, and moves into the root.
    pub fn enter(mut self, supervisor: &UnixStream) -> Result<Root> {
        self.mount_all(Phase::Late)?;
        self.mount_all(Phase::View)?;
        let (spec, root) = (self.spec, self.base.root.as_fd());
        installs::link_all(root, &spec.mounts, &self.mounted)?;
        home_files::write(root, &spec.home_files)?;
        let (mut guards, handles) = self.close(supervisor).context("cannot make the box's root")?;
        apply_all(&mut guards, &channel::receive_packed::<Vec<Guard>>(supervisor)?)?;
        guards.local_files = super::local_files::mount_all(root, &spec.lower.local_files)?;
        self.fix_in_place(&mut guards)?;

        move_into(&self.base.root).context("cannot move into the box's root")?;
        let Self { base: Base { root: fd, mirror, sysctls, .. }, mounted, .. } = self;
        Ok(Root { fd, mounted, guards, sysctls, mirror, handles })
    }
}

/// For the supervisor: writes one of [`BoxSpec::take_large_files`]. `staging` is [`Handle::Staging`].
pub fn fill(staging: BorrowedFd<'_>, index: usize, content: &[u8]) -> io::Result<()> {
    match open_exact(staging, Path::new(&staged_name(index)), OFlags::WRONLY) {
        // The host has nothing for it to cover.
        Err(rustix::io::Errno::NOENT) => Ok(()),
        file => File::from(file?).write_all(content),
    }
}

fn staged_name(index: usize) -> String {
    format!("file-{index}")
}

fn apply_all(guards: &mut GuardMounts, wanted: &[Guard]) -> Result<()> {
    wanted.iter().try_for_each(|guard| {
        let describe = || format!("cannot guard {} ({})", printable_path(&guard.path), guard.basis);
        guards.apply(&guard.path, guard.kind).with_context(describe)
    })
}

fn move_into(root: &OwnedFd) -> rustix::io::Result<()> {
    rustix::process::fchdir(root)?;
    rustix::process::pivot_root(".", ".")?;
    rustix::mount::unmount(".", UnmountFlags::DETACH)?;
    rustix::process::chdir("/")
}

fn temporary(spec: &BoxSpec, staging: &OwnedFd) -> io::Result<OwnedFd> {
    let size = spec.temporary.map_or("50%".into(), |bytes| bytes.to_string());
    let temporary = mounts::new("tmpfs", &[("mode", "700"), ("size", &size)], flags_for(Access::Write))?;
    mounts::attach(
        &temporary,
        points::make_absent(staging.as_fd(), Path::new("/temporary"), Shape::Directory)?,
        "",
    )?;
    Ok(temporary)
}

impl Builder<'_> {
    fn mount_all(&mut self, phase: Phase) -> Result<()> {
        for (index, mount) in self.spec.mounts.iter().enumerate() {
            if self.phases[index] == phase {
                self.mounted[index] = self.mount(index, mount).with_context(|| cannot_mount(mount))?;
            }
        }
        Ok(())
    }

    fn mount(&mut self, index: usize, mount: &Mount) -> io::Result<Option<OwnedFd>> {
        let target = mount.target.as_path();
        let flags = flags_for(mount.kind.access());
        let tree = match &mount.kind {
            MountKind::Host(_) => mounts::copy(self.base.on_host(target)?, "", flags)?,
            MountKind::HostFile(path) | MountKind::Beside(path) | MountKind::Moved(path) => {
                mounts::copy(self.base.on_host(path)?, "", flags)?
            }
            MountKind::State { source, is_file } => mounts::copy(open_state(source, *is_file)?, "", flags)?,
            MountKind::Overlay { upper, work } => {
                self.overlay(target, &self.spec.run_dir.join(upper), &self.spec.run_dir.join(work))?
            }
            MountKind::Cache { source, store, is_kept } => {
                let (point, store) =
                    (self.point(target, Shape::Directory)?, is_kept.then_some(store.as_path()));
                // The box works without it, and the supervisor says that it is missing.
                match self
                    .base
                    .on_host(source)
                    .and_then(|host| caches::overlay(&host, &point, store, &self.temporary))
                {
                    Ok(overlay) => overlay,
                    Err(_) => return Ok(None),
                }
            }
            MountKind::Git(GitMount::Live) => {
                // A look at it would wait for its server.
                let tree = self.mounted[index].take().ok_or(io::ErrorKind::NotFound)?;
                return mounts::attach(&tree, self.point(target, Shape::Directory)?, "").map(|()| Some(tree));
            }
            MountKind::Git(GitMount::Copy(path)) => {
                mounts::copy(File::open(self.spec.run_dir.join(path))?, "", flags)?
            }
            MountKind::Git(GitMount::HostView(path)) => mounts::copy(self.base.on_host(path)?, "", flags)?,
            MountKind::Scratch
                if let (true, Some(memory)) = (target == Path::new("/dev/shm"), self.spec.guest_memory) =>
            {
                // It holds the guest's memory, and its initramfs.
                mounts::new("tmpfs", &[("size", &memory.saturating_add(1 << 30).to_string())], flags)?
            }
            MountKind::Scratch => {
                let is_shared = target.ends_with("tmp") || target.ends_with("shm");
                let name = index.to_string();
                rustix::fs::mkdirat(&self.temporary, &name, Mode::RWXU)?;
                let mode = Mode::from_raw_mode(if is_shared { 0o1777 } else { 0o700 });
                rustix::fs::chmodat(&self.temporary, &name, mode, AtFlags::empty())?;
                mounts::copy(&self.temporary, &name, flags)?
            }
            MountKind::View(source) => mounts::copy(self.point(source, Shape::Directory)?, "", flags)?,
            MountKind::Sealed
            | MountKind::Proc
            | MountKind::Sys
            | MountKind::Terminals
            | MountKind::Device
            | MountKind::Symlink(_) => return self.base.mount(mount),
            MountKind::File(content) => return self.provide(index, target, content).map(|()| None),
        };
        mounts::attach(&tree, self.point(target, Shape::of(&tree)?)?, "")?;
        Ok(Some(tree))
    }

    /// Nothing of ours is ever created among the host's files.
    fn point(&self, target: &Path, shape: Shape) -> io::Result<OwnedFd> {
        let root = self.base.root.as_fd();
        match target.parent().and_then(|parent| self.spec.mount_over(parent)) {
            Some(outer) if outer.kind.shows_host() => Ok(open_exact(root, target, OFlags::PATH)?),
            None | Some(Mount { kind: MountKind::Scratch, .. }) => points::make_absent(root, target, shape),
            Some(_) => points::make(root, target, shape),
        }
    }

    fn provide(&self, index: usize, target: &Path, content: &[u8]) -> io::Result<()> {
        let write = |directory: &OwnedFd, name: &std::ffi::OsStr| {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            File::from(rustix::fs::openat(directory, name, flags, Mode::from_raw_mode(0o644))?)
                .write_all(content)
        };
        let is_in_root = target.parent().and_then(|parent| self.spec.mount_over(parent)).is_none();
        if is_in_root && !self.spec.filled_later.contains(&index) {
            let (parent, name) = points::make_parent(self.base.root.as_fd(), target)?;
            return write(&parent, name);
        }
        let point = match self.point(target, Shape::File) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            point => point?,
        };
        let name = staged_name(index);
        write(&self.base.staging, name.as_ref())?;
        mounts::attach(mounts::copy(&self.base.staging, &name, flags_for(Access::Read))?, point, "")
    }

    fn overlay(&self, lower: &Path, upper: &Path, work: &Path) -> io::Result<OwnedFd> {
        mounts::overlay(&self.base.on_host(lower)?, &self.base.on_host(upper)?, &self.base.on_host(work)?)
    }

    /// Makes the root read-only. Returns the handles that stay writable.
    fn close(&self, supervisor: &UnixStream) -> io::Result<(GuardMounts, Vec<(Handle, OwnedFd)>)> {
        self.point(Path::new(SOCKET_DIR), Shape::Directory)?;
        let none = MountAttrFlags::empty();
        let own_dir = mounts::copy_with(
            open_exact(&self.base.root, Path::new(OWN_DIR), OFlags::PATH)?,
            "",
            none,
            none,
            false,
        )?;
        let writable_staging = open_exact(&own_dir, Path::new(STAGING), OFlags::PATH)?;
        if !self.spec.filled_later.is_empty() {
            send_ready(supervisor, Ok(&vec![(Handle::Staging, writable_staging.try_clone()?)]))?;
        }
        let mut handles = vec![
            (Handle::Mirror, self.base.mirror.try_clone()?),
            (Handle::Store, mounts::copy(&self.base.store, "", none)?),
            (Handle::OwnDir, own_dir),
            (Handle::Temporary, self.temporary.try_clone()?),
        ];
        handles.extend(self.read_only_stdin().map(|stdin| (Handle::Stdin, stdin)));
        let holds = HoldMounts::new(self.spec, &self.base.host, &self.base.staging)?;
        let guards = GuardMounts::new(
            self.base.root.try_clone()?,
            self.base.staging.try_clone()?,
            writable_staging,
            holds,
        )?;
        mounts::make_read_only(&self.base.store)?;
        mounts::make_read_only(&self.base.root)?;
        Ok((guards, handles))
    }

    fn fix_in_place(&self, guards: &mut GuardMounts) -> Result<()> {
        for blank in &self.spec.empty_paths {
            let shape = if names_a_file(blank) { Shape::File } else { Shape::Directory };
            points::make(self.base.root.as_fd(), blank, shape)
                .and_then(|_| guards.apply(blank, GuardKind::Hide))
                .with_context(|| format!("cannot keep {} empty", printable_path(blank)))?;
        }
        // Whoever could move a mount's parent could put their own files at its path.
        for (mount, tree) in self.spec.mounts.iter().zip(&self.mounted) {
            let outer = mount.target.parent().and_then(|parent| self.spec.mount_over(parent));
            if outer.is_some_and(|outer| outer.kind.access() == Access::Write) {
                let describe = || format!("cannot fix {} in place", printable_path(&mount.target));
                // A mount point can't be moved as it is.
                let movable = mount.target.parent().filter(|_| tree.is_some()).unwrap_or(&mount.target);
                guards.apply(movable, GuardKind::Pin).with_context(describe)?;
            }
        }
        Ok(())
    }

    /// A file on stdin lies on the host's mount, where /proc/self/fd/0 would get around its guard.
    fn read_only_stdin(&self) -> Option<OwnedFd> {
        let stdin: BorrowedFd<'_> = rustix::stdio::stdin();
        let stat = rustix::fs::fstat(stdin).ok()?;
        let is_file = FileType::from_raw_mode(stat.st_mode).is_file();
        if !is_file || rustix::fs::fcntl_getfl(stdin).ok()? & OFlags::RWMODE != OFlags::RDONLY {
            return None;
        }
        let found = self.base.on_host(&descriptor_path(stdin).read_link().ok()?).ok()?;
        if identity(&rustix::fs::fstat(&found).ok()?) != identity(&stat) {
            return None;
        }
        let mount = mounts::copy(found, "", flags_for(Access::Read)).ok()?;
        let mut file = File::open(descriptor_path(&mount)).ok()?;
        file.seek(io::SeekFrom::Start(rustix::fs::tell(stdin).ok()?)).ok()?;
        Some(file.into())
    }
}

/// The state directory is ours alone, so its paths can be trusted.
fn open_state(source: &Path, is_file: bool) -> io::Result<File> {
    if let Ok(existing) = File::open(source) {
        return Ok(existing);
    }
    let directory = if is_file { source.parent().unwrap_or(source) } else { source };
    crate::state::create_private_dir(directory).map_err(io::Error::other)?;
    if is_file {
        File::options().append(true).create(true).mode(0o600).open(source)?;
    }
    File::open(source)
}

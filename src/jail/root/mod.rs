//! Builds the box's file system and moves into it.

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
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags};
use rustix::mount::{MountAttrFlags, MountPropagationFlags, UnmountFlags};

pub use self::kernel::proc as new_proc;
use super::guard_mounts::GuardMounts;
use super::holds::HoldMounts;
use super::mounts::{self, flags_for};
use super::points::{self, Shape};
use super::protocol::Handle;
use super::spec::BoxSpec;
use crate::box_paths::{OWN_DIR, SOCKET_DIR};
use crate::fd::{descriptor_path, identity, open_exact};
use crate::policy::plan::{Access, GitMount, Guard, GuardKind, Mount, MountKind, names_a_file};
use crate::text::printable_path;

/// In `OWN_DIR`, and holds what the mounts are made from. It is covered before anything else runs.
const STAGING: &str = ".staging";
/// `SOCKET_DIR`'s name in `OWN_DIR`.
pub const SOCKETS: &str = "sockets";

/// The store's two directories.
pub const STORE_MIRROR: &str = "mirror";
pub const STORE_SEALED: &str = "sealed";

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

struct Builder<'a> {
    spec: &'a BoxSpec,
    supervisor: &'a UnixStream,
    host: OwnedFd,
    root: OwnedFd,
    staging: OwnedFd,
    /// One file system holds all that the box keeps in memory, so that one limit covers it.
    temporary: OwnedFd,
    store: OwnedFd,
    mirror: OwnedFd,
    proc: OwnedFd,
    mounted: Vec<Option<OwnedFd>>,
}

/// The part of a root that every box has, which is made before the plan is known.
pub struct Base {
    host: OwnedFd,
    root: OwnedFd,
    staging: OwnedFd,
    store: OwnedFd,
    mirror: OwnedFd,
    proc: OwnedFd,
    sysctls: OwnedFd,
}

impl Base {
    /// Needs CAP_SYS_ADMIN in a fresh mount namespace, from which nothing spreads to the host's.
    pub fn new() -> Result<Self> {
        let make = || -> io::Result<_> {
            let host = rustix::fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
            // On top of /, where it hides nothing: look-ups still start beneath it.
            let root = mounts::tmpfs("755")?;
            mounts::attach(&root, CWD, "/")?;
            let staging = points::make(root.as_fd(), &Path::new(OWN_DIR).join(STAGING), Shape::Directory)?;
            let store = mounts::new("tmpfs", &[("mode", "755"), ("size", "25%")], flags_for(Access::Write))?;
            mounts::attach(
                &store,
                points::make(staging.as_fd(), Path::new("/store"), Shape::Directory)?,
                "",
            )?;
            for directory in [STORE_MIRROR, STORE_SEALED] {
                rustix::fs::mkdirat(&store, directory, Mode::from_raw_mode(0o755))?;
            }
            Ok((executable_view(&store, STORE_MIRROR)?, host, root, staging, store))
        };
        let (mirror, host, root, staging, store) = make().context("cannot make the box's root")?;
        let proc = kernel::mount_proc(root.as_fd()).context("cannot mount /proc")?;
        let sysctls = kernel::restrict_proc(&host, &root).context("cannot make /proc read-only")?;
        Ok(Self { host, root, staging, store, mirror, proc, sysctls })
    }
}

pub fn enter(base: Base, spec: &BoxSpec, supervisor: &UnixStream) -> Result<Root> {
    // Only now, so that what the host mounted on demand for the plan has arrived.
    let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
    rustix::mount::mount_change("/", private).context("cannot make the box's mounts private")?;
    let Base { host, root, staging, store, mirror, proc, sysctls } = base;
    let temporary = temporary(spec, &staging).context("cannot make the box's temporary directories")?;
    let mounted = spec.mounts.iter().map(|_| None).collect();
    let mut builder =
        Builder { spec, supervisor, host, root, staging, temporary, store, mirror, proc, mounted };

    builder.mount_all(|kind| !matches!(kind, MountKind::View(_)))?;
    builder.mount_all(|kind| matches!(kind, MountKind::View(_)))?;
    installs::link_all(builder.root.as_fd(), &spec.mounts, &builder.mounted)?;
    home_files::write(builder.root.as_fd(), &spec.home_files)?;
    let (mut guards, handles) = builder.close().context("cannot make the box's root")?;
    apply_all(&mut guards, &spec.guards)?;
    guards.local_files = super::local_files::mount_all(builder.root.as_fd(), &spec.local_files)?;
    builder.fix_in_place(&mut guards)?;

    move_into(&builder.root).context("cannot move into the box's root")?;
    let Builder { root: fd, mounted, mirror, .. } = builder;
    Ok(Root { fd, mounted, guards, sysctls, mirror, handles })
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
        points::make(staging.as_fd(), Path::new("/temporary"), Shape::Directory)?,
        "",
    )?;
    Ok(temporary)
}

impl Builder<'_> {
    fn mount_all(&mut self, is_due: fn(&MountKind) -> bool) -> Result<()> {
        for (index, mount) in self.spec.mounts.iter().enumerate().filter(|(_, mount)| is_due(&mount.kind)) {
            let describe = || format!("cannot mount {} ({})", printable_path(&mount.target), mount.basis);
            self.mounted[index] = self.mount(index, mount).with_context(describe)?;
        }
        Ok(())
    }

    fn mount(&self, index: usize, mount: &Mount) -> io::Result<Option<OwnedFd>> {
        let target = mount.target.as_path();
        let flags = flags_for(mount.kind.access());
        let tree = match &mount.kind {
            MountKind::Host(_) => mounts::copy(self.on_host(target)?, "", flags)?,
            MountKind::HostFile(path) | MountKind::Beside(path) | MountKind::Moved(path) => {
                mounts::copy(self.on_host(path)?, "", flags)?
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
                    .on_host(source)
                    .and_then(|host| caches::overlay(&host, &point, store, &self.temporary))
                {
                    Ok(overlay) => overlay,
                    Err(_) => return Ok(None),
                }
            }
            MountKind::Git(GitMount::Live) => super::served::mount_live(self.supervisor)?,
            MountKind::Git(GitMount::Copy(path)) => {
                mounts::copy(File::open(self.spec.run_dir.join(path))?, "", flags)?
            }
            MountKind::Git(GitMount::HostView(path)) => mounts::copy(self.on_host(path)?, "", flags)?,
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
            MountKind::Sealed => executable_view(&self.store, STORE_SEALED)?,
            MountKind::Proc => return self.proc.try_clone().map(Some),
            MountKind::Sys => return kernel::mount_sys(self.point(target, Shape::Directory)?).map(Some),
            MountKind::Terminals => kernel::terminals()?,
            MountKind::Device => kernel::device(self.on_host(target)?)?,
            MountKind::Symlink(content) => {
                return points::make_link(self.root.as_fd(), target, content).map(|()| None);
            }
            MountKind::File(content) => return self.provide(index, target, content).map(|()| None),
        };
        mounts::attach(&tree, self.point(target, Shape::of(&tree)?)?, "")?;
        Ok(Some(tree))
    }

    /// The plan holds real paths, so a link here was put in since it was made.
    fn on_host(&self, path: &Path) -> io::Result<OwnedFd> {
        let found = open_exact(&self.host, path, OFlags::PATH)?;
        match FileType::from_raw_mode(rustix::fs::fstat(&found)?.st_mode) {
            FileType::Symlink => Err(rustix::io::Errno::LOOP.into()),
            _ => Ok(found),
        }
    }

    fn is_among_host_files(&self, target: &Path) -> bool {
        let outer = target.parent().and_then(|parent| self.spec.mount_over(parent));
        outer.is_some_and(|outer| outer.kind.shows_host())
    }

    /// Nothing of ours is ever created among the host's files.
    fn point(&self, target: &Path, shape: Shape) -> io::Result<OwnedFd> {
        match self.is_among_host_files(target) {
            true => Ok(open_exact(&self.root, target, OFlags::PATH)?),
            false => points::make(self.root.as_fd(), target, shape),
        }
    }

    fn provide(&self, index: usize, target: &Path, content: &[u8]) -> io::Result<()> {
        let write = |directory: &OwnedFd, name: &std::ffi::OsStr| {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            File::from(rustix::fs::openat(directory, name, flags, Mode::from_raw_mode(0o644))?)
                .write_all(content)
        };
        if target.parent().and_then(|parent| self.spec.mount_over(parent)).is_none() {
            let (parent, name) = points::make_parent(self.root.as_fd(), target)?;
            return write(&parent, name);
        }
        let point = match self.point(target, Shape::File) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            point => point?,
        };
        let name = format!("file-{index}");
        write(&self.staging, name.as_ref())?;
        mounts::attach(mounts::copy(&self.staging, &name, flags_for(Access::Read))?, point, "")
    }

    fn overlay(&self, lower: &Path, upper: &Path, work: &Path) -> io::Result<OwnedFd> {
        mounts::overlay(&self.on_host(lower)?, &self.on_host(upper)?, &self.on_host(work)?)
    }

    /// Makes the root read-only. Returns the handles that stay writable.
    fn close(&self) -> io::Result<(GuardMounts, Vec<(Handle, OwnedFd)>)> {
        self.point(Path::new(SOCKET_DIR), Shape::Directory)?;
        let none = MountAttrFlags::empty();
        let own_dir = mounts::copy_with(
            open_exact(&self.root, Path::new(OWN_DIR), OFlags::PATH)?,
            "",
            none,
            none,
            false,
        )?;
        let writable_staging = open_exact(&own_dir, Path::new(STAGING), OFlags::PATH)?;
        let mut handles = vec![
            (Handle::Mirror, self.mirror.try_clone()?),
            (Handle::Store, mounts::copy(&self.store, "", none)?),
            (Handle::OwnDir, own_dir),
            (Handle::Temporary, self.temporary.try_clone()?),
        ];
        handles.extend(self.read_only_stdin().map(|stdin| (Handle::Stdin, stdin)));
        let holds = HoldMounts::new(self.spec, &self.host, &self.staging)?;
        let guards =
            GuardMounts::new(self.root.try_clone()?, self.staging.try_clone()?, writable_staging, holds)?;
        mounts::make_read_only(&self.store)?;
        mounts::make_read_only(&self.root)?;
        Ok((guards, handles))
    }

    fn fix_in_place(&self, guards: &mut GuardMounts) -> Result<()> {
        for blank in &self.spec.empty_paths {
            let shape = if names_a_file(blank) { Shape::File } else { Shape::Directory };
            points::make(self.root.as_fd(), blank, shape)
                .and_then(|_| guards.apply(blank, GuardKind::Hide))
                .with_context(|| format!("cannot keep {} empty", printable_path(blank)))?;
        }
        // Whoever could move a mount's parent could put their own files at its path.
        for mount in &self.spec.mounts {
            let outer = mount.target.parent().and_then(|parent| self.spec.mount_over(parent));
            if outer.is_some_and(|outer| outer.kind.access() == Access::Write) {
                let describe = || format!("cannot fix {} in place", printable_path(&mount.target));
                guards.apply(&mount.target, GuardKind::Pin).with_context(describe)?;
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
        let found = self.on_host(&descriptor_path(stdin).read_link().ok()?).ok()?;
        if identity(&rustix::fs::fstat(&found).ok()?) != identity(&stat) {
            return None;
        }
        let mount = mounts::copy(found, "", flags_for(Access::Read)).ok()?;
        let mut file = File::open(descriptor_path(&mount)).ok()?;
        file.seek(io::SeekFrom::Start(rustix::fs::tell(stdin).ok()?)).ok()?;
        Some(file.into())
    }
}

fn executable_view(store: &OwnedFd, directory: &str) -> io::Result<OwnedFd> {
    let noexec = MountAttrFlags::MOUNT_ATTR_NOEXEC;
    mounts::copy_with(store, directory, flags_for(Access::Execute), noexec, false)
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

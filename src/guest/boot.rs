//! What the guest's init does as root, before it becomes the user for good.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::fs::{Gid, Mode, Uid};
use rustix::mount::{MountFlags, mount};
use rustix::process::{DumpableBehavior, Resource, Rlimit};

use crate::jail::spec::BoxSpec;
use crate::vm::guest_plan::{GuestPlan, User};
use crate::vm::places::{GUEST_MODULES, PLAN, SHARE_TAG};

/// Asks `finit_module` to decompress the file.
const COMPRESSED: i32 = 4;
/// The group that the share shows for those of the user's other groups.
const UNMAPPED: u32 = 65534;
const MAX_DESCRIPTORS: u64 = 1 << 20;

/// Returns the port to the host.
pub fn boot() -> Result<(GuestPlan, File)> {
    load_modules()?;
    move_into_share()
        .context("cannot mount the box's files: vm.modules may be wrong, or the kernel lacks virtiofs")?;
    let plan: GuestPlan = postcard::from_bytes(&fs::read(PLAN)?)?;
    find_mounts(&plan.spec);
    let port = open_port()?;
    become_user(&plan.user).context("cannot become the user")?;
    Ok((plan, port))
}

fn load_modules() -> Result<()> {
    let mut modules: Vec<PathBuf> =
        fs::read_dir(GUEST_MODULES).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    modules.sort();
    modules.iter().try_for_each(|module| {
        let flags =
            if module.extension().is_some_and(|extension| extension == "ko") { 0 } else { COMPRESSED };
        rustix::system::finit_module(File::open(module)?, c"", flags)
            .with_context(|| format!("cannot load {}: is vm.modules that of vm.kernel?", module.display()))
    })
}

fn move_into_share() -> Result<()> {
    fs::create_dir("/share")?;
    mount(SHARE_TAG, "/share", "virtiofs", MountFlags::NOSUID | MountFlags::NODEV, None)?;
    std::env::set_current_dir("/share")?;
    rustix::mount::mount_move(".", "/")?;
    rustix::process::chroot(".")?;
    for (kind, path) in [("proc", "/proc/."), ("sysfs", "/sys/."), ("devtmpfs", "/dev/.")] {
        mount(kind, path, kind, MountFlags::NOSUID | MountFlags::NOEXEC, None)?;
    }
    Ok(())
}

/// Each of the host's mounts becomes one of the guest's at the first look inside, which the box's init
/// doesn't take.
fn find_mounts(spec: &BoxSpec) {
    let guarded = spec.guards.iter().map(|guard| &guard.path);
    for path in spec.mounts.iter().map(|mount| &mount.target).chain(guarded) {
        let _ = path.join(".").metadata();
    }
}

fn open_port() -> Result<File> {
    // The host announces the port a moment after the driver starts.
    for _ in 0..1000 {
        let is_port = |path: &PathBuf| path.to_string_lossy().starts_with("/dev/vport");
        if let Some(path) = fs::read_dir("/dev")?.flatten().map(|entry| entry.path()).find(is_port) {
            return Ok(File::options().read(true).write(true).open(Path::new(&path))?);
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    bail!("the guest has no port to its host: its kernel lacks virtio_console")
}

fn become_user(user: &User) -> rustix::io::Result<()> {
    let current = Some(user.descriptors.unwrap_or(MAX_DESCRIPTORS).min(MAX_DESCRIPTORS));
    rustix::process::setrlimit(Resource::Nofile, Rlimit { current, maximum: Some(MAX_DESCRIPTORS) })?;
    rustix::system::sethostname(user.host_name.as_encoded_bytes())?;
    rustix::process::umask(Mode::from_bits_truncate(user.umask));
    // No other thread exists yet. The host checks each access again, with the user's real groups.
    rustix::thread::set_thread_groups(&[Gid::from_raw(UNMAPPED)])?;
    rustix::thread::set_thread_gid(Gid::from_raw(user.gid))?;
    rustix::thread::set_thread_uid(Uid::from_raw(user.uid))?;
    rustix::process::set_dumpable_behavior(DumpableBehavior::Dumpable)
}

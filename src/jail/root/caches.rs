//! Lays one of the host's caches under a layer that takes the box's writes.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{FlockOperation, OFlags};

use crate::fd::descriptor_path;
use crate::jail::mounts::{self, flags_for};
use crate::jail::points::{self, Shape};
use crate::policy::plan::Access;

const MAX_LAYERS: usize = 64;

/// `point` is in the private home, and what it holds stays visible. Without a `store`, the box's writes
/// end with the run.
pub fn overlay(
    host: &OwnedFd,
    point: &OwnedFd,
    store: Option<&Path>,
    temporary: &OwnedFd,
) -> io::Result<OwnedFd> {
    let layer = match store {
        Some(store) => free_layer(store)?,
        None => {
            let name = format!("/cache-{}", rustix::fs::fstat(point)?.st_ino);
            points::make(temporary.as_fd(), Path::new(&name), Shape::Directory)?
        }
    };
    let make = |name: &str| points::make(layer.as_fd(), Path::new(name), Shape::Directory);
    let (upper, work) = (make("/upper")?, make("/work")?);
    // A volatile overlay leaves a mark that refuses the next one. A cache is no worse for a crash here
    // than on the host.
    let _ = fs::remove_dir_all(descriptor_path(&work).join("work/incompat"));
    let [own, host, upper, work] =
        [point, host, &upper, &work].map(|it| descriptor_path(it).display().to_string());
    let layers = [("lowerdir", &*format!("{own}:{host}")), ("upperdir", &upper), ("workdir", &work)];
    let options = [layers, [("userxattr", ""), ("volatile", ""), ("index", "off")]].concat();
    let overlay = mounts::new("overlay", &options, flags_for(Access::Write))?;
    // The layer stays locked for as long as init lives.
    std::mem::forget(layer);
    Ok(overlay)
}

/// Two overlays can't share a layer, so runs that overlap in time each lock their own.
fn free_layer(store: &Path) -> io::Result<OwnedFd> {
    for number in 0..MAX_LAYERS {
        let path = store.join(number.to_string());
        crate::state::create_private_dir(&path).map_err(io::Error::other)?;
        let layer = File::from(rustix::fs::open(&path, OFlags::DIRECTORY | OFlags::CLOEXEC, 0.into())?);
        match rustix::fs::flock(&layer, FlockOperation::NonBlockingLockExclusive) {
            Ok(()) => return Ok(layer.into()),
            Err(rustix::io::Errno::WOULDBLOCK) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Err(io::ErrorKind::ResourceBusy.into())
}

//! What the file server asks of its owner.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::{OFlags, Stat, StatVfs};

use super::dir::Listing;

/// Paths are relative to the mount, and have no `.` or `..` in them. An error without a number
/// reaches the box as `EPERM`.
pub trait View: Send + 'static {
    fn status(&mut self, path: &Path) -> io::Result<Stat>;
    /// Whether a directory is always there, so that the kernel need not ask for its name again.
    fn is_lasting(&self, dir: &Path) -> bool;
    /// How long the kernel may keep the answer that `status` has just given for any other name.
    fn lifetime(&mut self, _: &Path, _found: Option<&Stat>) -> Duration {
        Duration::ZERO
    }
    fn list(&mut self, dir: &Path) -> io::Result<Listing>;
    fn link_target(&mut self, path: &Path) -> io::Result<PathBuf>;
    fn space(&mut self) -> io::Result<StatVfs>;

    /// `flags` holds the access mode, and any of `CREATE`, `EXCL` and `TRUNC`.
    fn open(&mut self, path: &Path, flags: OFlags, mode: u32) -> io::Result<Arc<File>>;
    /// The file on which to set a mode or times, or `None` if they stay as they are.
    fn open_to_change(&mut self, path: &Path) -> io::Result<Option<Arc<File>>>;
    /// Called when a changed file is closed. An error fails the box's `close`.
    fn flush(&mut self, path: &Path) -> io::Result<()>;
    /// Called once the server has let go of a file that `open` gave it.
    fn release(&mut self);

    fn make_dir(&mut self, path: &Path) -> io::Result<()>;
    fn make_link(&mut self, path: &Path, target: &Path) -> io::Result<()>;
    fn hard_link(&mut self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove(&mut self, path: &Path) -> io::Result<()>;
    fn remove_dir(&mut self, path: &Path) -> io::Result<()>;
    fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()>;
}

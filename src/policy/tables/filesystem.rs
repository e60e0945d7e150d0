//! `[filesystem]`

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::keys::{Context, path, table};
use super::shapes::{Denials, Many};

table! {
    /// Paths, without globs. Relative ones start at the workspace, and ~ is your real home.
    struct Filesystem("filesystem") {
        /// Readable.
        read: Many<String, PathBuf> = path,
        /// Readable and writable, never executable.
        write: Many<String, PathBuf> = path,
        /// Readable and executable, never writable.
        execute: Many<String, PathBuf> = path,
        /// Neither readable nor writable, whatever else grants it.
        deny: Denials<String, PathBuf> = path,
        /// Readable, but can't be changed or replaced.
        protect: Many<String, PathBuf> = path,
        /// Directories whose writes wait for `agentbox apply`.
        hold: Many<String, PathBuf> = path,
        /// Data directories inside those, which the box writes directly.
        hold_except: Many<String, PathBuf> = path,
        /// Shown as empty, unless another grant names it or something below it.
        hide: Many<String, PathBuf> = path,
        /// Device nodes in /dev that the box may open, or directories of them. Here alone, * stands for any text.
        devices: Many<String, PathBuf> = device,
    }
}

fn device(context: &Context<'_>, text: &str) -> Result<PathBuf> {
    let device = super::toolchains::pattern(context, text)?;
    let is_in_dev = device.parent().is_some_and(|parent| parent.starts_with("/dev"));
    ensure!(
        is_in_dev,
        "`{text}` is not in /dev: name a device such as /dev/kvm, and other files in filesystem.write"
    );
    Ok(device)
}

//! `[filesystem]`

use std::path::PathBuf;

use super::keys::{path, table};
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
        /// Shown as empty, unless another grant names it or something below it.
        hide: Many<String, PathBuf> = path,
    }
}

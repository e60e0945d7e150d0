//! `[promoted]`

use std::path::PathBuf;

use super::keys::{as_is, path, table};
use super::shapes::{MaybeMany, One};

table! {
    /// Narrows programs that were made in the box.
    struct Promoted("promoted") {
        /// false: loopback only.
        network: One<bool, bool> = as_is,
        /// The only paths that they may write. Absent: as tools.
        write: MaybeMany<String, PathBuf> = path,
    }
}

//! Works on trees that the box wrote, without ever following a link.

mod opener;
mod status;
pub mod transfer;
pub mod walk;

pub use opener::{Anchor, Opener, Place, names, read_at_most};
pub use status::{FileKind, FileStatus, Time};

//! Works on trees that the box wrote, without ever following a link.

mod access;
mod status;
pub mod transfer;
pub mod walk;

pub use access::{Access, Place, names, read_at_most};
pub use status::{Kind, Status, Time};

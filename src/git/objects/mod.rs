//! Reads the host's objects, and adds the box's to them.

pub mod import;
mod indexer;
mod pack;
mod store;
pub mod zlib;

pub use self::pack::Kind;
pub use self::store::{Commit, Objects};

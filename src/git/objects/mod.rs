//! Reads the host's objects, and adds the box's to them.

pub mod clones;
mod copy;
mod draft;
pub mod import;
pub mod indexer;
mod links;
mod pack;
mod store;
pub mod zlib;

pub use self::links::Gaps;
pub use self::pack::Kind;
pub use self::store::Objects;

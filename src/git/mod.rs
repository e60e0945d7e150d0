//! Git's directory: its formats, and what crosses between the host's and the box's copy.

pub mod config;
pub mod errors;
pub mod id;
pub mod index;
pub mod lock;
mod memory;
mod mirror;
pub mod objects;
pub mod pending;
pub mod pins;
pub mod refs;
pub mod repository;
mod saved;
mod session;
pub mod syntax;
pub mod table;

pub use self::session::{Deferred, Session};

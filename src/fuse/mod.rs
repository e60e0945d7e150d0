//! Serves a directory to the box over FUSE. A [`View`] decides what each path holds.

mod attributes;
mod dir;
pub mod names;
mod nodes;
mod server;
mod state;
mod view;

pub use self::dir::{Dir, Listing, Stamp, is_absent, kind_of, read_whole};
pub use self::server::{DEVICE, is_available, serve};
pub use self::view::View;

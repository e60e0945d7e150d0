//! Puts the copies of the user's settings, and the host's caches, into the box.

mod compile;
mod home;

pub use self::compile::{Setup, plan};
pub use self::home::open;

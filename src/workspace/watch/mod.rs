//! Keeps the guards in force while the host changes files under them.

mod events;
mod guards;
mod held;
mod redirection;
mod watcher;

pub use self::guards::Guards;
pub use self::held::MountPoints;
pub use self::watcher::{Seen, Watcher};

//! Keeps the box's copy of a git directory and the host's in step, by the table.
//!
//! To pull a path brings the host's version into the copy. To push one takes what the box changed since
//! then to the host, if it passes. A live run does both for each path as the box uses it. A deferred run
//! pulls everything at its start, and pushes everything at its end.

mod adopt;
mod answers;
mod carry;
mod describe;
mod hiding;
mod index;
mod logs;
mod own;
mod pins;
mod place;
mod pull;
mod push;
mod refs;
mod settings;
mod sparse;
mod state;
mod steps;
mod view;

pub use self::state::{Mirror, Report};
pub use self::steps::Stamps;

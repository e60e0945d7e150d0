//! The audit log: the event type, the hash chain, and reading it back.

mod event;
mod fold;
mod head;
mod housekeeping;
mod line;
mod read;
pub mod row;
pub mod story;
mod verify;
mod write;

pub use event::*;
pub use line::{LOG_FILE, Record, VERSION, inert_json};
pub use read::{Reader, count_steps, records};
pub use verify::{Ending, Verified, verify};
pub use write::{Full, Log, clip};

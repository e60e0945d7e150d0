//! PID 1 of the box, and its children up to their exec.

mod child;
mod jobs;
mod serve;
mod start;
mod state;

pub use self::start::{TITLE, is_this_process, main};

//! PID 1 of the box, and its children up to their exec.

mod child;
mod jobs;
mod serve;
mod state;

pub use self::serve::main;

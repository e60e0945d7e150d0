//! The box itself: what is in it, what it can't reach, and how it starts and ends.

#[path = "../support/mod.rs"]
mod support;
#[path = "../support/tmux.rs"]
mod tmux;

mod files;
mod homes;
mod isolation;
mod lifetime;
mod storage;
mod syscalls;
mod terminal;
mod toolchains;
mod wx;

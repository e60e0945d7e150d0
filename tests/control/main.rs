//! The audit log, and all that the user does from outside a box.

#[path = "../support/mod.rs"]
mod support;
#[path = "../support/tmux.rs"]
mod tmux;

mod approvals;
mod audit;
mod chain;
mod clean;
mod grant;
mod helpers;
mod host_commands;
mod limits;
mod live_runs;
mod menu;
mod one_way;
mod reviewer;
mod watch;
mod wire;

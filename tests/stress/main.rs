//! Soaks: what a long run leaves behind must stay flat. They take minutes, so they run only with
//! `cargo test --release --test stress -- --ignored`.

mod connections;
mod execs;
mod kills;
#[path = "../egress/servers/mod.rs"]
mod servers;
mod signals;
#[path = "../support/mod.rs"]
mod support;

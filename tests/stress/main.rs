//! Soaks: what a long run leaves behind must stay flat. They take minutes, so they run only with
//! `cargo test --release --test stress -- --ignored`.

mod connections;
#[path = "../egress/servers/mod.rs"]
mod servers;
#[path = "../support/mod.rs"]
mod support;

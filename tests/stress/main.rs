//! Soaks: what a long run leaves behind must stay flat. They take minutes, so they run only with
//! `cargo test --release --test stress -- --ignored`.

mod connections;
mod everything;
mod execs;
mod kills;
#[path = "../logins/provider.rs"]
#[allow(dead_code, reason = "the soaks use only a part")]
mod provider;
#[path = "../egress/servers/mod.rs"]
mod servers;
mod signals;
#[path = "../support/mod.rs"]
mod support;

//! Git's directory is served, not shared.

#[path = "../support/mod.rs"]
mod support;

mod crossing;
mod deferred;
mod everyday;
mod fixture;
mod history;
mod properties;
mod protected;
mod readers;

//! The user's own settings, mirrors and caches work in a box, and their credentials stay outside.

#[path = "../support/mod.rs"]
mod support;

mod caches;
mod clients;
mod copies;
mod fixture;
mod git;
mod markers;
mod mirrors;
mod variables;

//! The user's own settings, read on the host and copied for the box without their credentials.

pub mod caches;
mod copy;
pub mod formats;
pub mod git;
pub mod mirror;
pub mod model;
mod pattern;
pub mod registries;
mod sources;
mod survey;

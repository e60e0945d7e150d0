//! Reads repositories that the box may have written. Git itself would run what they configure.

pub mod keys;
pub mod named;
pub mod read;

//! All of ours that runs in the box.

pub mod client;

//! All of ours that runs in the box.

mod child;
pub mod client;
pub mod init;
mod jobs;

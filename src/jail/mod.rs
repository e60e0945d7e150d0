//! Plan → kernel: namespaces, mounts, Landlock, seccomp, credentials.

pub mod channel;
pub mod confine;
pub mod file_server;
mod filter;
mod graft;
pub mod guard_mounts;
mod handle;
mod holds;
pub mod init;
pub mod landlock;
mod local_files;
mod loopback;
mod lower_tiers;
mod mounts;
pub mod points;
mod processors;
pub mod protocol;
pub mod root;
mod served;
pub mod spec;
pub mod tiers;

pub use self::handle::{Child, Jail, WaitingInit};

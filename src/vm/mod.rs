//! `--vm`, on the host: the same box behind a second kernel.
//!
//! The usual box is built, and holds QEMU, a file server that shares its files, a [`monitor`] that has
//! the guest's one port, and a [`stand_in`] for each command. The guest builds the box again.

mod calls;
pub mod frame;
pub mod guest_plan;
mod initramfs;
mod kernel;
pub mod link;
pub mod messages;
pub mod monitor;
pub mod places;
mod qemu;
mod setup;
pub mod splice;
pub mod stand_in;
mod start;
pub mod tty;

pub use self::setup::{Setup, plan};
pub use self::start::start;

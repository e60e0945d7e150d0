//! Safe wrappers of system calls; the only place with `unsafe`.

pub mod detach;
pub mod features;

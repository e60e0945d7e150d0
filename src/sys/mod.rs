//! Safe wrappers of system calls; the only place with `unsafe`.

pub mod alias;
pub mod detach;
pub mod features;

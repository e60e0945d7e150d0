//! Git's directory: its formats, and what crosses between the host's and the box's copy.

pub mod errors;
pub mod id;
pub mod index;
pub mod lock;
pub mod objects;
pub mod refs;

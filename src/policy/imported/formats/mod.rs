//! The formats of settings files. Each is read as its own tool reads it, and written again without
//! its comments, where old tokens tend to linger.

pub mod format;
mod gradle;
mod lines;
mod trees;

/// Is given each setting's key and value. It returns the value for the copy, or `None` to drop it.
pub type Edit<'a> = &'a mut dyn FnMut(&str, &str) -> Option<String>;

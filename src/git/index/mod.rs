//! Git's index.

mod entry;
mod file;
mod split;
mod trees;

pub use self::entry::{Entry, is_valid_path, same_content};
pub use self::file::{Index, LARGEST, rewrite};

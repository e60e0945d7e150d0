//! Git's index.

mod entry;
mod file;
mod revisions;
mod split;
mod trees;

pub use self::entry::{Entry, is_valid_path, same_content, stage_the_same};
pub use self::file::{Index, LARGEST, rewrite};
pub use self::revisions::{Edit, Revisions};

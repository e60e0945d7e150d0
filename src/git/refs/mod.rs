//! Refs and their logs, in files or in reftables.

mod packed;
mod reftable;
mod stack;
mod store;
mod values;

pub use self::packed::{packed_target, parse_packed};
pub use self::reftable::Table;
pub use self::stack::{LIST, Stack};
pub use self::store::{Advance, LARGEST, RefStore, Snapshot};
pub use self::values::{LogLine, Target, is_valid_name};

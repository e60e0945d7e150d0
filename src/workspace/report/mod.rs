//! The exit report: what changed, and which of it deserves a look.

mod baseline;
mod change;
mod classify;
pub mod hidden_text;
pub mod notable;
mod private_writes;
mod summary;

pub use self::baseline::Baseline;
pub use self::change::{ChangeKind, FileChange};
pub use self::classify::classify;
pub use self::private_writes::private_writes;
pub use self::summary::{Summary, summarize};

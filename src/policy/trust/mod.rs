//! What the user has accepted of a project: its policy files and its harness plugins.

mod imports;
mod plugins;
mod record;
mod review;
mod snapshot;
mod worktrees;

pub use self::plugins::has_hidden_plugins;
pub(super) use self::plugins::settle_plugins;
pub use self::record::TrustStatus;
pub(super) use self::record::accept_own;
pub use self::review::TrustProposal;
pub use self::snapshot::{Content, FileSet};

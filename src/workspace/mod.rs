//! Protected files, the exit report, and the changes that wait for `apply`.

pub mod files;
mod git;
mod recovery;
mod report;
pub mod review;
mod session;
mod show;
mod sweep;
mod tracked;
pub mod unified;
mod watch;

pub use self::files::transfer::remove_tree;
pub use self::git::named::NamedFiles;
pub use self::recovery::{holds_pending_work, recover, recover_here, time_of_recovery};
pub use self::session::{ExitReport, Setup, Watch, open, plan, watch_granted};
pub use self::sweep::record::gains_steering_lines;
pub use self::tracked::denied_but_committed;

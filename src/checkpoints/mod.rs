//! Checkpoints of the workspace and of git's state, and `undo`.
//!
//! A run keeps only what changed from one checkpoint to the next ([`timeline`]). Contents lie in a
//! store for each project, under the names that git gives blobs, so a file that git already holds
//! needs no copy until it changes. No program is run here, and no link is followed.

mod collect;
mod content;
mod diff;
mod format;
mod git;
mod guarded;
mod ignore;
mod index;
mod node;
mod opened;
mod pins;
mod planner;
mod quiet;
mod reach;
mod recorder;
mod restore;
mod scan;
mod scope;
mod service;
mod snapshot;
mod store;
mod timeline;
mod undo;

pub use self::collect::collect_garbage;
pub use self::opened::Checkpointed;
pub use self::service::open;
pub use self::timeline::Timeline;
pub use self::undo::Undo;

//! The changes that wait for `apply`: all of them under `--review`, and otherwise those in held
//! directories and in quarantine.
//!
//! ```text
//! RUN/review.json            what was overlaid; it stays once the changes are settled
//! RUN/review/N/upper         the box's files for layer N, as an overlay keeps them
//! RUN/review/changes.json    the changes still pending, each with the host's file as it was
//! RUN/quarantine/N-NAME      what the sweep moved; each is one more layer
//! ```

mod advice;
mod apply;
mod conflicts;
mod diff;
mod hidden_edits;
mod install;
mod open;
mod overlay;
mod quarantined;
mod scan;
mod select;
mod store;
mod tips;

pub use self::hidden_edits::{HiddenEdits, own_place};
pub use self::open::{discard, quarantine_of, runs_here};
pub use self::overlay::{plan, prepare};
pub use self::select::Item;
pub use self::store::{Review, is_pending, store};

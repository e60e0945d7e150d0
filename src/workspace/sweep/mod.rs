//! Settles what the box planted where no mount could stop it. It moves files, and deletes none.

mod clones;
mod config;
mod dotenv;
pub mod pending;
mod protected;
mod quarantine;
pub mod record;
mod repositories;
mod run;
mod state;

pub use self::quarantine::{Quarantine, Quarantined};
pub use self::state::{Disposition, Sweep, SweepFinding, describe};

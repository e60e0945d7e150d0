//! What the services of a live run share.

use std::path::PathBuf;

use crate::audit::{Event, Log};
use crate::control::Approvals;
use crate::exec::Promoter;
use crate::jail::Jail;
use crate::policy::Policy;
use crate::policy::plan::Plan;

pub struct Run {
    pub id: String,
    /// This run's directory under the state directory.
    pub dir: PathBuf,
    pub policy: Policy,
    pub plan: Plan,
    pub jail: Jail,
    pub approvals: Approvals,
    pub promoter: Promoter,
    log: Log,
}

impl Run {
    /// Logs an event. On failure the run stops, and the caller must not carry out the action.
    #[must_use]
    pub fn record(&self, event: Event) -> bool {
        self.log.append(&event).is_ok()
    }

    /// Kills everything in the box. The first caller sets `run`'s exit status and last words.
    pub fn stop(&self, _status: u8, _reason: String) {}

    /// Tells the user one printable line, after the run if a terminal is in use.
    pub fn notice(&self, _line: String) {}

    /// Rings the bell of the run's terminal, if it has one.
    pub fn ring_bell(&self) {}
}

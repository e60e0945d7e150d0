//! The audit log: the event type, the hash chain, and reading it back.

mod event;

use std::path::Path;

use anyhow::Result;

pub use event::*;

/// Appends to one run's log, from any thread.
pub struct Log;

impl Log {
    pub fn create(_run_dir: &Path) -> Result<Self> {
        Ok(Self)
    }

    pub fn append(&self, _event: &Event) -> std::io::Result<()> {
        Ok(())
    }
}

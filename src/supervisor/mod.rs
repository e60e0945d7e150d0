//! One run's lifetime.

pub mod limits;
mod run;

use std::ffi::OsString;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use anyhow::{Result, bail};

pub use run::Run;

/// Serves `agentbox enter` on a control connection that asked for it, until the command ends.
pub fn serve_enter(_run: &Arc<Run>, _connection: UnixStream) -> Result<()> {
    bail!("not built yet")
}

/// The other end of [`serve_enter`]: runs a command (a shell if empty) and returns its exit status.
pub fn enter(_connection: UnixStream, _command: Vec<OsString>) -> Result<u8> {
    bail!("not built yet")
}

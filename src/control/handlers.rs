//! What the sockets' requests need from other services.

use std::fs::File;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::policy::grant::Grant;
use crate::tier::Tier;

pub trait Handlers: Send + Sync {
    /// Seals a file for a caller of this tier, and returns the copy's path in the box.
    fn promote(&self, tier: Tier, file: File) -> Result<PathBuf>;
    /// Takes over a connection that asked to enter the box.
    fn enter(&self, socket: UnixStream);
    fn grant(&self, grants: &[Grant], always: bool) -> Result<Given>;
    /// Opens a login page in the user's browser.
    fn open(&self, address: &str) -> Result<()>;
}

/// The outcome of some grants, in printable lines.
#[derive(Default, Serialize, Deserialize)]
pub struct Given {
    /// One for each.
    pub lines: Vec<String>,
    /// What the user might not expect.
    pub notes: Vec<String>,
}

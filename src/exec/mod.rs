//! The seccomp listener: promotion, the sealed store, tier changes.

use std::fs::File;
use std::path::PathBuf;

use anyhow::{Result, bail};

use crate::policy::Tier;
use crate::supervisor::Run;

pub struct Promoter;

/// `agentbox promote`: seals a file that the box opened for reading, and returns the copy's path in
/// the box. It applies `exec.request`, logs, and may block.
pub fn promote_on_request(_run: &Run, _tier: Tier, _file: File) -> Result<PathBuf> {
    bail!("not built yet")
}

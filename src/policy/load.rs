//! Reads the layers and merges them.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, bail};

use super::{Mode, Policy};

/// What the command line asks for.
#[derive(Debug, Clone, Default)]
pub struct Request {
    pub command: Vec<OsString>,
    pub policy: Option<PathBuf>,
    pub profiles: Vec<String>,
    pub workspace: Option<PathBuf>,
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub execute: Vec<PathBuf>,
    pub allow: Vec<String>,
    pub host_ports: Vec<u16>,
    pub publish: Vec<u16>,
    pub env: Vec<String>,
    pub mode: Mode,
}

pub fn load(_request: &Request) -> Result<Policy> {
    bail!("not built yet")
}

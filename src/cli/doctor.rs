//! `agentbox doctor`

use anyhow::{Result, bail};

#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn main(_args: Args) -> Result<u8> {
    bail!("not built yet")
}

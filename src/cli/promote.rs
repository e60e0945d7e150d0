//! `agentbox promote`

use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use anyhow::Result;

use crate::control::client;

/// In a box: make a sealed copy of a program that may run, and print its path
///
/// Nothing that the box can write may run. Files that match `exec.promote` are promoted when they are
/// first run; this promotes any other, if `exec.request` lets it. The copy is hashed and logged, and
/// doesn't follow later changes to the file.
///
/// Examples:
///   "$(agentbox promote ./a.out)" --flag
///   gdb "$(agentbox promote target/debug/app)"
#[derive(Debug, clap::Args)]
#[command(verbatim_doc_comment)]
pub struct Args {
    /// The program or library
    file: PathBuf,
}

pub fn main(args: Args) -> Result<u8> {
    let mut line = client::promote(&args.file)?.into_os_string().into_vec();
    line.push(b'\n');
    super::output::print(line)?;
    Ok(0)
}

//! `agentbox man`

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Command;
use clap_mangen::Man;

use crate::text::{printable, printable_path};

/// Print a man page, or write them all to a directory
///
/// Examples:
///   agentbox man run | man -l -
///   agentbox man --dir ~/.local/share/man/man1
#[derive(Debug, clap::Args)]
#[command(verbatim_doc_comment)]
pub struct Args {
    /// The subcommand whose page to print [default: the overview]
    #[arg(conflicts_with = "dir")]
    command: Option<String>,
    /// Write every page to this directory
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
}

pub fn main(args: Args, top: clap::Command) -> Result<u8> {
    if let Some(dir) = args.dir {
        write_pages(&top, &dir).with_context(|| format!("cannot write to {}", printable_path(&dir)))?;
        return Ok(0);
    }
    let command = match &args.command {
        Some(name) => top
            .find_subcommand(name)
            .with_context(|| format!("no command is named {}: see `agentbox --help`", printable(name)))?,
        None => &top,
    };
    super::output::print(render(command)?)?;
    Ok(0)
}

fn write_pages(top: &Command, dir: &Path) -> Result<()> {
    fs::create_dir_all(dir)?;
    for command in top.get_subcommands().filter(|command| !command.is_hide_set()).chain([top]) {
        fs::write(dir.join(Man::new(command.clone()).get_filename()), render(command)?)?;
    }
    Ok(())
}

fn render(command: &Command) -> Result<Vec<u8>> {
    let mut page = Vec::new();
    Man::new(command.clone()).source(concat!("agentbox ", env!("CARGO_PKG_VERSION"))).render(&mut page)?;
    Ok(page)
}

//! `agentbox grant`

use std::num::NonZeroU16;
use std::path::PathBuf;

use anyhow::Result;

use super::output::say;
use crate::control::{client, user_socket};
use crate::policy::Host;
use crate::policy::grant::Grant;
use crate::runs;

/// Open a host, a port or a path to a live run
///
/// Each flag means what it means to `run`, and no `deny` gives way. Exits 1 with the reason if
/// something can't be granted. In the run's own terminal, Ctrl-\ opens a menu that does the same.
///
/// Examples:
///   agentbox grant --allow docs.rs
///   agentbox grant --host-port 5432 --always
///   agentbox grant 3fa9c2d1 --publish 5173 --write ~/src/library
#[derive(Debug, clap::Args)]
#[command(verbatim_doc_comment)]
#[command(group = clap::ArgGroup::new("what").required(true).multiple(true))]
pub struct Args {
    /// The run's id, or the start of it [default: this workspace's only live run]
    run: Option<String>,
    /// Let the box connect to this host (ports 80 and 443 unless one is given)
    #[arg(long, value_name = "HOST[:PORT]", group = "what")]
    allow: Vec<String>,
    /// Make this loopback port of the host reachable in the box
    #[arg(long, value_name = "N", group = "what")]
    host_port: Vec<NonZeroU16>,
    /// Make this loopback port of the box reachable on the host
    #[arg(long, value_name = "N", group = "what")]
    publish: Vec<NonZeroU16>,
    /// Let the box read this path
    #[arg(long, value_name = "PATH", group = "what")]
    read: Vec<PathBuf>,
    /// Let the box write this path; it is never executable
    #[arg(long, value_name = "PATH", group = "what")]
    write: Vec<PathBuf>,
    /// Also save it in your own settings for this project
    #[arg(long)]
    always: bool,
}

pub fn main(args: Args) -> Result<u8> {
    client::refuse_in_box("grant")?;
    let host = Host::current()?;
    let absolute = |path: &PathBuf| Grant::absolute(path, &host.cwd, &host.dirs.home);
    let mut grants: Vec<_> = args.allow.into_iter().map(Grant::Allow).collect();
    grants.extend(args.host_port.into_iter().map(Grant::HostPort));
    grants.extend(args.publish.into_iter().map(Grant::Publish));
    for path in &args.read {
        grants.push(Grant::Read(absolute(path)?));
    }
    for path in &args.write {
        grants.push(Grant::Write(absolute(path)?));
    }
    let run = runs::named_or_only_live(&host.dirs, args.run.as_deref())?;
    let given = user_socket::grant(&run, grants, args.always)?;
    given.lines.iter().chain(&given.notes).for_each(say);
    Ok(0)
}

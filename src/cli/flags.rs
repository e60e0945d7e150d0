//! The flags that shape a policy, shared by `run`, `check` and `why`.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::policy::{Mode, Request};

#[derive(Debug, clap::Args)]
pub struct PolicyFlags {
    /// Use this policy in place of the project's agentbox.toml
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Add a built-in profile
    #[arg(long, value_name = "NAME")]
    profile: Vec<String>,
    /// The writable project directory [default: the git top level, else the current directory]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// Let the box read this path
    #[arg(long, value_name = "PATH")]
    read: Vec<PathBuf>,
    /// Let the box write this path; it is never executable
    #[arg(long, value_name = "PATH")]
    write: Vec<PathBuf>,
    /// Let the box run programs from this path; it is never writable
    #[arg(long, value_name = "PATH")]
    execute: Vec<PathBuf>,
    /// Let the box connect to this host (ports 80 and 443 unless one is given)
    #[arg(long, value_name = "HOST[:PORT]")]
    allow: Vec<String>,
    /// Make this loopback port of the host reachable in the box
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    host_port: Vec<u16>,
    /// Make this loopback port of the box reachable on the host
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    publish: Vec<u16>,
    /// Pass a variable in, or set one
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// Make the workspace and every write grant read-only
    #[arg(long, conflicts_with = "review")]
    plan: bool,
    /// Hold changes to the workspace until `agentbox apply`
    #[arg(long)]
    review: bool,
    /// Start with empty homes and keep nothing of them
    #[arg(long)]
    ephemeral: bool,
    /// Keep what `agentbox undo` needs [default: for a harness]
    #[arg(long, conflicts_with_all = ["plan", "review"])]
    checkpoints: bool,
    /// Put the box behind a second kernel, in a VM (experimental)
    #[arg(long)]
    vm: bool,
}

impl PolicyFlags {
    pub fn into_request(self, command: Vec<OsString>) -> Request {
        Request {
            command,
            policy: self.policy,
            profiles: self.profile,
            workspace: self.workspace,
            read: self.read,
            write: self.write,
            execute: self.execute,
            allow: self.allow,
            host_ports: self.host_port,
            publish: self.publish,
            env: self.env,
            checkpoints: self.checkpoints,
            mode: Mode { plan: self.plan, review: self.review, ephemeral: self.ephemeral, vm: self.vm },
        }
    }
}

//! What `agentbox grant` and the menu add to a live run's policy.

use std::fmt;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::network::{Endpoint, HostPattern, forwarded_ports};
use super::values::Anchors;
use super::{List, Origin, Policy, Sourced};
use crate::paths::as_bytes;
use crate::text::{printable, printable_path};

pub const ORIGIN: Origin = Origin::Flag("agentbox grant");

/// Each means what the flag of its name means to `run`. Paths are absolute.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Grant {
    Allow(String),
    HostPort(NonZeroU16),
    Publish(NonZeroU16),
    Read(#[serde(with = "as_bytes")] PathBuf),
    Write(#[serde(with = "as_bytes")] PathBuf),
}

impl Grant {
    /// A path as the user typed it in `base`.
    pub fn absolute(path: &Path, base: &Path, home: &Path) -> Result<PathBuf> {
        Anchors { base, home }.path(path)
    }

    pub fn flag(&self) -> &'static str {
        match self {
            Self::Allow(_) => "allow",
            Self::HostPort(_) => "host-port",
            Self::Publish(_) => "publish",
            Self::Read(_) => "read",
            Self::Write(_) => "write",
        }
    }

    /// Printable.
    pub fn value(&self) -> String {
        match self {
            Self::Allow(host) => printable(host),
            Self::HostPort(port) | Self::Publish(port) => port.to_string(),
            Self::Read(path) | Self::Write(path) => printable_path(path),
        }
    }

    /// Fails where the grant could have no effect, or contradicts the policy. A path is checked by the plan.
    pub fn add_to(&self, policy: &mut Policy) -> Result<()> {
        fn add<T: PartialEq>(list: &mut List<T>, value: T) {
            if !list.iter().any(|entry| entry.value == value && entry.origin.is_users()) {
                list.push(Sourced { value, origin: ORIGIN });
            }
        }
        const LOOP: &str = "it would be both published and a host port, which is a loop";
        match self {
            Self::Allow(host) => {
                let pattern: HostPattern = host.parse()?;
                ensure!(
                    !pattern.is_loopback(),
                    "that is the box's own loopback: --host-port reaches the host's"
                );
                refuse_denied(policy, &pattern)?;
                add(&mut policy.network.allow, pattern);
            }
            Self::HostPort(port) => {
                refuse_denied(policy, &Endpoint { host: "localhost".into(), port: port.get() }.pattern())?;
                ensure!(policy.network.publish.iter().all(|entry| entry.value != port.get()), LOOP);
                add(&mut policy.network.host_ports, port.get());
            }
            Self::Publish(port) => {
                ensure!(forwarded_ports(policy, policy.top_tier()).all(|entry| entry.0 != port.get()), LOOP);
                add(&mut policy.network.publish, port.get());
            }
            Self::Read(path) => add(&mut policy.filesystem.read, path.clone()),
            Self::Write(path) => {
                ensure!(!policy.mode.plan, "the run has --plan, under which nothing is writable");
                add(&mut policy.filesystem.write, path.clone());
            }
        }
        Ok(())
    }
}

/// A `deny` that covers only part of a grant goes on holding for that part.
fn refuse_denied(policy: &Policy, pattern: &HostPattern) -> Result<()> {
    let covers = |denied: &&Sourced<HostPattern>| {
        denied.value.includes_hosts_of(pattern)
            && denied.value.port().is_none_or(|port| pattern.ports() == [port])
    };
    match policy.network.deny.iter().find(covers) {
        Some(Sourced { value, origin }) => {
            bail!("network.deny has {value} ({origin}), and no grant overrides that")
        }
        None => Ok(()),
    }
}

/// What it lets happen, in one printable line.
impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = self.value();
        match self {
            Self::Allow(_) => write!(f, "connect to {value}"),
            Self::HostPort(_) => write!(f, "connect to port {value} of your machine"),
            Self::Publish(_) => write!(f, "publish port {value}"),
            Self::Read(_) => write!(f, "read {value}"),
            Self::Write(_) => write!(f, "write {value}"),
        }
    }
}

//! Which of private data, untrusted input and a way out a policy combines. With all three, text that
//! the agent reads can tell it to send what it knows to a stranger.

use std::fmt;

use serde::Serialize;

use super::rows::{distinct, row};
use super::warnings;
use crate::policy::network::Rule;
use crate::policy::plan::Action;
use crate::policy::{Permission, Policy};
use crate::text::printable_path;

#[derive(Debug, Serialize)]
pub struct Risks {
    private_data: Vec<String>,
    untrusted_input: Vec<String>,
    way_out: Vec<String>,
    /// These carry data only to an operator whom the policy chose to trust.
    narrow_way_out: Vec<String>,
    combines_all_three: bool,
}

impl Risks {
    pub fn of(policy: &Policy) -> Self {
        let (way_out, narrow_way_out) = ways_out(policy);
        Self {
            private_data: private_data(policy),
            untrusted_input: untrusted_input(policy),
            // The workspace is always both private and untrusted.
            combines_all_three: !way_out.is_empty(),
            way_out,
            narrow_way_out,
        }
    }
}

fn private_data(policy: &Policy) -> Vec<String> {
    let mut found = vec!["the workspace".to_owned()];
    let filesystem = &policy.filesystem;
    let grants = filesystem.read.iter().chain(&filesystem.write).chain(&filesystem.execute);
    let outside =
        grants.filter(|grant| grant.origin.is_users() && !grant.value.starts_with(&policy.workspace));
    found.extend(outside.map(|grant| printable_path(&grant.value)));
    for name in [".env", ".env.local", ".env.production", ".netrc"] {
        let path = policy.workspace.join(name);
        if path.exists() && !warnings::is_shielded(policy, &path, Action::Read) {
            found.push(format!("{name} (filesystem.deny would hide it)"));
        }
    }
    found.extend(warnings::passed_credentials(policy).map(|(name, _)| format!("${name}")));
    let held = policy.secrets.iter().filter(|(_, secret)| secret.origin.is_users());
    found.extend(held.map(|(name, _)| format!("what {name} gives access to")));
    found.extend(policy.git.ssh_key.iter().map(|_| "what git.ssh_key gives access to".to_owned()));
    found.extend(local_services(policy));
    found
}

fn untrusted_input(policy: &Policy) -> Vec<String> {
    let network = &policy.network;
    let hosts =
        network.allow.iter().map(|entry| &entry.value).chain(network.rules.iter().map(|it| &it.value.host));
    let mut found = vec!["whatever others wrote in the workspace".to_owned()];
    found.extend(distinct(hosts.map(ToString::to_string)));
    found
}

fn ways_out(policy: &Policy) -> (Vec<String>, Vec<String>) {
    let network = &policy.network;
    let only_downloads = |rule: &Rule| {
        !rule.methods.is_empty() && rule.methods.iter().all(|method| method == "GET" || method == "HEAD")
    };
    // A built-in profile's other requests, such as git's fetch, were chosen because they publish nothing.
    let (fetching, sending): (Vec<_>, Vec<_>) = network.rules.iter().partition(|rule| {
        rule.value.host.single_host().is_some() && (only_downloads(&rule.value) || !rule.origin.is_users())
    });

    let mut wide = distinct(network.allow.iter().map(|entry| format!("any request to {}", entry.value)));
    wide.extend(distinct(sending.iter().map(|rule| format!("uploads to {}", rule.value.host))));
    wide.extend(local_services(policy));
    let outside = writable(policy).filter(|path| !path.starts_with(&policy.workspace));
    wide.extend(outside.map(|path| format!("files in {}", printable_path(path))));

    let mut narrow = distinct(fetching.iter().map(|rule| format!("requests to {}", rule.value.host)));
    let harness_hosts = policy.harness.iter().flat_map(|harness| &harness.allow);
    narrow.extend(distinct(harness_hosts.map(|entry| format!("the harness to {}", entry.value))));
    narrow.extend(network.publish.iter().map(|port| format!("pages that you open on port {}", port.value)));
    if network.unlisted.value == Permission::Ask {
        narrow.push("hosts that you approve".to_owned());
    }
    (wide, narrow)
}

fn local_services(policy: &Policy) -> impl Iterator<Item = String> {
    let ports = policy.network.host_ports.iter().map(|port| format!("the host's port {}", port.value));
    ports.chain(policy.host_commands.keys().map(|name| format!("the host command {name}")))
}

impl fmt::Display for Risks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Risks")?;
        row(f, "  private data:   ", &self.private_data)?;
        row(f, "  untrusted input:", &self.untrusted_input)?;
        row(f, "  a way out:      ", &self.way_out)?;
        if !self.narrow_way_out.is_empty() {
            row(f, "  narrow ways out:", &self.narrow_way_out)?;
        }
        f.write_str(match (self.combines_all_three, self.narrow_way_out.is_empty()) {
            (true, _) => {
                "  This policy combines all three: text that the agent reads can tell it to send private data\n  \
                 away. Replace open hosts with [[network.rule]] entries, or grant less to read.\n"
            }
            (false, false) => "  Only narrow ways lead out: what is sent goes to those hosts, so you rely on their operators.\n",
            (false, true) => "  There is no way out, but through the changes that the agent leaves in the workspace.\n",
        })
    }
}

/// The host's paths that the box may write.
pub fn writable(policy: &Policy) -> impl Iterator<Item = &std::path::Path> {
    let granted = policy.filesystem.write.iter().map(|grant| grant.value.as_path());
    [policy.workspace.as_path()].into_iter().chain(granted).filter(|_| !policy.mode.plan)
}

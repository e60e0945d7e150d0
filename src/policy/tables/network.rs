//! `[network]`

use std::net::IpAddr;
use std::num::NonZeroU16;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use ipnet::IpNet;
use serde::Deserialize;
use serde_json::{Value, json};

use super::keys::{Context, as_is, host, path, port, table};
use super::shapes::{ByName, Denials, Many, One, raw};
use super::shown::Shown;
use crate::policy::network::{HostPattern, Rule};
use crate::policy::origin::Permission;
use crate::policy::values;
use crate::policy::written::DenyAsk;

table! {
    /// What the box may connect to.
    struct Network("network") {
        /// Hosts that are wholly open. Without a port: 80 and 443.
        allow: Many<String, HostPattern> = host,
        /// Hosts that are closed, whatever else allows them.
        deny: Denials<String, HostPattern> = host,
        /// What happens to any other host.
        unlisted: One<DenyAsk, Permission> = as_is,
        /// Loopback, private and link-local ranges that allowed names may resolve to.
        private: Many<String, IpNet> = |_, text| values::address_range(text),
        /// Fixed addresses by host name. Such a name still needs `allow`.
        hosts: ByName<String, String, IpAddr> = fixed_address,
        /// PEM files with more roots for upstream TLS.
        ca_files: Many<String, PathBuf> = path,
        /// Whether every request is decrypted and logged.
        inspect: One<bool, bool> = as_is,
        /// Loopback ports of the host that are reachable in the box.
        host_ports: Many<NonZeroU16, u16> = port,
        /// Loopback ports of the box that are reachable on the host's loopback.
        publish: Many<NonZeroU16, u16> = port,
        /// Each allows a host for matching requests only.
        rules as "rule": Many<WrittenRule, Rule> = rule,
    }
}

#[derive(Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct WrittenRule {
    /// A host, with an optional port.
    pub host: String,
    /// HTTP methods. Absent: all.
    pub methods: Option<Vec<String>>,
    /// Globs of URL paths. Absent: all.
    pub paths: Option<Vec<String>>,
    /// Globs of the refs that git may push. Absent: none.
    pub push: Option<Vec<String>>,
}

raw!(WrittenRule);

impl Shown for Rule {
    fn shown(&self) -> Value {
        json!({ "host": self.host.shown(), "methods": self.methods, "paths": self.paths, "push": self.push })
    }
}

/// The name comes back in lower case.
fn fixed_address(_: &Context<'_>, name: &str, address: &str) -> Result<(String, IpAddr)> {
    ensure!(!name.contains(['*', ':', '/']), "it must be one host's name, without a port");
    name.parse::<HostPattern>()?;
    Ok((name.trim().trim_end_matches('.').to_lowercase(), values::address(address)?))
}

fn rule(_: &Context<'_>, written: &WrittenRule) -> Result<Rule> {
    // An empty list reads as "none", and must not turn into "all".
    let unless_empty = |key: &str, list: &Option<Vec<String>>| match list {
        Some(list) if list.is_empty() => bail!("`{key}` is empty: list some, or leave it out to match all"),
        list => Ok(list.clone().unwrap_or_default()),
    };
    let (methods, paths) =
        (unless_empty("methods", &written.methods)?, unless_empty("paths", &written.paths)?);
    Rule::new(written.host.parse()?, methods, paths, written.push.clone().unwrap_or_default())
}

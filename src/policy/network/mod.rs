//! Which connections and requests the policy allows.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Result, bail};
use ipnet::IpNet;

use super::{List, Permission, Policy, Sourced, Tier, Verdict};

#[derive(Debug, Clone, Default)]
pub struct Network {
    pub allow: List<HostPattern>,
    pub deny: List<HostPattern>,
    /// `Deny` or `Ask`.
    pub unlisted: Sourced<Permission>,
    pub private: List<IpNet>,
    /// By lower-case name.
    pub hosts: BTreeMap<String, Sourced<IpAddr>>,
    pub ca_files: List<PathBuf>,
    pub inspect: Sourced<bool>,
    pub host_ports: List<u16>,
    pub publish: List<u16>,
    pub rules: List<Rule>,
}

/// `example.com`, `*.example.org:8443` and the like.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HostPattern(String);

impl FromStr for HostPattern {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(Self(text.to_owned()))
    }
}

impl std::fmt::Display for HostPattern {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

/// One `[[network.rule]]`. An empty `methods` or `paths` matches all.
#[derive(Debug, Clone)]
pub struct Rule {
    pub host: HostPattern,
    pub methods: Vec<String>,
    pub paths: Vec<String>,
    pub push: Vec<String>,
}

impl Rule {
    pub fn new(
        host: HostPattern,
        methods: Vec<String>,
        paths: Vec<String>,
        push: Vec<String>,
    ) -> Result<Self> {
        Ok(Self { host, methods, paths, push })
    }
}

/// The answer of `why net`.
pub fn explain_url(_policy: &Policy, _tier: Tier, _method: &str, _url: &str) -> Result<Verdict> {
    bail!("not built yet")
}

/// Settings that are valid but do less than they seem to.
pub fn warnings(_policy: &Policy) -> Vec<String> {
    Vec::new()
}

/// The loader's last step: adds what secrets' `base_url` variables imply, and refuses network and
/// secret settings that contradict each other.
pub fn complete(_policy: &mut Policy) -> Result<()> {
    Ok(())
}

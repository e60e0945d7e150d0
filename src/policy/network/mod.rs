//! Which connections and requests the policy allows.

mod complete;
mod host;
mod path;
mod reach;
mod rule;
mod url;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;

use ipnet::IpNet;

pub use complete::{base_url, complete, warnings};
pub use host::{Endpoint, HostPattern, is_loopback_host, normalize_host, split_authority};
pub use path::{Ambiguity, RequestPath, percent_decode, wildcard_matches};
pub use reach::{
    Reach, address_refusal, explain_url, forwarded_ports, is_private, is_telemetry, judge_request, listed,
    reach, unlisted,
};
pub use rule::Rule;
pub use url::Url;

use super::{List, Permission, Sourced};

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

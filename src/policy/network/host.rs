//! Host names, and the patterns that match them.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use anyhow::{Result, bail};

use crate::text::printable;

const WEB_PORTS: [u16; 2] = [80, 443];

/// The one spelling of a name or an address: lower case, with no last dot and no brackets.
pub fn normalize_host(text: &str) -> Option<String> {
    if let Some(inner) = text.strip_prefix('[') {
        return Some(inner.strip_suffix(']')?.parse::<Ipv6Addr>().ok()?.to_canonical().to_string());
    }
    if let Ok(address) = text.parse::<IpAddr>() {
        return Some(address.to_canonical().to_string());
    }
    let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'))
    };
    // The C library reads `2130706433` and `0x7f.1` as addresses.
    let last = name.rsplit('.').next()?;
    let is_number = last.starts_with("0x") || last.bytes().all(|byte| byte.is_ascii_digit());
    (name.len() <= 253 && name.split('.').all(is_label) && !is_number).then_some(name)
}

/// Whether a normalised host is one of the usual spellings of "this machine".
pub fn is_loopback_host(host: &str) -> bool {
    matches!(host, "localhost" | "127.0.0.1" | "::1")
}

/// Splits `HOST[:PORT]`, leaving the host as written. `None` if the port is no port.
pub fn split_authority(text: &str) -> Option<(&str, Option<u16>)> {
    match text.rsplit_once(':') {
        Some((host, port)) if !host.contains(':') || host.ends_with(']') => {
            let digits = port.bytes().all(|byte| byte.is_ascii_digit());
            Some((host, Some(port.parse().ok().filter(|&port| digits && port != 0)?)))
        }
        _ => Some((text, None)),
    }
}

/// Where a connection goes.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Endpoint {
    /// Normalised.
    pub host: String,
    pub port: u16,
}

impl Endpoint {
    /// Reads `HOST[:PORT]`.
    pub fn parse(authority: &str, default_port: u16) -> Option<Self> {
        let (host, port) = split_authority(authority)?;
        Some(Self { host: normalize_host(host)?, port: port.unwrap_or(default_port) })
    }

    pub fn address(&self) -> Option<IpAddr> {
        self.host.parse().ok()
    }

    pub fn is_web_port(&self) -> bool {
        WEB_PORTS.contains(&self.port)
    }

    /// The `allow` entry that a user would write for it.
    pub fn pattern(&self) -> HostPattern {
        HostPattern { hosts: Hosts::One(self.host.clone()), port: (!self.is_web_port()).then_some(self.port) }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        HostPattern::from(self.clone()).fmt(f)
    }
}

/// `example.com`, `*.example.org:8443` and the like.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HostPattern {
    hosts: Hosts,
    port: Option<u16>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Hosts {
    One(String),
    /// Every name that ends in this suffix, which starts with a dot.
    Below(String),
    All,
}

impl HostPattern {
    pub fn matches_host(&self, host: &str) -> bool {
        match &self.hosts {
            Hosts::One(name) => name == host || (is_loopback_host(name) && is_loopback_host(host)),
            Hosts::Below(suffix) => host.ends_with(suffix),
            Hosts::All => true,
        }
    }

    /// As a grant, where no port means 80 and 443.
    pub fn opens(&self, endpoint: &Endpoint) -> bool {
        self.matches_host(&endpoint.host) && self.ports().contains(&endpoint.port)
    }

    /// As a filter on what grants opened, where no port means every port.
    pub fn covers(&self, endpoint: &Endpoint) -> bool {
        self.matches_host(&endpoint.host) && self.port.is_none_or(|port| port == endpoint.port)
    }

    /// The ports that it opens.
    pub fn ports(&self) -> &[u16] {
        if self.port.is_some() { self.port.as_slice() } else { &WEB_PORTS }
    }

    /// The port, if one was written.
    pub fn port(&self) -> Option<u16> {
        self.port
    }

    /// The host, unless it has a wildcard.
    pub fn single_host(&self) -> Option<&str> {
        match &self.hosts {
            Hosts::One(name) => Some(name),
            _ => None,
        }
    }

    pub fn is_loopback(&self) -> bool {
        self.single_host().is_some_and(is_loopback_host)
    }

    pub fn matches_every_host(&self) -> bool {
        self.hosts == Hosts::All
    }

    /// Whether every host of `other` is one of its own, ports aside.
    pub fn includes_hosts_of(&self, other: &Self) -> bool {
        match (&self.hosts, &other.hosts) {
            (_, Hosts::One(name)) | (Hosts::Below(_), Hosts::Below(name)) => self.matches_host(name),
            _ => self.matches_every_host(),
        }
    }
}

impl From<Endpoint> for HostPattern {
    fn from(endpoint: Endpoint) -> Self {
        Self { hosts: Hosts::One(endpoint.host), port: Some(endpoint.port) }
    }
}

impl FromStr for HostPattern {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.contains('@') {
            bail!("a host can't have a user name or a password: write only what follows the @");
        }
        let shown = printable(text);
        let text = text.trim();
        let (scheme, rest) = text.split_once("://").unwrap_or(("", text));
        let authority = rest.trim_end_matches('/');
        if authority.parse::<ipnet::IpNet>().is_ok() {
            bail!("`{shown}` is a range: name each host, and put the range in network.private");
        }
        if authority.contains(['/', '?', '#']) {
            bail!("`{shown}` has a path: write the host alone, or limit paths with a [[network.rule]]");
        }
        let Some((host, mut port)) = split_authority(authority) else {
            bail!("`{shown}` has no valid port: write HOST or HOST:PORT, with a port from 1 to 65535");
        };
        match scheme.to_ascii_lowercase().as_str() {
            "" | "http" | "https" | "ws" | "wss" => {}
            "ssh" => port = port.or(Some(22)),
            _ if port.is_some() => {}
            _ => bail!("`{shown}` needs a port: write HOST:PORT"),
        }
        let is_name = |name: &String| name.parse::<IpAddr>().is_err();
        let hosts = match host.strip_prefix("*.") {
            _ if host == "*" => Some(Hosts::All),
            Some(parent) => {
                normalize_host(parent).filter(is_name).map(|name| Hosts::Below(format!(".{name}")))
            }
            None => normalize_host(host).map(Hosts::One),
        };
        match hosts {
            Some(hosts) => Ok(Self { hosts, port }),
            None if !host.is_ascii() => bail!("`{shown}` isn't ASCII: write the name's xn-- form"),
            None if host.contains('*') || host.starts_with('.') => {
                bail!("`{shown}` is no host pattern: a wildcard is a whole first label, as in *.example.com")
            }
            None => bail!("`{shown}` is no host: write a name such as example.com, or an address"),
        }
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.hosts {
            Hosts::One(address) if address.contains(':') => write!(f, "[{address}]")?,
            Hosts::One(name) => f.write_str(name)?,
            Hosts::Below(suffix) => write!(f, "*{suffix}")?,
            Hosts::All => f.write_str("*")?,
        }
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn opens(pattern: &str, authority: &str) -> bool {
        pattern.parse::<HostPattern>().unwrap().opens(&Endpoint::parse(authority, 443).unwrap())
    }

    #[test]
    fn hosts_as_people_paste_them_have_one_spelling() {
        for (written, meant) in [
            ("Example.COM", "example.com"),
            (" https://example.com/ ", "example.com"),
            ("example.com.:8443", "example.com:8443"),
            ("ssh://example.com", "example.com:22"),
            ("*.Example.org", "*.example.org"),
            ("2001:DB8:0::1", "[2001:db8::1]"),
            ("[::ffff:10.0.0.1]:81", "10.0.0.1:81"),
        ] {
            assert_eq!(written.parse::<HostPattern>().unwrap().to_string(), meant);
        }
    }

    #[test]
    fn a_bad_pattern_names_its_cause() {
        for (written, cause) in [
            ("https://example.com/docs", "has a path"),
            ("10.0.0.0/8", "network.private"),
            ("example.com:0", "port"),
            ("example.com:*", "port"),
            ("ex*.com", "wildcard"),
            (".example.com", "wildcard"),
            ("bücher.example", "xn--"),
            ("git@example.com", "user name"),
            ("2130706433", "no host"),
            ("", "no host"),
        ] {
            let error = written.parse::<HostPattern>().unwrap_err().to_string();
            assert!(error.contains(cause), "{written}: {error}");
        }
    }

    #[test]
    fn a_wildcard_matches_whole_labels_below_its_parent() {
        assert!(opens("*.example.org", "a.b.example.org"));
        assert!(!opens("*.example.org", "example.org"));
        assert!(!opens("*.example.org", "badexample.org"));
        assert!(!opens("example.org", "example.org:8443"));
        assert!(!opens("example.org:8443", "example.org"));
    }
}

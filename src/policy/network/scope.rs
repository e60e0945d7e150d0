//! A host, or some paths of one: where a credential may go.

use std::fmt;
use std::str::FromStr;

use anyhow::{Result, ensure};

use super::host::{Endpoint, HostPattern};
use super::path::{RequestPath, percent_decode};
use super::rule::path_pattern;

/// `example.com` or `example.com/api/**`, with the wildcards of a rule's paths.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Scope {
    pub host: HostPattern,
    /// As written, and parsed. `None` is every path.
    path: Option<(String, RequestPath)>,
}

impl Scope {
    pub fn new(host: HostPattern, path: &str) -> Result<Self> {
        Ok(Self { host, path: Some((path.to_owned(), path_pattern(path)?)) })
    }

    pub fn path(&self) -> Option<&str> {
        self.path.as_ref().map(|(written, _)| written.as_str())
    }

    /// Whether every server would take the request to be inside. For granting.
    pub fn covers(&self, endpoint: &Endpoint, path: &str) -> bool {
        self.host.covers(endpoint)
            && self.path.as_ref().is_none_or(|(_, pattern)| {
                RequestPath::parse(path).is_ok_and(|path| path.matches_any(std::slice::from_ref(pattern)))
            })
    }

    /// Whether some server might take the request to be inside. For refusing.
    pub fn may_cover(&self, endpoint: &Endpoint, path: &str) -> bool {
        if !self.host.covers(endpoint) {
            return false;
        }
        match (self.path().and_then(lenient), lenient(path)) {
            (Some(pattern), Some(path)) => path.matches_any(&[pattern]),
            _ => true,
        }
    }
}

/// A path without what routers overlook: case, parameters, empty segments and a format's suffix.
/// `None` if it is ambiguous.
fn lenient(path: &str) -> Option<RequestPath> {
    RequestPath::parse(path).ok()?;
    let decoded = String::from_utf8(percent_decode(path)?).ok()?.to_lowercase();
    let names = decoded.split('/').filter_map(|segment| segment.split(';').next()).map(str::trim);
    let joined = names.filter(|name| !name.is_empty()).collect::<Vec<_>>().join("/");
    RequestPath::parse(&format!("/{}", joined.strip_suffix(".json").unwrap_or(&joined))).ok()
}

impl From<HostPattern> for Scope {
    fn from(host: HostPattern) -> Self {
        Self { host, path: None }
    }
}

impl FromStr for Scope {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let rest = text.split_once("://").map_or(text, |(_, rest)| rest);
        let (host, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let host: HostPattern = host.parse()?;
        ensure!(!host.matches_every_host(), "* would hand a credential to anyone: name the hosts");
        if matches!(path, "" | "/") { Ok(host.into()) } else { Self::new(host, path) }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.host, self.path().unwrap_or(""))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_spelling_of_a_path_is_never_granted_and_always_refused() {
        let scope: Scope = "https://api.test/keys/new".parse().unwrap();
        let endpoint = Endpoint::parse("api.test", 443).unwrap();
        assert!(scope.covers(&endpoint, "/keys/new") && scope.may_cover(&endpoint, "/keys/new"));
        for path in
            ["/keys/new/", "//keys/NEW", "/keys%2fnew", "/keys;x/new", "/a/../keys/new", "/keys/new.json"]
        {
            assert!(!scope.covers(&endpoint, path) && scope.may_cover(&endpoint, path), "{path}");
        }
        assert!(!scope.may_cover(&endpoint, "/keys/newer"));
    }
}

//! A credential that was found in one of the user's own files, whose copy in the box gets a placeholder.

use std::fmt;

use anyhow::{Context, Result, ensure};
use zeroize::Zeroizing;

use super::network::{Endpoint, HostPattern, Scope, Url};

#[derive(Clone)]
pub struct CarriedSecret {
    /// Where it was found, for messages.
    pub name: String,
    pub value: Zeroizing<String>,
    /// Its URL, and all that lies below it.
    pub scopes: Vec<Scope>,
    /// Whether the user's own setting sends it without TLS.
    pub plain_http: bool,
    /// Whether tools may use it as well as the harness.
    pub tools: bool,
    /// Whether it goes only with GET and HEAD.
    pub read_only: bool,
}

impl CarriedSecret {
    /// No error holds the value or the URL, which may have a password.
    pub fn new(name: &str, value: &str, url: &str) -> Result<Self> {
        ensure!(
            !value.is_empty() && !value.contains(char::is_control),
            "it is empty or has a control character, so no header can carry it"
        );
        let Url { scheme, endpoint, path, .. } = Url::parse(url, "https").context("its URL has no host")?;
        let (host, prefix) = (HostPattern::from(endpoint), path.trim_end_matches('/'));
        let below = |path: &str| Scope::new(host.clone(), path).ok().context("its URL's path is ambiguous");
        let scopes = match prefix {
            "" => vec![host.clone().into()],
            _ => vec![below(prefix)?, below(&format!("{prefix}/**"))?],
        };
        Ok(Self {
            name: name.to_owned(),
            value: Zeroizing::new(value.to_owned()),
            scopes,
            plain_http: matches!(scheme.as_str(), "http" | "ws"),
            tools: false,
            read_only: false,
        })
    }

    pub fn placeholder(&self) -> String {
        crate::placeholder::for_value(&self.name, &self.value)
    }

    /// Whether this request may carry the real value.
    pub fn covers(&self, endpoint: &Endpoint, method: &str, path: &str) -> bool {
        (!self.read_only || matches!(method, "GET" | "HEAD"))
            && self.scopes.iter().any(|scope| scope.covers(endpoint, path))
    }
}

impl fmt::Debug for CarriedSecret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CarriedSecret").field("name", &self.name).finish_non_exhaustive()
    }
}

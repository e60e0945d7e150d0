//! As much of a URL as the policy cares about.

use super::Endpoint;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Url {
    /// In lower case.
    pub scheme: String,
    /// What stood before an `@`, still encoded.
    pub user: Option<String>,
    pub endpoint: Endpoint,
    /// As written, without the query: a library would resolve the `..` that rules must see.
    pub path: String,
    pub query: String,
}

impl Url {
    pub fn parse(text: &str, default_scheme: &str) -> Option<Self> {
        let text = text.trim().split('#').next()?;
        let (text, query) = text.split_once('?').unwrap_or((text, ""));
        let (scheme, rest) = text.split_once("://").unwrap_or((default_scheme, text));
        let scheme = scheme.to_ascii_lowercase();
        let (authority, path) = rest.find('/').map_or((rest, "/"), |slash| rest.split_at(slash));
        let (user, authority) = match authority.rsplit_once('@') {
            Some((user, authority)) => (Some(user.to_owned()), authority),
            None => (None, authority),
        };
        let default_port = match scheme.as_str() {
            "https" | "wss" => 443,
            "http" | "ws" => 80,
            "ssh" => 22,
            _ => 0,
        };
        let endpoint = Endpoint::parse(authority, default_port).filter(|endpoint| endpoint.port != 0)?;
        Some(Self { scheme, user, endpoint, path: path.to_owned(), query: query.to_owned() })
    }
}

//! A request to a secret's host: placeholders in its headers become real values.

use base64::prelude::*;
use hyper::header::{HeaderMap, HeaderValue};

use super::held::Held;
use super::store::Secrets;
use crate::egress::refusal::Refusal;
use crate::policy::network::Endpoint;

pub const CREDENTIAL_HEADERS: [&str; 12] = [
    "authorization",
    "x-api-key",
    "x-goog-api-key",
    "api-key",
    "apikey",
    "x-auth-token",
    "x-access-token",
    "x-api-token",
    "x-vault-token",
    "private-token",
    "job-token",
    "deploy-token",
];

/// Where a request goes, and how.
pub struct Destination<'a> {
    pub endpoint: &'a Endpoint,
    pub method: &'a str,
    pub path: &'a str,
    pub query: &'a str,
    /// Whether the sender holds every placeholder.
    pub from_top_tier: bool,
    /// Whether it goes over TLS, or to the host's loopback.
    pub is_confidential: bool,
}

impl Destination<'_> {
    /// Whether this request may carry the secret, leaving TLS aside.
    pub fn may_use(&self, held: &Held) -> bool {
        (self.from_top_tier || held.is_for_tools()) && held.covers(self.endpoint, self.method, self.path)
    }
}

impl Secrets {
    /// The secrets whose placeholders are in the headers, and that this request may carry.
    pub(in crate::egress) fn presented(&self, to: &Destination<'_>, headers: &HeaderMap) -> Vec<&Held> {
        self.held.iter().filter(|held| !held.signs() && to.may_use(held) && held.is_in(headers)).collect()
    }

    /// Returns the name of a secret that stayed a placeholder for want of TLS.
    pub(in crate::egress) async fn swap<'a>(
        &self,
        presented: &[&'a Held],
        to: &Destination<'_>,
        headers: &mut HeaderMap,
    ) -> Result<Option<&'a str>, Refusal> {
        let mut unsent = None;
        for held in presented {
            if !to.is_confidential && !held.needs_no_tls() {
                unsent = Some(held.name.as_str());
                continue;
            }
            let real = held.value(&self.hidden).await?;
            for value in headers.values_mut() {
                let Some(swapped) = held.swapped(value, &real) else { continue };
                *value = HeaderValue::try_from(swapped)
                    .map_err(|_| Refusal::failed(format!("no header can carry {}", held.name)))?;
                value.set_sensitive(true);
            }
        }
        // On its host's other paths the request goes without it, so that what is public can be read.
        for held in self.held.iter().filter(|held| held.is_at(to.endpoint)) {
            if !held.covers(to.endpoint, to.method, to.path) {
                let names = headers.iter().filter(|(_, value)| held.swapped(value, "").is_some());
                for name in names.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
                    headers.remove(name);
                }
            }
        }
        Ok(unsent)
    }
}

impl Held {
    fn is_in(&self, headers: &HeaderMap) -> bool {
        headers.values().any(|value| self.swapped(value, "").is_some())
    }

    fn swapped(&self, value: &HeaderValue, real: &str) -> Option<String> {
        let value = value.to_str().ok()?;
        let swap =
            |text: &str| text.contains(&self.placeholder).then(|| text.replace(&self.placeholder, real));
        swap(value)
            .or_else(|| Some(format!("Basic {}", BASE64_STANDARD.encode(swap(&basic_credentials(value)?)?))))
    }
}

/// `USER:PASSWORD`
pub(super) fn basic_credentials(value: &str) -> Option<String> {
    let (_, encoded) = value.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
    String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok()
}

//! A request to a secret's host: placeholders become real values, and other credentials are refused.

use base64::prelude::*;
use hyper::header::{self, HeaderMap, HeaderValue};

use super::{Held, Secrets};
use crate::egress::refusal::Refusal;
use crate::policy::network::{Endpoint, percent_decode};

const CREDENTIAL_HEADERS: [&str; 12] = [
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
const CREDENTIAL_PARAMETERS: [&str; 7] =
    ["key", "$key", "apikey", "api-key", "access-token", "private-token", "oauth-token"];
/// What may stand as the password when the token is the user name.
const FILLER_PASSWORDS: [&str; 4] = ["", "x", "x-oauth-basic", "api_token"];

impl Secrets {
    /// Another credential would let the box post data to an account that isn't the user's.
    pub(in crate::egress) fn refuse_foreign(
        &self,
        endpoint: &Endpoint,
        headers: &mut HeaderMap,
        query: &str,
    ) -> Result<(), Refusal> {
        let Some(owner) = self.for_endpoint(endpoint).next() else { return Ok(()) };
        let foreign = |place: String| {
            let name = &owner.name;
            Err(Refusal::forbidden(format!(
                "{place} holds a credential other than the placeholder of secrets.{name}, \
                 which is the only one that this host may get; send ${name}, or unset the secret"
            )))
        };
        for (name, value) in headers.iter() {
            let is_credential = CREDENTIAL_HEADERS.contains(&name.as_str().replace('_', "-").as_str());
            if is_credential && !value.to_str().is_ok_and(|value| self.is_own_credential(value)) {
                return foreign(format!("the header {name}"));
            }
        }
        let decode = |text: &str| {
            percent_decode(text).map_or(text.into(), |bytes| String::from_utf8_lossy(&bytes).into_owned())
        };
        for (name, value) in query.split(['&', ';']).filter_map(|pair| pair.split_once('=')) {
            let name = decode(name).to_ascii_lowercase().replace('_', "-");
            if CREDENTIAL_PARAMETERS.contains(&name.as_str()) && !self.is_own_token(&decode(value)) {
                return foreign(format!("the query parameter {name}"));
            }
        }
        // A cookie may be a session or mere bookkeeping, so it is dropped and not refused.
        let cookies = headers.get_all(header::COOKIE).iter().filter_map(|line| line.to_str().ok());
        let is_own =
            |cookie: &&str| cookie.split_once('=').is_some_and(|(_, value)| self.is_own_token(value));
        let own: Vec<_> = cookies.flat_map(|line| line.split(';')).map(str::trim).filter(is_own).collect();
        match HeaderValue::try_from(own.join("; ")) {
            Ok(line) if !line.is_empty() => headers.insert(header::COOKIE, line),
            _ => headers.remove(header::COOKIE),
        };
        Ok(())
    }

    fn is_own_token(&self, token: &str) -> bool {
        token.is_empty()
            || self.held.iter().any(|held| held.placeholder == token)
            || self.exposed.iter().any(|value| **value == token)
    }

    fn is_own_credential(&self, value: &str) -> bool {
        match basic_credentials(value).as_deref().map(|pair| pair.split_once(':').unwrap_or((pair, ""))) {
            Some((user, password)) if FILLER_PASSWORDS.contains(&password) => self.is_own_token(user),
            Some((_, password)) => self.is_own_token(password),
            None => match value.split_once(' ') {
                Some((scheme, token)) => {
                    scheme.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'-')
                        && self.is_own_token(token.trim())
                }
                None => self.is_own_token(value) || value.eq_ignore_ascii_case("bearer"),
            },
        }
    }

    fn for_endpoint(&self, endpoint: &Endpoint) -> impl Iterator<Item = &Held> {
        self.held.iter().filter(|held| held.hosts.iter().any(|pattern| pattern.covers(endpoint)))
    }

    /// The name of a secret of this host whose placeholder is in the headers.
    pub(in crate::egress) fn presented(&self, endpoint: &Endpoint, headers: &HeaderMap) -> Option<&str> {
        self.for_endpoint(endpoint).find(|held| held.is_in(headers)).map(|held| held.name.as_str())
    }

    /// Returns whether a real value went in. `top_tier` is whether the sender holds every placeholder.
    pub(in crate::egress) async fn swap(
        &self,
        endpoint: &Endpoint,
        top_tier: bool,
        headers: &mut HeaderMap,
    ) -> Result<bool, Refusal> {
        let usable: Vec<_> = self
            .for_endpoint(endpoint)
            .filter(|held| (top_tier || held.tools) && held.is_in(headers))
            .collect();
        for held in &usable {
            let real = self.value_of(held).await?;
            for value in headers.values_mut() {
                let Some(swapped) = held.swapped(value, &real) else { continue };
                *value = HeaderValue::try_from(swapped)
                    .map_err(|_| Refusal::failed(format!("no header can carry secrets.{}", held.name)))?;
                value.set_sensitive(true);
            }
        }
        Ok(!usable.is_empty())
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
fn basic_credentials(value: &str) -> Option<String> {
    let (_, encoded) = value.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
    String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok()
}

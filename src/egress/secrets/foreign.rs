//! Where the user's credential is used, no other is: it would let the box post data to a stranger's account.

use hyper::header::{self, HeaderMap, HeaderValue};

use super::aws;
use super::store::Secrets;
use super::swap::{CREDENTIAL_HEADERS, Destination, basic_credentials};
use crate::egress::refusal::Refusal;
use crate::logins::Marker;
use crate::policy::Sourced;
use crate::policy::network::percent_decode;

const CREDENTIAL_PARAMETERS: [&str; 7] =
    ["key", "$key", "apikey", "api-key", "access-token", "private-token", "oauth-token"];
/// Those of a presigned URL.
const SIGNATURE_PARAMETERS: [&str; 2] = ["x-amz-credential", "awsaccesskeyid"];
/// What may stand as the password when the token is the user name.
const FILLER_PASSWORDS: [&str; 4] = ["", "x", "x-oauth-basic", "api_token"];

impl Secrets {
    pub(in crate::egress) fn refuse_foreign(
        &self,
        to: &Destination<'_>,
        headers: &mut HeaderMap,
    ) -> Result<(), Refusal> {
        let Some(expected) = self.expected_at(to)? else { return Ok(()) };
        let foreign = |place: String| {
            Err(Refusal::forbidden(format!("{place} holds a credential other than {expected}")))
        };
        let is_signed = self.held.iter().any(|held| held.signs() && held.is_at(to.endpoint));
        if is_signed && headers.get_all(header::AUTHORIZATION).iter().count() > 1 {
            return foreign("a second Authorization header".into());
        }
        for (name, value) in headers.iter() {
            // A signature is checked when it is replaced, and so is a login's placeholder.
            let is_checked_later = |value: &str| {
                (is_signed && name == header::AUTHORIZATION && aws::Authorization::parse(headers).is_some())
                    || (self.logins.is_some() && Marker::find(value).is_some())
            };
            let is_credential = CREDENTIAL_HEADERS.contains(&name.as_str().replace('_', "-").as_str());
            if is_credential
                && !value.to_str().is_ok_and(|it| is_checked_later(it) || self.is_own_credential(it))
            {
                return foreign(format!("the header {name}"));
            }
        }
        let decode = |text: &str| {
            percent_decode(text).map_or(text.into(), |bytes| String::from_utf8_lossy(&bytes).into_owned())
        };
        for (name, value) in to.query.split(['&', ';']).filter_map(|pair| pair.split_once('=')) {
            let name = decode(name).to_ascii_lowercase().replace('_', "-");
            if is_signed && SIGNATURE_PARAMETERS.contains(&name.as_str()) {
                return Err(Refusal::forbidden(
                    "a presigned URL can't be used at a host whose requests agentbox signs",
                ));
            }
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

    /// The user's credential for this request and the remedy, if there is one.
    fn expected_at(&self, to: &Destination<'_>) -> Result<Option<String>, Refusal> {
        for held in &self.held {
            let name = &held.name;
            let remedy = match held.declared() {
                Some(_) if held.is_at(to.endpoint) => "send that, or unset the secret",
                None if held.covers(to.endpoint, to.method, to.path) => "send that",
                _ => continue,
            };
            return Ok(Some(format!(
                "the placeholder of {name}, which is the only one that this host may get; {remedy}"
            )));
        }
        let Some(logins) = &self.logins else { return Ok(None) };
        for (name, Sourced { value: login, .. }) in &logins.providers {
            // There a client names itself, and the tokens are in the body.
            let is_oauth =
                login.token.iter().chain(&login.revoke).any(|url| url.covers(to.endpoint, to.path));
            if login.hosts().any(|host| host.covers(to.endpoint))
                && !(is_oauth && to.from_top_tier)
                && logins.current()?.iter().any(|credential| credential.provider == *name)
            {
                return Ok(Some(format!(
                    "your {name} login, which is the only one that this host may get; \
                     for a key of your own, start the harness again or declare it under [secrets]"
                )));
            }
        }
        Ok(None)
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
}

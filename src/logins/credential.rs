//! One login or key, as the host keeps it.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::token::{self, ACCESS_TOKEN, ID_LENGTH, Marker, REFRESH_TOKEN};
use crate::hash::sha256_hex;
use crate::stored::StoredPath;

/// How long before its end a token is refreshed. Harnesses do it five minutes before, and must
/// never be handed a token that they would refresh at once.
const MARGIN: Duration = Duration::from_secs(600);
/// How long a token of unknown lifetime answers the refreshes of other runs.
const BRIEFLY: Duration = Duration::from_secs(30);
const LIFETIME: &str = "expires_in";

/// The fields of an OAuth request or answer.
pub type Fields = serde_json::Map<String, Value>;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Credential {
    pub provider: String,
    /// Made from its first tokens, so that storing those again changes nothing.
    pub id: String,
    /// By their fields in the provider's answers.
    pub tokens: BTreeMap<String, String>,
    /// The other fields, such as `scope`.
    details: Fields,
    /// When the provider last answered.
    pub issued: SystemTime,
    pub renewal: Option<Renewal>,
    /// The host's path of the harness's file in which its placeholders were seen.
    pub(super) seen_in: Option<StoredPath>,
    /// That file's content, for when a crash has left it empty.
    pub(super) backup: Option<Value>,
}

/// The request that refreshes it, learnt from the harness's own.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Renewal {
    pub url: String,
    pub headers: Vec<(String, String)>,
    pub is_json: bool,
    /// All but the refresh token.
    pub fields: Fields,
}

impl Credential {
    pub fn new(provider: &str, tokens: BTreeMap<String, String>, details: Fields) -> Self {
        let id = sha256_hex(format!("{provider} {tokens:?}"))[..ID_LENGTH].to_owned();
        let (provider, issued) = (provider.to_owned(), SystemTime::now());
        Self { provider, id, tokens, details, issued, renewal: None, seen_in: None, backup: None }
    }

    /// Takes in the answer to a refresh. What it leaves out stays as it was, but for lifetimes.
    pub fn renew(&mut self, tokens: BTreeMap<String, String>, details: Fields) {
        self.tokens.extend(tokens);
        self.details.retain(|name, _| !name.contains("expires"));
        self.details.extend(details);
        self.issued = SystemTime::now();
    }

    /// The field and the real token that a placeholder stands for.
    pub fn token_for(&self, marker: Marker<'_>) -> Option<(&str, &str)> {
        let found = self.tokens.iter().find(|(field, _)| marker.id == self.id && marker.is_for(field));
        found.map(|(field, token)| (field.as_str(), token.as_str()))
    }

    pub(super) fn placeholder(&self, field: &str) -> Option<String> {
        Some(token::placeholder(&self.id, field, self.tokens.get(field)?, 0))
    }

    /// Whether it is time for the host to refresh it.
    pub fn is_due(&self) -> bool {
        self.renewal.is_some()
            && self.tokens.contains_key(REFRESH_TOKEN)
            && self.lifetime().is_some_and(|lifetime| self.age() >= lifetime - MARGIN.min(lifetime / 2))
    }

    /// Whether a harness's refresh can be answered without asking the provider.
    pub fn is_fresh(&self) -> bool {
        self.renewal.is_some() && !self.is_due() && (self.lifetime().is_some() || self.age() < BRIEFLY)
    }

    /// The provider's answer to the login, with placeholders.
    pub fn login_answer(&self) -> Fields {
        self.answer(0)
    }

    /// The same with the time that is left. A placeholder works for as long as the login does, so a
    /// short lifetime is stretched: a harness would otherwise refresh without end.
    pub fn refresh_answer(&self) -> Fields {
        let mut answer = self.answer(seconds(SystemTime::now() + MARGIN));
        for (name, value) in answer.iter_mut().filter(|(name, _)| name.ends_with(LIFETIME)) {
            let Some(left) = number(value).map(|time| time.saturating_sub(self.age().as_secs())) else {
                continue;
            };
            *value = if name == LIFETIME { left.max(MARGIN.as_secs()) } else { left }.into();
        }
        answer
    }

    fn answer(&self, valid_until: u64) -> Fields {
        let mut answer = self.details.clone();
        for (field, real) in &self.tokens {
            answer.insert(field.clone(), token::placeholder(&self.id, field, real, valid_until).into());
        }
        answer
    }

    fn lifetime(&self) -> Option<Duration> {
        let stated = self.details.get(LIFETIME).and_then(number);
        let claimed =
            || Some(token::expiry(self.tokens.get(ACCESS_TOKEN)?)?.saturating_sub(seconds(self.issued)));
        stated.or_else(claimed).map(Duration::from_secs)
    }

    /// By the wall clock, because the other one stands still while a laptop sleeps.
    fn age(&self) -> Duration {
        self.issued.elapsed().unwrap_or_default()
    }
}

fn seconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()
}

/// Some providers quote their numbers.
fn number(value: &Value) -> Option<u64> {
    value.as_f64().or_else(|| value.as_str()?.parse().ok()).map(|number| number as u64)
}

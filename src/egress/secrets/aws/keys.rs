//! The keys that a signing secret's source gives.

use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

pub const KEY_ID_VARIABLE: &str = "AWS_ACCESS_KEY_ID";
pub const SESSION_VARIABLE: &str = "AWS_SESSION_TOKEN";
/// Clients want a key's id beside the key.
pub const KEY_ID_PLACEHOLDER: &str = "AGENTBOXPLACEHOLDER0";

/// As a `credential_process` prints them.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Keys {
    pub access_key_id: Option<String>,
    pub secret_access_key: String,
    pub session_token: Option<String>,
    expiration: Option<String>,
}

impl Keys {
    /// Takes that JSON, or the secret access key alone. No error holds any of it.
    pub fn parse(value: &str) -> Result<Self> {
        let mut keys = if value.starts_with('{') {
            serde_json::from_str(value).ok().context("the value isn't JSON with a SecretAccessKey")?
        } else {
            Self { secret_access_key: value.to_owned(), ..Self::default() }
        };
        keys.session_token.take_if(|token| token.is_empty());
        let parts = keys.access_key_id.iter().chain(&keys.session_token).chain([&keys.secret_access_key]);
        let is_plain = parts.into_iter().all(|part| !part.is_empty() && !part.contains(char::is_control));
        ensure!(is_plain, "the value is neither one key nor the JSON of `aws configure export-credentials`");
        Ok(keys)
    }

    pub fn expiry(&self) -> Option<SystemTime> {
        humantime::parse_rfc3339_weak(self.expiration.as_deref()?.trim_end_matches("+00:00")).ok()
    }
}

//! One secret whose placeholder is in the box.

use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use anyhow::Result;

use super::aws::Keys;
use super::scrub::Hidden;
use super::source::{self, Renewal, Value};
use crate::egress::refusal::Refusal;
use crate::lock;
use crate::policy::network::{Endpoint, HostPattern};
use crate::policy::{CarriedSecret, Secret};

/// How long before their stated end keys are fetched again, whatever the `ttl`.
const EXPIRY_MARGIN: Duration = Duration::from_secs(60);

pub struct Held {
    /// For messages, such as `secrets.TOKEN`.
    pub name: String,
    pub placeholder: String,
    terms: Terms,
    renewal: Option<Renewal>,
    /// When the value was fetched; locked while it is fetched again.
    fetched: tokio::sync::Mutex<SystemTime>,
    value: Mutex<Value>,
}

/// What says where a secret may go.
pub(super) enum Terms {
    Declared(Box<Secret>),
    /// Found in one of the user's files.
    Carried(CarriedSecret),
}

impl Held {
    pub(super) fn new(
        name: String,
        placeholder: String,
        terms: Terms,
        value: Value,
        renewal: Option<Renewal>,
    ) -> Self {
        Self {
            name,
            placeholder,
            terms,
            renewal,
            fetched: SystemTime::now().into(),
            value: Mutex::new(value),
        }
    }

    /// Its table in the policy, if it has one.
    pub fn declared(&self) -> Option<&Secret> {
        match &self.terms {
            Terms::Declared(secret) => Some(secret),
            Terms::Carried(_) => None,
        }
    }

    /// Whether it signs requests, and so is never sent.
    pub fn signs(&self) -> bool {
        self.declared().is_some_and(|secret| secret.sign.is_some())
    }

    pub fn is_for_tools(&self) -> bool {
        match &self.terms {
            Terms::Declared(secret) => secret.tools,
            Terms::Carried(credential) => credential.tools,
        }
    }

    /// Whether the user's own setting sends it without TLS.
    pub(super) fn needs_no_tls(&self) -> bool {
        matches!(&self.terms, Terms::Carried(credential) if credential.plain_http)
    }

    /// The patterns that make this one of its hosts.
    pub(super) fn patterns_for(&self, endpoint: &Endpoint) -> Vec<&HostPattern> {
        match &self.terms {
            Terms::Declared(secret) => secret.all_hosts().filter(|host| host.covers(endpoint)).collect(),
            Terms::Carried(credential) => credential
                .scopes
                .iter()
                .map(|scope| &scope.host)
                .filter(|host| host.covers(endpoint))
                .collect(),
        }
    }

    pub fn is_at(&self, endpoint: &Endpoint) -> bool {
        !self.patterns_for(endpoint).is_empty()
    }

    /// Whether this request may carry the real value.
    pub fn covers(&self, endpoint: &Endpoint, method: &str, path: &str) -> bool {
        match &self.terms {
            Terms::Declared(secret) => {
                secret.hosts.iter().any(|host| host.covers(endpoint))
                    || secret.urls.iter().chain(&secret.graphql).any(|url| url.covers(endpoint, path))
            }
            Terms::Carried(credential) => credential.covers(endpoint, method, path),
        }
    }

    /// Has its value hidden in answers. Fails if it isn't the kind of value that is needed.
    pub(super) fn hide(&self, value: &str, hidden: &Hidden) -> Result<()> {
        if !self.signs() {
            hidden.add(&self.name, [value], &self.placeholder);
            return Ok(());
        }
        let keys = Keys::parse(value)?;
        let parts = keys.session_token.iter().chain([&keys.secret_access_key]);
        hidden.add(&self.name, parts.map(String::as_str), &self.placeholder);
        Ok(())
    }

    /// The real value, fetched again if it has outlived its `ttl`.
    pub async fn value(&self, hidden: &Hidden) -> Result<Value, Refusal> {
        if let Some(renewal) = &self.renewal {
            let mut fetched = self.fetched.lock().await;
            // The wall clock, because the other one stands still while a laptop sleeps.
            if !fetched.elapsed().is_ok_and(|age| age < renewal.ttl) || self.is_expiring() {
                let value = self.fetch(renewal, hidden).await;
                *lock(&self.value) = value
                    .map_err(|error| Refusal::failed(format!("cannot renew {}: {error:#}", self.name)))?;
                *fetched = SystemTime::now();
            }
        }
        Ok(lock(&self.value).clone())
    }

    async fn fetch(&self, renewal: &Renewal, hidden: &Hidden) -> Result<Value> {
        let (program, signs) = (renewal.program.clone(), self.signs());
        let value = tokio::task::spawn_blocking(move || source::run(&program, signs)).await??;
        self.hide(&value, hidden)?;
        Ok(value)
    }

    fn is_expiring(&self) -> bool {
        let expiry = || Keys::parse(&lock(&self.value)).ok()?.expiry();
        self.signs() && expiry().is_some_and(|expiry| expiry < SystemTime::now() + EXPIRY_MARGIN)
    }
}

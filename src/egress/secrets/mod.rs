//! Secrets stay out here. The box holds placeholders, which are swapped on the way out and put back
//! on the way in.

mod placeholder;
pub mod scrub;
mod source;
mod swap;

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use anyhow::{Context, Result};

pub use self::source::read_small_file;

use self::scrub::Needles;
use self::source::{Renewal, Value};
use super::refusal::Refusal;
use crate::lock;
use crate::policy::Policy;
use crate::policy::network::{Endpoint, HostPattern, base_url};
use crate::policy::plan::Plan;

/// A shorter value can't be told from ordinary text.
const SHORTEST_SCRUBBED: usize = 8;
/// How many of a rotating secret's values are still hidden.
const REMEMBERED_VALUES: usize = 8;

#[derive(Default)]
pub struct Secrets {
    held: Vec<Held>,
    exposed: Vec<Value>,
    needles: Mutex<Arc<Needles>>,
}

struct Held {
    name: String,
    placeholder: String,
    hosts: Vec<HostPattern>,
    tools: bool,
    renewal: Option<Renewal>,
    /// When the value was fetched; locked while it is fetched again.
    fetched: tokio::sync::Mutex<SystemTime>,
    /// The newest first.
    values: Mutex<VecDeque<Value>>,
}

impl Secrets {
    pub(super) fn prepare(policy: &Policy, plan: &mut Plan) -> Result<Self> {
        let mut secrets = Self::default();
        let mut given = Vec::new();
        for (name, entry) in &policy.secrets {
            let secret = &entry.value;
            for variable in &secret.base_url {
                if let Some(url) = base_url(policy, variable) {
                    plan.harness_env.entry(variable.into()).or_insert_with(|| url.into());
                }
            }
            let fetched = source::fetch(policy, plan, name, secret);
            for variable in source::variable(secret).into_iter().chain([name.as_str()]) {
                plan.env.remove(OsStr::new(variable));
                plan.harness_env.remove(OsStr::new(variable));
            }
            let Some((value, renewal)) =
                fetched.with_context(|| format!("{}: secrets.{name}", entry.origin))?
            else {
                continue;
            };
            if secret.expose {
                given.push((name, value.to_string(), secret.tools));
                secrets.exposed.push(value);
                continue;
            }
            withhold_copies(plan, name, &value);
            let placeholder = placeholder::for_value(name, &value);
            given.push((name, placeholder.clone(), secret.tools));
            secrets.held.push(Held {
                name: name.clone(),
                placeholder,
                hosts: secret.hosts.clone(),
                tools: secret.tools,
                renewal,
                fetched: SystemTime::now().into(),
                values: Mutex::new([value].into()),
            });
        }
        for (name, text, tools) in given {
            if tools { &mut plan.env } else { &mut plan.harness_env }.insert(name.into(), text.into());
        }
        secrets.renew_needles();
        Ok(secrets)
    }

    pub(super) fn any_held(&self) -> bool {
        !self.held.is_empty()
    }

    /// The `hosts` entries that make this a secret's host.
    pub(super) fn patterns_for(&self, endpoint: &Endpoint) -> impl Iterator<Item = &HostPattern> {
        self.held.iter().flat_map(|held| &held.hosts).filter(|pattern| pattern.covers(endpoint))
    }

    pub(super) fn needles(&self) -> Arc<Needles> {
        lock(&self.needles).clone()
    }

    /// Text for the log or for a message, without any real value.
    pub(super) fn redact(&self, text: &str) -> String {
        let mut bytes = text.as_bytes().to_vec();
        self.needles().replace(&mut bytes);
        let long_enough = self.exposed.iter().filter(|value| value.len() >= SHORTEST_SCRUBBED);
        long_enough
            .fold(String::from_utf8_lossy(&bytes).into(), |text, value| text.replace(&***value, "[secret]"))
    }

    fn renew_needles(&self) {
        let mut needles = Needles::default();
        for held in &self.held {
            for value in lock(&held.values).iter().filter(|value| value.len() >= SHORTEST_SCRUBBED) {
                needles.add(value, &held.placeholder);
            }
        }
        *lock(&self.needles) = Arc::new(needles);
    }

    /// The real value, fetched again if it has outlived its `ttl`.
    async fn value_of(&self, held: &Held) -> Result<Value, Refusal> {
        if let Some(renewal) = &held.renewal {
            let mut fetched = held.fetched.lock().await;
            // The wall clock, because the other one stands still while a laptop sleeps.
            if !fetched.elapsed().is_ok_and(|age| age < renewal.ttl) {
                let program = renewal.program.clone();
                let result = tokio::task::spawn_blocking(move || source::run(&program)).await;
                let value = result.map_err(anyhow::Error::from).flatten().map_err(|error| {
                    Refusal::failed(format!("cannot renew secrets.{}: {error:#}", held.name))
                })?;
                held.remember(value);
                self.renew_needles();
                *fetched = SystemTime::now();
            }
        }
        Ok(lock(&held.values).front().cloned().unwrap_or_default())
    }
}

impl Held {
    fn remember(&self, value: Value) {
        let mut values = lock(&self.values);
        values.retain(|old| *old != value);
        values.push_front(value);
        values.truncate(REMEMBERED_VALUES);
    }
}

/// `env.pass` may let the same value in under another name.
fn withhold_copies(plan: &mut Plan, name: &str, value: &str) {
    if value.len() < SHORTEST_SCRUBBED {
        return;
    }
    for environment in [&mut plan.env, &mut plan.harness_env] {
        environment.retain(|variable, content| {
            let is_copy = memchr::memmem::find(content.as_bytes(), value.as_bytes()).is_some();
            if is_copy {
                let variable = crate::text::printable(variable.as_bytes());
                plan.warnings
                    .push(format!("{variable} holds the value of secrets.{name}, so it stays outside"));
            }
            !is_copy
        });
    }
}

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
use self::source::{Fetch, Found, Renewal, Value};
use super::refusal::Refusal;
use crate::lock;
use crate::policy::network::{Endpoint, HostPattern, base_url};
use crate::policy::plan::{Environment, Plan, Variables};
use crate::policy::{Policy, Secret, Sourced};

/// A shorter value can't be told from ordinary text.
const SHORTEST_SCRUBBED: usize = 8;
/// How many of a rotating secret's values are still hidden.
const REMEMBERED_VALUES: usize = 8;

#[derive(Default)]
pub struct Secrets {
    held: Vec<Held>,
    exposed: Vec<Value>,
    to_fetch: Vec<(String, Fetch)>,
    inspects: bool,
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
    /// Puts each secret's variable in the plan, and takes its sources and copies out.
    pub(super) fn plan(policy: &Policy, plan: &mut Plan) -> Result<Self> {
        let (mut secrets, mut variables) = (Self::default(), Variables::of(plan));
        for (name, Sourced { value: secret, .. }) in &policy.secrets {
            for variable in &secret.base_url {
                if let Some(url) = base_url(policy, variable) {
                    variables.harness_env.entry(variable.into()).or_insert_with(|| url.into());
                }
            }
            for variable in source::variable(secret).into_iter().chain([name.as_str()]) {
                variables.env.remove(OsStr::new(variable));
                variables.harness_env.remove(OsStr::new(variable));
            }
        }
        for (name, Sourced { value: secret, origin }) in &policy.secrets {
            match source::find(policy, plan, name, secret)
                .with_context(|| format!("{origin}: secrets.{name}"))?
            {
                Some(Found::Value(value)) => {
                    withhold_copies(policy, name, &value, &mut variables, &mut plan.warnings);
                    secrets.hold(name, secret, value, None, &mut variables);
                }
                Some(Found::Later(fetch)) => {
                    holder(secret, &mut variables).insert(name.into(), "".into());
                    secrets.inspects |= !secret.expose;
                    secrets.to_fetch.push((name.clone(), fetch));
                }
                None => {}
            }
        }
        (plan.env, plan.harness_env) = (variables.env, variables.harness_env);
        Ok(secrets)
    }

    /// Gives the variables that [`Self::plan`] left empty their values.
    pub(super) fn fetch(
        &mut self,
        policy: &Policy,
        variables: &mut Variables,
        warnings: &mut Vec<String>,
    ) -> Result<()> {
        for (name, fetch) in std::mem::take(&mut self.to_fetch) {
            let Sourced { value: secret, origin } = &policy.secrets[&name];
            holder(secret, variables).remove(OsStr::new(&name));
            if let Some((value, renewal)) =
                fetch.perform(secret).with_context(|| format!("{origin}: secrets.{name}"))?
            {
                withhold_copies(policy, &name, &value, variables, warnings);
                self.hold(&name, secret, value, renewal, variables);
            }
        }
        self.renew_needles();
        Ok(())
    }

    fn hold(
        &mut self,
        name: &str,
        secret: &Secret,
        value: Value,
        renewal: Option<Renewal>,
        variables: &mut Variables,
    ) {
        if secret.expose {
            holder(secret, variables).insert(name.into(), value.as_str().into());
            self.exposed.push(value);
            return;
        }
        let placeholder = placeholder::for_value(name, &value);
        holder(secret, variables).insert(name.into(), placeholder.as_str().into());
        self.inspects = true;
        self.held.push(Held {
            name: name.to_owned(),
            placeholder,
            hosts: secret.hosts.clone(),
            tools: secret.tools,
            renewal,
            fetched: SystemTime::now().into(),
            values: Mutex::new([value].into()),
        });
    }

    /// Whether any placeholder will need swapping.
    pub(super) fn any_held(&self) -> bool {
        self.inspects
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

/// The variables that a secret's is one of.
fn holder<'a>(secret: &Secret, variables: &'a mut Variables) -> &'a mut Environment {
    if secret.tools { &mut variables.env } else { &mut variables.harness_env }
}

/// `env.pass` may let the same value in under another name.
fn withhold_copies(
    policy: &Policy,
    name: &str,
    value: &str,
    variables: &mut Variables,
    warnings: &mut Vec<String>,
) {
    if value.len() < SHORTEST_SCRUBBED || policy.secrets[name].value.expose {
        return;
    }
    for environment in [&mut variables.env, &mut variables.harness_env] {
        environment.retain(|variable, content| {
            let is_secret = variable.to_str().is_some_and(|variable| policy.secrets.contains_key(variable));
            let is_copy = !is_secret && memchr::memmem::find(content.as_bytes(), value.as_bytes()).is_some();
            if is_copy {
                let variable = crate::text::printable(variable.as_bytes());
                warnings.push(format!("{variable} holds the value of secrets.{name}, so it stays outside"));
            }
            !is_copy
        });
    }
}

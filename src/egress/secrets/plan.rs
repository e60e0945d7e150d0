//! Gets each secret's value, and gives the box its placeholder.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::aws::{KEY_ID_PLACEHOLDER, KEY_ID_VARIABLE, SESSION_VARIABLE};
use super::held::{Held, Terms};
use super::logins::LiveLogins;
use super::scrub::SHORTEST_HIDDEN;
use super::source::{self, Found, Renewal, Value};
use super::store::Secrets;
use crate::placeholder;
use crate::policy::network::{HostPattern, base_url};
use crate::policy::plan::{Environment, Plan, Variables};
use crate::policy::{Policy, Secret, Sourced};
use crate::text::printable;

/// Of an AWS secret access key.
const SIGNING_KEY_LENGTH: usize = 40;

impl Secrets {
    /// Puts each secret's variable in the plan, and takes its sources and copies out.
    pub(in crate::egress) fn plan(policy: &Policy, plan: &mut Plan) -> Result<Self> {
        let (mut secrets, mut variables) = (Self::default(), Variables::of(plan));
        secrets.logins = LiveLogins::of(policy, &secrets.hidden).map(Arc::new);
        secrets.inspects = secrets.logins.is_some() || !policy.carried_secrets.is_empty();
        let of_logins = policy.logins.values().flat_map(|login| &login.value.base_url);
        for variable in policy.secrets.values().flat_map(|secret| &secret.value.base_url).chain(of_logins) {
            if let Some(url) = base_url(policy, variable) {
                variables.harness_env.entry(variable.into()).or_insert_with(|| url.into());
            }
        }
        for (name, Sourced { value: secret, .. }) in &policy.secrets {
            for variable in source::variable(secret).into_iter().chain([name.as_str()]) {
                variables.env.remove(OsStr::new(variable));
                variables.harness_env.remove(OsStr::new(variable));
            }
        }
        for (name, Sourced { value: secret, origin }) in &policy.secrets {
            let context = || format!("{origin}: secrets.{name}");
            match source::find(policy, plan, name, secret).with_context(context)? {
                Some(Found::Value(value)) => {
                    secrets
                        .hold(policy, name, (value, None), &mut variables, &mut plan.warnings)
                        .with_context(context)?;
                }
                Some(Found::Later(fetch)) => {
                    holder(secret, &mut variables).insert(name.into(), "".into());
                    secrets.inspects |= !secret.expose;
                    secrets.to_fetch.push((name.clone(), fetch));
                }
                None => {}
            }
        }
        for credential in &policy.carried_secrets {
            let (name, placeholder) = (printable(&credential.name), credential.placeholder());
            let held = Held::new(
                name,
                placeholder,
                Terms::Carried(credential.clone()),
                credential.value.clone(),
                None,
            );
            held.hide(&credential.value, &secrets.hidden)?;
            withhold_copies(policy, &held.name, &credential.value, &mut variables, &mut plan.warnings);
            secrets.held.push(held);
        }
        (plan.env, plan.harness_env) = (variables.env, variables.harness_env);
        Ok(secrets)
    }

    /// Gives the variables that [`Self::plan`] left empty their values, and moves real tokens out
    /// of the harness's files.
    pub(in crate::egress) fn fetch(
        &mut self,
        policy: &Policy,
        variables: &mut Variables,
        warnings: &mut Vec<String>,
    ) -> Result<()> {
        for (name, fetch) in std::mem::take(&mut self.to_fetch) {
            let Sourced { value: secret, origin } = &policy.secrets[&name];
            let context = || format!("{origin}: secrets.{name}");
            holder(secret, variables).remove(OsStr::new(&name));
            let tell = |why| warnings.push(format!("{} is left out: {why}", context()));
            if let Some(fetched) = fetch.perform(secret, tell).with_context(context)? {
                self.hold(policy, &name, fetched, variables, warnings).with_context(context)?;
            }
        }
        for (held, secret) in self.held.iter().filter_map(|held| Some((held, held.declared()?))) {
            let template = secret.base_url.iter().find(|source| source.contains('{'));
            if let Some(template) = template.filter(|_| secret.all_hosts().next().is_none()) {
                warnings.push(format!(
                    "{} has no host: set the variable in {}",
                    held.name,
                    printable(template)
                ));
            }
        }
        if let Some(logins) = &self.logins {
            warnings.extend(logins.kept.move_out()?);
        }
        Ok(())
    }

    fn hold(
        &mut self,
        policy: &Policy,
        name: &str,
        (value, renewal): (Value, Option<Renewal>),
        variables: &mut Variables,
        warnings: &mut Vec<String>,
    ) -> Result<()> {
        let secret = &policy.secrets[name].value;
        if secret.expose {
            holder(secret, variables).insert(name.into(), value.as_str().into());
            self.exposed.push(value);
            return Ok(());
        }
        let label = format!("secrets.{name}");
        let placeholder = match secret.sign {
            Some(_) => placeholder::for_value(name, &"x".repeat(SIGNING_KEY_LENGTH)),
            None => placeholder::for_value(name, &value),
        };
        let held =
            Held::new(label, placeholder, Terms::Declared(Box::new(secret.clone())), value.clone(), renewal);
        held.hide(&value, &self.hidden)?;
        withhold_copies(policy, &held.name, &value, variables, warnings);
        if held.signs() {
            self.withhold_signing_keys(policy, &held, &value, variables)?;
            holder(secret, variables)
                .entry(KEY_ID_VARIABLE.into())
                .or_insert_with(|| KEY_ID_PLACEHOLDER.into());
        }
        if let Some(host) = &secret.git {
            offer_to_git(host, &held.placeholder, &mut variables.env);
        }
        holder(secret, variables).insert(name.into(), held.placeholder.as_str().into());
        self.inspects = true;
        self.held.push(held);
        Ok(())
    }

    /// The proxy adds a session's token itself, so no variable needs it.
    fn withhold_signing_keys(
        &self,
        policy: &Policy,
        held: &Held,
        value: &str,
        variables: &mut Variables,
    ) -> Result<()> {
        let keys = super::aws::Keys::parse(value)?;
        let of_host = policy.host_variable(SESSION_VARIABLE);
        self.hidden.add(SESSION_VARIABLE, of_host, &held.placeholder);
        for part in of_host.into_iter().chain(keys.session_token.as_deref()).chain([&*keys.secret_access_key])
        {
            withhold_copies(policy, &held.name, part, variables, &mut Vec::new());
        }
        Ok(())
    }
}

/// The variables that a secret's is one of.
fn holder<'a>(secret: &Secret, variables: &'a mut Variables) -> &'a mut Environment {
    if secret.tools { &mut variables.env } else { &mut variables.harness_env }
}

/// Makes the placeholder git's password at this host, and sends its ssh remotes over HTTPS.
fn offer_to_git(host: &HostPattern, placeholder: &str, environment: &mut Environment) {
    let url = format!("https://{host}");
    let settings = [
        // An empty value drops the helpers that were set before.
        format!("credential.{url}.helper="),
        format!(
            "credential.{url}.helper=!f() {{ echo username=x-access-token; echo password={placeholder}; }}; f"
        ),
        format!("url.{url}/.insteadOf=git@{host}:"),
        format!("url.{url}/.insteadOf=ssh://git@{host}/"),
    ];
    let parameters = environment.entry("GIT_CONFIG_PARAMETERS".into()).or_default();
    for setting in settings {
        parameters.push(format!("{}'{setting}'", if parameters.is_empty() { "" } else { " " }));
    }
}

/// `env.pass` may let the same value in under another name.
fn withhold_copies(
    policy: &Policy,
    name: &str,
    value: &str,
    variables: &mut Variables,
    warnings: &mut Vec<String>,
) {
    if value.len() < SHORTEST_HIDDEN {
        return;
    }
    for environment in [&mut variables.env, &mut variables.harness_env] {
        environment.retain(|variable, content| {
            let is_secret = variable.to_str().is_some_and(|variable| policy.secrets.contains_key(variable));
            let is_copy = !is_secret && memchr::memmem::find(content.as_bytes(), value.as_bytes()).is_some();
            if is_copy {
                let variable = printable(variable.as_bytes());
                warnings.push(format!("{variable} holds the value of {name}, so it stays outside"));
            }
            !is_copy
        });
    }
}

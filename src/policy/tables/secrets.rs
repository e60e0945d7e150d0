//! `[secrets.NAME]`. Each struct here is taken apart whole, so that the compiler finds a missed key.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::keys::{self, Context};
use super::shapes::{Many, Scalar, Shape};
use super::shown::Shown;
use crate::policy::network::{HostPattern, Scope};
use crate::policy::origin::{List, Sourced};
use crate::policy::values::{self, Anchors};
use crate::policy::written::{At, Named};

#[derive(Debug, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Written {
    from: Option<At<WrittenSource>>,
    /// The only hosts that get the real value. They must also be allowed.
    hosts: Vec<At<String>>,
    /// Like hosts, but for some paths only: HOST/PATH, with the wildcards of a rule's paths.
    urls: Vec<At<String>>,
    /// Variables that may hold your own base URL, or URLs with a {VARIABLE} in them. Their hosts
    /// are opened to the harness, and get the secret too.
    base_url: Vec<At<String>>,
    /// Whether tools hold the placeholder as well as the harness.
    tools: Option<bool>,
    /// Whether a missing source is fine.
    optional: Option<bool>,
    /// Whether the box gets the real value, for protocols that sign with it.
    expose: Option<bool>,
    /// "aws": the value is a secret access key, with which the proxy signs requests.
    sign: Option<Sign>,
    /// The AWS services for which it signs, instead of s3 and bedrock.
    services: Vec<At<String>>,
    /// A host at which git uses it as its password, also for remotes that are written for ssh.
    git: Option<At<String>>,
    /// GitHub's GraphQL URL, which gets the real value for requests within git.repository only.
    graphql: Option<At<String>>,
    /// An OAuth token endpoint at which the refresh token "secrets.NAME" yields the placeholder.
    token_url: Option<At<String>>,
}

#[derive(Debug, Clone, Copy, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Sign {
    Aws,
}

/// Where the value comes from: one of env, file and command.
#[derive(Debug, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct WrittenSource {
    /// A variable of the host.
    env: Option<String>,
    /// A file of the host.
    file: Option<String>,
    /// A program and its arguments, run outside the box.
    command: Option<Vec<String>>,
    /// How long the command's output stays good, such as "10m".
    ttl: Option<String>,
    /// Variables of the host. The first that is set is the source, instead of the command.
    unless_set: Vec<String>,
}

#[derive(Debug, Clone)]
pub struct Secret {
    pub from: SecretSource,
    pub hosts: Vec<HostPattern>,
    pub urls: Vec<Scope>,
    /// Variables that may hold the user's own base URL, or templates of one.
    pub base_url: Vec<String>,
    pub tools: bool,
    pub optional: bool,
    pub expose: bool,
    pub sign: Option<Sign>,
    services: Vec<String>,
    pub git: Option<HostPattern>,
    pub graphql: Option<Scope>,
    pub token_url: Option<Scope>,
}

impl Secret {
    /// An optional secret for the harness alone, with no host yet.
    pub fn from_variable(name: &str) -> Self {
        Self {
            from: SecretSource::Env(name.into()),
            hosts: Vec::new(),
            urls: Vec::new(),
            base_url: Vec::new(),
            tools: false,
            optional: true,
            expose: false,
            sign: None,
            services: Vec::new(),
            git: None,
            graphql: None,
            token_url: None,
        }
    }

    /// Every host at which the proxy has something to do for it.
    pub fn all_hosts(&self) -> impl Iterator<Item = &HostPattern> {
        self.hosts
            .iter()
            .chain(self.urls.iter().chain(&self.graphql).chain(&self.token_url).map(|url| &url.host))
    }

    /// Takes a variable of `unless_set` as the source, if one is set.
    pub fn choose_source(&mut self, is_set: impl Fn(&str) -> bool) {
        if let SecretSource::Command { unless_set, .. } = &self.from
            && let Some(variable) = unless_set.iter().find(|variable| is_set(variable))
        {
            self.from = SecretSource::Env(variable.clone());
        }
    }

    /// Many other services can hand out credentials, so they must be named.
    pub fn signed_services(&self) -> Vec<&str> {
        if self.services.is_empty() {
            vec!["s3", "bedrock"]
        } else {
            self.services.iter().map(String::as_str).collect()
        }
    }
}

#[derive(Debug, Clone)]
pub enum SecretSource {
    Env(String),
    File(PathBuf),
    Command { argv: Vec<String>, ttl: Option<Duration>, unless_set: Vec<String> },
}

/// Layers fill in a secret key by key, so that one can give a profile's secret another source.
#[derive(Default)]
pub struct PartialSecrets(pub BTreeMap<String, Sourced<PartialSecret>>);

#[derive(Default)]
pub struct PartialSecret {
    from: Option<SecretSource>,
    hosts: List<HostPattern>,
    urls: List<Scope>,
    base_url: List<String>,
    tools: bool,
    optional: bool,
    expose: bool,
    sign: Option<Sign>,
    services: List<String>,
    git: Option<HostPattern>,
    graphql: Option<Scope>,
    token_url: Option<Scope>,
}

impl PartialSecrets {
    pub fn merge(&mut self, layer: &Named<Written>, context: &Context<'_>) -> Result<()> {
        for (name, written) in &layer.0 {
            let key = format!("secrets.{name}");
            let Sourced { value: name, origin } =
                context.source.check(&key, written, |_| values::variable(name))?;
            let entry = self.0.entry(name).or_default();
            entry.origin = origin;
            entry.value.merge(&key, &written.value, context)?;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<BTreeMap<String, Sourced<Secret>>> {
        let mut secrets = BTreeMap::new();
        for (name, Sourced { value, origin }) in self.0 {
            let PartialSecret {
                from,
                hosts,
                urls,
                base_url,
                tools,
                optional,
                expose,
                sign,
                services,
                git,
                graphql,
                token_url,
            } = value;
            let from = from.with_context(|| {
                format!("{origin}: secrets.{name} has no source: add from = {{ env = \"{name}\" }}")
            })?;
            let (hosts, base_url) = (without_origins(hosts), without_origins(base_url));
            ensure!(
                sign.is_none() || !expose,
                "{origin}: secrets.{name} has both `sign` and `expose`: remove `expose`, and the key stays outside"
            );
            ensure!(
                sign.is_some() || services.is_empty(),
                "{origin}: secrets.{name}.services needs sign = \"aws\""
            );
            ensure!(
                tools || git.is_none(),
                "{origin}: secrets.{name}.git needs tools = true, since git is a tool"
            );
            let (urls, services) = (without_origins(urls), without_origins(services));
            let value = Secret {
                from,
                hosts,
                urls,
                base_url,
                tools,
                optional,
                expose,
                sign,
                services,
                git,
                graphql,
                token_url,
            };
            secrets.insert(name, Sourced { value, origin });
        }
        Ok(secrets)
    }
}

impl PartialSecret {
    /// Leaves it with no place to go.
    pub fn reset_hosts(&mut self) {
        self.hosts.clear();
        self.urls.clear();
        self.graphql = None;
    }

    fn merge(&mut self, key: &str, layer: &Written, context: &Context<'_>) -> Result<()> {
        let Written {
            from,
            hosts,
            urls,
            base_url,
            tools,
            optional,
            expose,
            sign,
            services,
            git,
            graphql,
            token_url,
        } = layer;
        let named = |name: &str| format!("{key}.{name}");
        if let Some(from) = from {
            let source = context
                .source
                .check(&format!("{key}.from"), from, |from| secret_source(context.anchors, from))?;
            self.from = Some(source.value);
        }
        Many::<String, _>::merge(&named("hosts"), &mut self.hosts, hosts, context, keys::host)?;
        Many::<String, _>::merge(&named("urls"), &mut self.urls, urls, context, |_, url| url.parse())?;
        Many::<String, _>::merge(&named("base_url"), &mut self.base_url, base_url, context, base_url_source)?;
        let service = |_: &Context<'_>, name: &str| values::plain_text(name);
        Many::<String, _>::merge(&named("services"), &mut self.services, services, context, service)?;
        Scalar::<String, _>::merge(&named("git"), &mut self.git, git, context, git_host)?;
        let url = |_: &Context<'_>, url: &str| url.parse::<Scope>();
        Scalar::<String, _>::merge(&named("graphql"), &mut self.graphql, graphql, context, url)?;
        Scalar::<String, _>::merge(&named("token_url"), &mut self.token_url, token_url, context, url)?;
        self.sign = sign.or(self.sign);
        self.tools = tools.unwrap_or(self.tools);
        self.optional = optional.unwrap_or(self.optional);
        self.expose = expose.unwrap_or(self.expose);
        Ok(())
    }
}

impl Shown for Secret {
    fn shown(&self) -> Value {
        let Self {
            from,
            hosts,
            urls,
            base_url,
            tools,
            optional,
            expose,
            sign,
            services,
            git,
            graphql,
            token_url,
        } = self;
        let from = match from {
            SecretSource::Env(name) => json!({ "env": name }),
            SecretSource::File(path) => json!({ "file": path.shown() }),
            // The command's arguments may be the secret itself.
            SecretSource::Command { argv, ttl, .. } => {
                json!({ "program": argv.first(), "ttl": ttl.as_ref().map(Shown::shown) })
            }
        };
        let hosts: Vec<_> = hosts.iter().map(Shown::shown).collect();
        let urls: Vec<_> = urls.iter().map(Shown::shown).collect();
        json!({
            "from": from, "hosts": hosts, "urls": urls, "base_url": base_url, "tools": tools, "optional": optional,
            "expose": expose, "sign": sign, "services": services, "git": git.as_ref().map(Shown::shown),
            "graphql": graphql.as_ref().map(Shown::shown), "token_url": token_url.as_ref().map(Shown::shown),
        })
    }
}

fn base_url_source(_: &Context<'_>, text: &str) -> Result<String> {
    if text.contains("://") { values::plain_text(text) } else { values::variable(text) }
}

fn git_host(context: &Context<'_>, text: &str) -> Result<HostPattern> {
    let host = keys::host(context, text)?;
    ensure!(host.single_host().is_some(), "name one host, without a wildcard");
    Ok(host)
}

fn secret_source(anchors: Anchors<'_>, written: &WrittenSource) -> Result<SecretSource> {
    let ttl = written.ttl.as_deref().map(values::duration).transpose()?;
    ensure!(ttl.is_none() || written.command.is_some(), "only a `command` has a `ttl`");
    ensure!(written.unless_set.is_empty() || written.command.is_some(), "only a `command` has `unless_set`");
    let unless_set = written.unless_set.iter().map(|name| values::variable(name)).collect::<Result<_>>()?;
    match (&written.env, &written.file, &written.command) {
        (Some(name), None, None) => values::variable(name).map(SecretSource::Env),
        (None, Some(path), None) => anchors.path(path).map(SecretSource::File),
        (None, None, Some(argv)) => {
            Ok(SecretSource::Command { argv: anchors.command(argv)?, ttl, unless_set })
        }
        _ => bail!("give exactly one of `env`, `file` and `command`"),
    }
}

fn without_origins<T>(list: List<T>) -> Vec<T> {
    list.into_iter().map(|entry| entry.value).collect()
}

//! `[secrets.NAME]`. Each struct here is taken apart whole, so that the compiler finds a missed key.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::keys::{self, Context};
use super::shapes::{Many, Shape};
use super::shown::Shown;
use crate::policy::network::HostPattern;
use crate::policy::origin::{List, Sourced};
use crate::policy::values::{self, Anchors};
use crate::policy::written::{At, Named, Table};

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Written {
    from: Option<At<Table<WrittenSource>>>,
    /// The only hosts that get the real value. They must also be allowed.
    hosts: Vec<At<String>>,
    /// Variables that may hold your own base URL, whose host then gets the secret too.
    base_url: Vec<At<String>>,
    /// Whether tools hold the placeholder as well as the harness.
    tools: Option<bool>,
    /// Whether a missing source is fine.
    optional: Option<bool>,
    /// Whether the box gets the real value, for protocols that sign with it.
    expose: Option<bool>,
}

/// Where the value comes from: one of env, file and command.
#[derive(Debug, Default, Deserialize, JsonSchema)]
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
}

#[derive(Debug, Clone)]
pub struct Secret {
    pub from: SecretSource,
    pub hosts: Vec<HostPattern>,
    /// Variables that may hold the user's own base URL; its host then gets the secret too.
    pub base_url: Vec<String>,
    pub tools: bool,
    pub optional: bool,
    pub expose: bool,
}

#[derive(Debug, Clone)]
pub enum SecretSource {
    Env(String),
    File(PathBuf),
    Command { argv: Vec<String>, ttl: Option<Duration> },
}

/// Layers fill in a secret key by key, so that one can give a profile's secret another source.
#[derive(Default)]
pub struct PartialSecrets(pub BTreeMap<String, Sourced<PartialSecret>>);

#[derive(Default)]
pub struct PartialSecret {
    from: Option<SecretSource>,
    pub hosts: List<HostPattern>,
    base_url: List<String>,
    tools: bool,
    optional: bool,
    expose: bool,
}

impl PartialSecrets {
    pub fn merge(&mut self, layer: &Named<Table<Written>>, context: &Context<'_>) -> Result<()> {
        for (name, written) in layer {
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
            let PartialSecret { from, hosts, base_url, tools, optional, expose } = value;
            let from = from.with_context(|| {
                format!("{origin}: secrets.{name} has no source: add from = {{ env = \"{name}\" }}")
            })?;
            let (hosts, base_url) = (without_origins(hosts), without_origins(base_url));
            let value = Secret { from, hosts, base_url, tools, optional, expose };
            secrets.insert(name, Sourced { value, origin });
        }
        Ok(secrets)
    }
}

impl PartialSecret {
    fn merge(&mut self, key: &str, layer: &Written, context: &Context<'_>) -> Result<()> {
        let Written { from, hosts, base_url, tools, optional, expose } = layer;
        if let Some(from) = from {
            let source = context
                .source
                .check(&format!("{key}.from"), from, |from| secret_source(context.anchors, from))?;
            self.from = Some(source.value);
        }
        Many::<String, HostPattern>::merge(
            &format!("{key}.hosts"),
            &mut self.hosts,
            hosts,
            context,
            keys::host,
        )?;
        let key = format!("{key}.base_url");
        Many::<String, String>::merge(&key, &mut self.base_url, base_url, context, |_, name| {
            values::variable(name)
        })?;
        self.tools = tools.unwrap_or(self.tools);
        self.optional = optional.unwrap_or(self.optional);
        self.expose = expose.unwrap_or(self.expose);
        Ok(())
    }
}

impl Shown for Secret {
    fn shown(&self) -> Value {
        let Self { from, hosts, base_url, tools, optional, expose } = self;
        let from = match from {
            SecretSource::Env(name) => json!({ "env": name }),
            SecretSource::File(path) => json!({ "file": path.shown() }),
            // The command's arguments may be the secret itself.
            SecretSource::Command { argv, ttl } => {
                json!({ "program": argv.first(), "ttl": ttl.as_ref().map(Shown::shown) })
            }
        };
        let hosts: Vec<_> = hosts.iter().map(Shown::shown).collect();
        json!({ "from": from, "hosts": hosts, "base_url": base_url, "tools": tools, "optional": optional, "expose": expose })
    }
}

fn secret_source(anchors: Anchors<'_>, written: &WrittenSource) -> Result<SecretSource> {
    let ttl = written.ttl.as_deref().map(values::duration).transpose()?;
    ensure!(ttl.is_none() || written.command.is_some(), "only a `command` has a `ttl`");
    match (&written.env, &written.file, &written.command) {
        (Some(name), None, None) => values::variable(name).map(SecretSource::Env),
        (None, Some(path), None) => anchors.path(path).map(SecretSource::File),
        (None, None, Some(argv)) => Ok(SecretSource::Command { argv: anchors.command(argv)?, ttl }),
        _ => bail!("give exactly one of `env`, `file` and `command`"),
    }
}

fn without_origins<T>(list: List<T>) -> Vec<T> {
    list.into_iter().map(|entry| entry.value).collect()
}

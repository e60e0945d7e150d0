//! Every key of the effective policy, with where each value came from.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::policy::{Harness, List, Origin, Policy, Secret, SecretSource, Sourced};
use crate::text::{printable, printable_path};

/// By key. A scalar is a list of one, and a key with no value is left out.
#[derive(Debug, Default, Serialize)]
pub(super) struct Settings(BTreeMap<String, Vec<Entry>>);

#[derive(Debug, Serialize)]
struct Entry {
    value: Value,
    #[serde(serialize_with = "as_text")]
    origin: Option<Origin>,
}

fn as_text<S: Serializer>(origin: &Option<Origin>, serializer: S) -> Result<S::Ok, S::Error> {
    origin.as_ref().map(ToString::to_string).serialize(serializer)
}

impl Settings {
    pub fn of(policy: &Policy) -> Self {
        let mut all = Self::default();
        all.add_files(policy);
        all.add_network(policy);
        all.add_controls(policy);
        if let Some(harness) = &policy.harness {
            all.add_harness(harness);
        }
        all.texts("env.pass", &policy.env.pass);
        all.named("env.set", &policy.env.set);
        for (name, secret) in &policy.secrets {
            all.list(&format!("secrets.{name}"), [secret], describe_secret);
        }
        all
    }

    fn add_files(&mut self, Policy { filesystem, toolchains, exec, promoted, .. }: &Policy) {
        self.paths("filesystem.read", &filesystem.read);
        self.paths("filesystem.write", &filesystem.write);
        self.paths("filesystem.execute", &filesystem.execute);
        self.paths("filesystem.deny", &filesystem.deny);
        self.paths("filesystem.protect", &filesystem.protect);
        self.paths("filesystem.hide", &filesystem.hide);
        self.texts("toolchains.beside", &toolchains.beside);
        self.paths("toolchains.mixed", &toolchains.mixed);
        self.texts("toolchains.trees", &toolchains.trees);
        for (program, root) in &toolchains.roots {
            self.list("toolchains.roots", [root], |root| format!("{program}={}", printable_path(&root.path)));
        }
        self.paths("exec.deny", &exec.deny);
        self.texts("exec.promote", &exec.promote);
        self.list("exec.request", [&exec.request], |it| *it);
        self.list("exec.scripts", [&exec.scripts], |it| *it);
        self.list("promoted.network", [&promoted.network], |it| *it);
        self.paths("promoted.write", promoted.write.iter().flatten());
    }

    fn add_network(&mut self, Policy { network, .. }: &Policy) {
        self.texts("network.allow", &network.allow);
        self.texts("network.deny", &network.deny);
        self.list("network.unlisted", [&network.unlisted], |it| *it);
        self.texts("network.private", &network.private);
        self.named("network.hosts", &network.hosts);
        self.paths("network.ca_files", &network.ca_files);
        self.list("network.inspect", [&network.inspect], |it| *it);
        self.list("network.host_ports", &network.host_ports, |port| *port);
        self.list("network.publish", &network.publish, |port| *port);
        self.list("network.rule", &network.rules, |rule| {
            json!({ "host": rule.host.to_string(), "methods": rule.methods, "paths": rule.paths, "push": rule.push })
        });
    }

    fn add_harness(&mut self, harness: &Harness) {
        self.paths("harness.programs", &harness.programs);
        self.texts("harness.args", &harness.args);
        self.texts("harness.as_tool", &harness.as_tool);
        self.texts("harness.pass", &harness.pass);
        self.named("harness.env", &harness.env);
        self.paths("harness.copy", &harness.copy);
        for (path, content) in &harness.seed {
            self.list("harness.seed", [content], |_| printable_path(path));
        }
        self.paths("harness.login", &harness.login);
        self.paths("harness.history", &harness.history);
        self.paths("harness.share", &harness.share);
        self.paths("harness.private", &harness.private);
        self.paths("harness.plugins", &harness.plugins);
        self.texts("harness.allow", &harness.allow);
        self.texts("harness.telemetry", &harness.telemetry);
        self.list("harness.publish", &harness.publish, |port| *port);
        self.scalar("harness.tiers", Some(harness.tiers));
    }

    fn add_controls(&mut self, Policy { git, host_commands, gate, limits, .. }: &Policy) {
        self.scalar("git.identity", git.identity.as_ref().map(|it| format!("{} <{}>", it.name, it.email)));
        self.paths("git.ssh_key", &git.ssh_key);
        for (name, command) in host_commands {
            let describe = |it: &crate::policy::HostCommand| json!({ "command": it.command, "args": it.args, "ask": it.ask });
            self.list(&format!("host.{name}"), [command], describe);
        }
        self.list("gate.commands", [&gate.commands], |it| *it);
        self.list("gate.approved", &gate.approved, Clone::clone);
        self.list("gate.reviewer", &gate.reviewer, Clone::clone);
        self.scalar("gate.timeout", Some(duration(gate.timeout)));
        self.scalar("limits.time", limits.time.map(duration));
        self.scalar("limits.memory", limits.memory);
        self.scalar("limits.processes", limits.processes);
    }

    fn push(&mut self, key: &str, value: impl Serialize, origin: Option<Origin>) {
        self.0.entry(key.to_owned()).or_default().push(Entry { value: json!(value), origin });
    }

    fn scalar(&mut self, key: &str, value: Option<impl Serialize>) {
        if let Some(value) = value {
            self.push(key, value, None);
        }
    }

    fn list<'a, T: 'a, U: Serialize>(
        &mut self,
        key: &str,
        entries: impl IntoIterator<Item = &'a Sourced<T>>,
        describe: impl Fn(&T) -> U,
    ) {
        for entry in entries {
            self.push(key, describe(&entry.value), Some(entry.origin.clone()));
        }
    }

    fn texts(&mut self, key: &str, entries: &List<impl ToString>) {
        self.list(key, entries, ToString::to_string);
    }

    fn paths<'a>(&mut self, key: &str, entries: impl IntoIterator<Item = &'a Sourced<PathBuf>>) {
        self.list(key, entries, |path| printable_path(path));
    }

    fn named(&mut self, key: &str, entries: &BTreeMap<String, Sourced<impl fmt::Display>>) {
        for (name, entry) in entries {
            self.list(key, [entry], |value| format!("{name}={value}"));
        }
    }
}

fn duration(duration: Duration) -> String {
    humantime::format_duration(duration).to_string()
}

fn describe_secret(secret: &Secret) -> Value {
    let from = match &secret.from {
        SecretSource::Env(name) => json!({ "env": name }),
        SecretSource::File(path) => json!({ "file": printable_path(path) }),
        // Its arguments may be the secret itself.
        SecretSource::Command { argv, ttl } => json!({ "program": argv.first(), "ttl": ttl.map(duration) }),
    };
    let Secret { base_url, tools, optional, expose, .. } = secret;
    let hosts: Vec<_> = secret.hosts.iter().map(ToString::to_string).collect();
    json!({ "from": from, "hosts": hosts, "base_url": base_url, "tools": tools, "optional": optional, "expose": expose })
}

/// A value for people: of a table, only what is set.
fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Object(fields) => {
            let set = fields.iter().filter(|(_, it)| ![json!(null), json!(false), json!([])].contains(it));
            set.map(|(key, value)| format!("{key} {}", plain(value))).collect::<Vec<_>>().join("; ")
        }
        other => other.to_string(),
    }
}

impl Settings {
    /// A built-in profile's entries share a row, with paths as the profile wrote them.
    pub fn write(&self, f: &mut fmt::Formatter<'_>, workspace: &str, home: &str) -> fmt::Result {
        let shown = |entry: &Entry| {
            let text = plain(&entry.value);
            match entry.origin {
                Some(Origin::Profile { .. }) => {
                    let below = |dir: &str| text.strip_prefix(dir)?.strip_prefix('/');
                    let short =
                        below(workspace).map(str::to_owned).or(below(home).map(|rest| format!("~/{rest}")));
                    short.unwrap_or(text)
                }
                _ => text,
            }
        };
        let source = |entry: &Entry| match &entry.origin {
            Some(Origin::Profile { name, .. }) => Some(format!("({name})")),
            origin => origin.as_ref().map(|origin| format!("({origin})")),
        };
        for (key, entries) in &self.0 {
            let mut label = format!("{:<19}", printable(key));
            for group in entries.chunk_by(|a, b| source(a) == source(b)) {
                let mut values: Vec<_> = group.iter().map(shown).collect();
                if let Some((last, source)) = values.last_mut().zip(source(&group[0])) {
                    *last += &format!("  {source}");
                }
                super::row(f, &label, &values)?;
                label = " ".repeat(label.len());
            }
        }
        Ok(())
    }
}

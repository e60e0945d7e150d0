//! Merges layers: lists add up and scalars override.

mod reset;
mod tables;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};

use super::layer::Layer;
use super::network::HostPattern;
use super::profiles::Profile;
use super::stack::Role;
use super::values::{self, Anchors};
use super::{Harness, Host, List, Origin, Permission, Policy, Request, Secret, SecretSource, Sourced};
use crate::text::{printable, printable_path};

/// A policy with some of its layers applied.
pub(super) struct Draft<'a> {
    policy: Policy,
    anchors: Anchors<'a>,
    /// These count only if CMD turns out to be a harness.
    harness: Harness,
    tiers: Sourced<bool>,
    is_harness: bool,
    secrets: BTreeMap<String, Sourced<PartialSecret>>,
}

/// Layers fill in a secret key by key, so that one can give a profile's secret another source.
#[derive(Default)]
struct PartialSecret {
    from: Option<SecretSource>,
    hosts: List<HostPattern>,
    base_url: List<String>,
    tools: bool,
    optional: bool,
    expose: bool,
}

impl<'a> Draft<'a> {
    pub fn new(host: &'a Host, request: &Request, workspace: &'a Path) -> Self {
        let policy = Policy {
            dirs: host.dirs.clone(),
            workspace: workspace.to_owned(),
            command: request.command.clone(),
            host_env: host.env.clone(),
            mode: request.mode,
            profiles: Vec::new(),
            detected: Vec::new(),
            sources: Vec::new(),
            filesystem: Default::default(),
            toolchains: Default::default(),
            exec: Default::default(),
            env: Default::default(),
            network: Default::default(),
            secrets: BTreeMap::new(),
            harness: None,
            promoted: Default::default(),
            git: Default::default(),
            host_commands: BTreeMap::new(),
            gate: Default::default(),
            limits: Default::default(),
        };
        Self {
            policy,
            anchors: Anchors { base: workspace, home: &host.dirs.home },
            harness: Harness::default(),
            tiers: Sourced { value: true, origin: Origin::default() },
            is_harness: false,
            secrets: BTreeMap::new(),
        }
    }

    pub fn apply(&mut self, role: Role, layer: &Layer) -> Result<()> {
        if let Some(profile) = layer.profile() {
            self.policy.profiles.push(profile.name);
            self.policy.detected.extend((role == Role::Detected).then_some(profile.name));
        }
        if let Some(path) = layer.path().filter(|path| !self.policy.sources.iter().any(|it| it == path)) {
            self.policy.sources.push(path.to_owned());
        }
        for entry in &layer.document.reset {
            layer.check("reset", entry, |key| self.reset(key))?;
        }
        self.is_harness |= declares_harness(role, layer);
        self.merge_tables(layer)
    }

    pub fn apply_flags(&mut self, request: &Request, anchors: Anchors<'_>) -> Result<()> {
        fn add<T, U>(
            flag: &'static str,
            list: &mut List<U>,
            given: &[T],
            convert: impl Fn(&T) -> Result<U>,
        ) -> Result<()> {
            for value in given {
                let value =
                    convert(value).map_err(|error| anyhow!(printable(format!("{flag}: {error:#}"))))?;
                list.push(Sourced { value, origin: Origin::Flag(flag) });
            }
            Ok(())
        }
        let Policy { filesystem, network, env, .. } = &mut self.policy;
        add("--read", &mut filesystem.read, &request.read, |path| anchors.path(path))?;
        add("--write", &mut filesystem.write, &request.write, |path| anchors.path(path))?;
        add("--execute", &mut filesystem.execute, &request.execute, |path| anchors.path(path))?;
        add("--allow", &mut network.allow, &request.allow, |host| host.parse())?;
        add("--host-port", &mut network.host_ports, &request.host_ports, |port| Ok(*port))?;
        add("--publish", &mut network.publish, &request.publish, |port| Ok(*port))?;
        for entry in &request.env {
            if let Some((name, value)) = entry.split_once('=') {
                let (name, value) = values::assignment(name, value).context("--env")?;
                env.set.insert(name, Sourced { value, origin: Origin::Flag("--env") });
            } else {
                env.set.remove(entry);
                add("--env", &mut env.pass, &[entry], |name| values::variable_pattern(name))?;
            }
        }
        Ok(())
    }

    /// Checks what no single layer can.
    pub fn finish(self, profile: Option<&Profile>) -> Result<Policy> {
        let Self { mut policy, mut harness, tiers, is_harness, secrets, .. } = self;
        refuse_writable_programs(&policy)?;
        for (name, Sourced { value: secret, origin }) in secrets {
            let from = secret.from.with_context(|| {
                format!("{origin}: secrets.{name} has no source: add from = {{ env = \"{name}\" }}")
            })?;
            let (hosts, base_url) = (without_origins(secret.hosts), without_origins(secret.base_url));
            let PartialSecret { tools, optional, expose, .. } = secret;
            let value = Secret { from, hosts, base_url, tools, optional, expose };
            policy.secrets.insert(name, Sourced { value, origin });
        }
        for ports in [&mut policy.network.host_ports, &mut policy.network.publish, &mut harness.publish] {
            let mut seen = HashSet::new();
            ports.retain(|port| seen.insert(port.value));
        }

        let is_gated = policy.gate.commands.value == Permission::Ask;
        if is_gated && !tiers.value {
            bail!(
                "{}: gate.commands = \"ask\" needs the harness tier, which harness.tiers = false turns off ({}): \
                 remove one of them",
                policy.gate.commands.origin,
                tiers.origin
            );
        }
        if is_harness || is_gated {
            harness.name = profile.map_or_else(|| harness_name(&policy), |profile| profile.name.to_owned());
            harness.tiers = tiers.value;
            policy.harness = Some(harness);
        }
        Ok(policy)
    }
}

/// The user's settings for every run, and hosts that were once approved, don't make CMD a harness.
fn declares_harness(role: Role, layer: &Layer) -> bool {
    if let Some(profile) = layer.profile() {
        return profile.is_harness();
    }
    let table = &layer.document.harness;
    let lists = [
        &table.programs,
        &table.args,
        &table.as_tool,
        &table.pass,
        &table.copy,
        &table.login,
        &table.history,
        &table.share,
        &table.private,
        &table.plugins,
        &table.telemetry,
    ];
    role != Role::Config
        && (lists.iter().any(|list| !list.is_empty())
            || !(table.env.is_empty() && table.seed.is_empty() && table.publish.is_empty())
            || (role != Role::Answers && !table.allow.is_empty())
            || table.tiers.as_ref().is_some_and(|tiers| tiers.value))
}

fn harness_name(policy: &Policy) -> String {
    let program = policy.command.first().and_then(|program| Path::new(program).file_name());
    let name = program.unwrap_or("harness".as_ref()).to_string_lossy();
    name.chars()
        .take(64)
        .map(|c| if c.is_ascii_alphanumeric() || "-.".contains(c) { c } else { '_' })
        .collect()
}

fn refuse_writable_programs(policy: &Policy) -> Result<()> {
    let executable: HashMap<_, _> =
        policy.filesystem.execute.iter().map(|it| (&it.value, &it.origin)).collect();
    for write in &policy.filesystem.write {
        if let Some(execute) = executable.get(&write.value) {
            bail!(
                "{}: {} is granted as both write and execute ({execute}), and no path can be both: \
                 drop one, and list programs that the box builds in exec.promote",
                write.origin,
                printable_path(&write.value)
            );
        }
    }
    Ok(())
}

fn without_origins<T>(list: List<T>) -> Vec<T> {
    list.into_iter().map(|entry| entry.value).collect()
}

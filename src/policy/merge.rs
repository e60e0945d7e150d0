//! Merges layers: lists add up and scalars override.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use anyhow::{Context as _, Result, anyhow, bail};

use super::layer::Layer;
use super::profiles::Profile;
use super::stack::Role;
use super::syntax::Document;
use super::tables::host::HostCommands;
use super::tables::keys::{Context, Reset};
use super::tables::secrets::PartialSecrets;
use super::tables::shapes::Shape;
use super::values::{self, Anchors};
use super::{Harness, Host, List, Origin, Permission, Policy, Request, Sourced, tables};
use crate::text::{nearest, printable, printable_path};

/// A policy with some of its layers applied.
pub(super) struct PartialPolicy<'a> {
    policy: Policy,
    anchors: Anchors<'a>,
    /// These count only if CMD turns out to be a harness.
    harness: Harness,
    is_harness: bool,
    secrets: PartialSecrets,
}

impl<'a> PartialPolicy<'a> {
    pub fn new(host: &'a Host, request: &Request, workspace: &'a Path) -> Self {
        let policy = Policy {
            dirs: host.dirs.clone(),
            workspace: workspace.to_owned(),
            command: request.command.clone(),
            host_env: host.env.clone(),
            mode: request.mode,
            ..Policy::default()
        };
        Self {
            policy,
            anchors: Anchors { base: workspace, home: &host.dirs.home },
            harness: Harness {
                tiers: Sourced { value: true, origin: Origin::default() },
                imports: Sourced { value: true, origin: Origin::default() },
                ..Harness::default()
            },
            is_harness: false,
            secrets: PartialSecrets::default(),
        }
    }

    pub fn apply(&mut self, role: Role, layer: &Layer) -> Result<()> {
        if let Some(profile) = layer.profile() {
            self.policy.profiles.push(profile.name);
            if role == Role::Detected {
                self.policy.detected.push(profile.name);
            }
        }
        if let Some(path) = layer.path().filter(|path| !self.policy.sources.iter().any(|it| it == path)) {
            self.policy.sources.push(path.to_owned());
        }
        for entry in &layer.document.reset {
            layer.source.check("reset", entry, |key| self.reset(key))?;
        }
        self.is_harness |= declares_harness(role, layer);
        self.merge_tables(layer)
    }

    fn merge_tables(&mut self, layer: &Layer) -> Result<()> {
        let context = &Context { source: &layer.source, anchors: self.anchors };
        let policy = &mut self.policy;
        // Taken apart whole, so that the compiler finds a table that isn't merged.
        let Document {
            extends: _,
            reset: _,
            detect: _,
            commands: _,
            markers: _,
            filesystem,
            toolchains,
            exec,
            env,
            network,
            secrets,
            logins,
            harness,
            promoted,
            git,
            settings,
            host,
            gate,
            checkpoints,
            limits,
            vm,
        } = &layer.document;
        policy.filesystem.merge(filesystem, context)?;
        policy.toolchains.merge(toolchains, context)?;
        policy.exec.merge(exec, context)?;
        policy.promoted.merge(promoted, context)?;
        // Passing a variable by name overrides an earlier layer's fixed value.
        for name in &env.pass {
            policy.env.set.remove(&name.value);
        }
        policy.env.merge(env, context)?;
        policy.network.merge(network, context)?;
        self.secrets.merge(secrets, context)?;
        tables::logins::merge(&mut policy.logins, logins, context)?;
        let earlier_args = self.harness.args.len();
        self.harness.merge(harness, context)?;
        // A profile's arguments mean nothing to a shell or a launcher that runs under that profile.
        if layer.profile().is_some_and(|profile| !profile.starts(&policy.command)) {
            self.harness.args.truncate(earlier_args);
        }
        policy.git.merge(git, context)?;
        policy.settings.merge(settings, context)?;
        HostCommands::merge("host", &mut policy.host_commands, host, context, tables::host::check)?;
        policy.gate.merge(gate, context)?;
        policy.checkpoints.merge(checkpoints, context)?;
        policy.vm.merge(vm, context)?;
        policy.limits.merge(limits, context)
    }

    /// Drops what a list inherited.
    fn reset(&mut self, key: &str) -> Result<()> {
        match key.split('.').collect::<Vec<_>>()[..] {
            ["secrets"] => self.secrets.0.clear(),
            ["secrets", name] => drop(self.secrets.0.remove(name)),
            ["secrets", name, "hosts"] => {
                self.secrets.0.entry(name.to_owned()).and_modify(|secret| secret.value.reset_hosts());
            }
            ["logins"] => self.policy.logins.clear(),
            ["logins", name] => drop(self.policy.logins.remove(name)),
            // The default's directories were part of this list before they were held.
            ["filesystem", "protect"] => {
                self.policy.filesystem.hold.retain(|path| path.origin.is_users());
                return self.reset_fixed_key(key);
            }
            ["host"] => self.policy.host_commands.clear(),
            ["host", name] => drop(self.policy.host_commands.remove(name)),
            _ => return self.reset_fixed_key(key),
        }
        Ok(())
    }

    fn reset_fixed_key(&mut self, key: &str) -> Result<()> {
        let mut tables = self.policy.tables_mut();
        tables.push(&mut self.harness);
        let keys: Vec<_> = tables.iter().flat_map(|table| table.keys()).copied().collect();
        match keys.iter().find(|(name, _)| *name == key) {
            Some((_, Reset::Clears)) => tables.iter_mut().for_each(|table| table.clear(key)),
            Some((_, Reset::Denial)) => {
                bail!("`{key}` can't be reset: a deny from any layer wins. Remove it where it is written")
            }
            Some((_, Reset::Scalar)) | None => {
                let lists = keys.iter().filter(|(_, reset)| *reset == Reset::Clears).map(|(name, _)| *name);
                let lists: Vec<_> = lists.chain(["secrets", "logins", "host"]).collect();
                let example = nearest(key, &lists).unwrap_or("exec.promote");
                bail!("`{key}` is not a list that can be reset; did you mean `{example}`?")
            }
        }
        Ok(())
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
        if request.checkpoints {
            self.policy.checkpoints.enabled =
                Some(Sourced { value: true, origin: Origin::Flag("--checkpoints") });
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
        let Self { mut policy, mut harness, is_harness, secrets, .. } = self;
        refuse_writable_programs(&policy)?;
        policy.exec.settle_built();
        policy.toolchains.settle();
        policy.secrets = secrets.finish()?;
        for ports in [&mut policy.network.host_ports, &mut policy.network.publish, &mut harness.publish] {
            let mut seen = HashSet::new();
            ports.retain(|port| seen.insert(port.value));
        }

        let is_gated = policy.gate.commands.value == Permission::Ask;
        if is_gated && !harness.tiers.value {
            bail!(
                "{}: gate.commands = \"ask\" needs the harness tier, which harness.tiers = false turns off ({}): \
                 remove one of them",
                policy.gate.commands.origin,
                harness.tiers.origin
            );
        }
        if is_harness || is_gated {
            harness.name = profile.map_or_else(|| harness_name(&policy), |profile| profile.name.to_owned());
            policy.harness = Some(harness);
        }
        let shield = policy.mode.plan.then_some("--plan").or(policy.mode.review.then_some("--review"));
        policy.checkpoints.settle(policy.harness.is_some(), shield);
        Ok(policy)
    }
}

/// The user's settings for every run, and hosts that were once approved, don't make CMD a harness.
fn declares_harness(role: Role, layer: &Layer) -> bool {
    if let Some(profile) = layer.profile() {
        return profile.is_harness();
    }
    let table = &layer.document.harness;
    let declares = |key: &str| match key {
        "harness.allow" => role != Role::Answers,
        "harness.tiers" => table.tiers.as_ref().is_some_and(|tiers| tiers.value),
        _ => true,
    };
    role != Role::Config && table.keys().any(declares)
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

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::policy::tables::keys::Keys;
    use crate::state::Dirs;

    #[test]
    fn every_table_of_the_schema_is_reset_and_reported() {
        let dirs = Dirs { home: "/home".into(), config: "/config".into(), state: "/state".into() };
        let host = Host { dirs, cwd: "/project".into(), env: std::collections::BTreeMap::new() };
        let mut policy = PartialPolicy::new(&host, &Request::default(), &host.cwd).policy;
        let schema = crate::policy::syntax::schema();
        let mut in_schema = BTreeSet::new();
        for (table, schema) in schema["properties"].as_object().unwrap() {
            let keys = schema["properties"].as_object().into_iter().flat_map(|keys| keys.keys());
            in_schema.extend(keys.map(|key| format!("{table}.{key}")));
        }
        let names = |keys: Vec<&[(&str, Reset)]>| -> BTreeSet<String> {
            keys.into_iter().flatten().chain(Harness::default().keys()).map(|key| key.0.into()).collect()
        };
        assert_eq!(names(policy.tables().iter().map(|table| table.keys()).collect()), in_schema);
        assert_eq!(names(policy.tables_mut().iter().map(|table| table.keys()).collect()), in_schema);
    }
}

//! Each table of a layer, checked and added to the draft.

use std::num::NonZeroU16;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use super::{Draft, PartialSecret};
use crate::policy::layer::Layer;
use crate::policy::network::{HostPattern, Rule};
use crate::policy::syntax::{self, At};
use crate::policy::values::{self, Anchors};
use crate::policy::{HostCommand, List, SecretSource, Sourced, ToolchainRoot};

impl Draft<'_> {
    pub(super) fn merge_tables(&mut self, layer: &Layer) -> Result<()> {
        self.merge_filesystem(layer)?;
        self.merge_toolchains(layer)?;
        self.merge_exec(layer)?;
        self.merge_env(layer)?;
        self.merge_network(layer)?;
        self.merge_secrets(layer)?;
        self.merge_harness(layer)?;
        self.merge_git(layer)?;
        self.merge_controls(layer)?;
        self.merge_limits(layer)
    }

    fn merge_filesystem(&mut self, layer: &Layer) -> Result<()> {
        let (into, from) = (&mut self.policy.filesystem, &layer.document.filesystem);
        let path = |text: &str| self.anchors.path(text);
        layer.add("filesystem.read", &mut into.read, &from.read, path)?;
        layer.add("filesystem.write", &mut into.write, &from.write, path)?;
        layer.add("filesystem.execute", &mut into.execute, &from.execute, path)?;
        layer.add("filesystem.deny", &mut into.deny, &from.deny, path)?;
        layer.add("filesystem.protect", &mut into.protect, &from.protect, path)?;
        layer.add("filesystem.hide", &mut into.hide, &from.hide, path)
    }

    fn merge_toolchains(&mut self, layer: &Layer) -> Result<()> {
        let (into, from) = (&mut self.policy.toolchains, &layer.document.toolchains);
        let names = |text: &str| {
            let names = text.trim_end_matches('/');
            let is_plain = names.split('/').all(|name| !["", ".", "..", "~"].contains(&name));
            ensure!(is_plain, "`{text}` must be directory names, such as lib or .nvm/versions");
            values::plain_text(names)
        };
        layer.add("toolchains.beside", &mut into.beside, &from.beside, names)?;
        layer.add("toolchains.mixed", &mut into.mixed, &from.mixed, |text| self.anchors.path(text))?;
        layer.add("toolchains.trees", &mut into.trees, &from.trees, names)?;
        layer.insert("toolchains.roots", &mut into.roots, &from.roots, |program, root| {
            let variable = root.variable.as_deref().map(values::variable).transpose()?;
            Ok((names(program)?, ToolchainRoot { variable, path: self.anchors.path(&root.path)? }))
        })
    }

    fn merge_exec(&mut self, layer: &Layer) -> Result<()> {
        let (into, from, anchors) = (&mut self.policy.exec, &layer.document.exec, self.anchors);
        layer.add("exec.deny", &mut into.deny, &from.deny, |text| anchors.program(text))?;
        layer.add("exec.promote", &mut into.promote, &from.promote, |text| {
            let glob = anchors.promote_glob(text)?;
            // A test parses the built-in ones, so that no start has to.
            layer.path().map(|_| values::parse_glob(&glob)).transpose()?;
            Ok(glob)
        })?;
        layer.set(&mut into.request, &from.request);
        layer.set(&mut into.scripts, &from.scripts);

        let (into, from) = (&mut self.policy.promoted, &layer.document.promoted);
        layer.set(&mut into.network, &from.network);
        if let Some(paths) = &from.write {
            layer.add("promoted.write", into.write.get_or_insert_default(), paths, |text| {
                anchors.path(text)
            })?;
        }
        Ok(())
    }

    fn merge_env(&mut self, layer: &Layer) -> Result<()> {
        let (into, from) = (&mut self.policy.env, &layer.document.env);
        // Passing a variable by name overrides an earlier layer's fixed value.
        for name in &from.pass {
            into.set.remove(&name.value);
        }
        layer.add("env.pass", &mut into.pass, &from.pass, values::variable_pattern)?;
        layer.insert("env.set", &mut into.set, &from.set, |name, value| values::assignment(name, value))
    }

    fn merge_network(&mut self, layer: &Layer) -> Result<()> {
        let (into, from) = (&mut self.policy.network, &layer.document.network);
        layer.add("network.allow", &mut into.allow, &from.allow, str::parse)?;
        layer.add("network.deny", &mut into.deny, &from.deny, str::parse)?;
        layer.set(&mut into.unlisted, &from.unlisted);
        layer.add("network.private", &mut into.private, &from.private, values::address_range)?;
        layer.insert("network.hosts", &mut into.hosts, &from.hosts, |name, address| {
            ensure!(!name.contains(['*', ':', '/']), "it must be one host's name, without a port");
            name.parse::<HostPattern>()?;
            Ok((name.trim().trim_end_matches('.').to_lowercase(), values::address(address)?))
        })?;
        layer.add("network.ca_files", &mut into.ca_files, &from.ca_files, |text| self.anchors.path(text))?;
        layer.set(&mut into.inspect, &from.inspect);
        add_ports(layer, &mut into.host_ports, &from.host_ports);
        add_ports(layer, &mut into.publish, &from.publish);
        for written in &from.rule {
            into.rules.push(layer.check("network.rule", written, |written| rule(written))?);
        }
        Ok(())
    }

    fn merge_secrets(&mut self, layer: &Layer) -> Result<()> {
        for (name, written) in &layer.document.secrets {
            let (key, from) = (format!("secrets.{name}"), &written.value);
            let Sourced { value: name, origin } = layer.check(&key, written, |_| values::variable(name))?;
            let entry = self.secrets.entry(name).or_default();
            entry.origin = origin;
            let into: &mut PartialSecret = &mut entry.value;
            let source =
                layer.optional(&format!("{key}.from"), &from.from, |it| secret_source(self.anchors, it))?;
            into.from = source.map(|source| source.value).or(into.from.take());
            layer.add(&format!("{key}.hosts"), &mut into.hosts, &from.hosts, str::parse)?;
            layer.add(&format!("{key}.base_url"), &mut into.base_url, &from.base_url, values::variable)?;
            into.tools = from.tools.unwrap_or(into.tools);
            into.optional = from.optional.unwrap_or(into.optional);
            into.expose = from.expose.unwrap_or(into.expose);
        }
        Ok(())
    }

    fn merge_harness(&mut self, layer: &Layer) -> Result<()> {
        let (into, from, anchors) = (&mut self.harness, &layer.document.harness, self.anchors);
        layer.add("harness.programs", &mut into.programs, &from.programs, |text| anchors.program(text))?;
        // A profile's arguments mean nothing to a shell or a launcher that runs under that profile.
        if layer.profile().is_none_or(|profile| profile.starts(&self.policy.command)) {
            layer.add("harness.args", &mut into.args, &from.args, values::plain_text)?;
        }
        layer
            .insert("harness.env", &mut into.env, &from.env, |name, value| values::assignment(name, value))?;
        layer.add("harness.as_tool", &mut into.as_tool, &from.as_tool, values::plain_text)?;
        layer.add("harness.pass", &mut into.pass, &from.pass, values::variable_pattern)?;
        layer.add("harness.copy", &mut into.copy, &from.copy, |text| copied_path(anchors, text))?;
        layer.insert("harness.seed", &mut into.seed, &from.seed, |path, content| {
            Ok((values::in_harness_home(path)?, content.clone()))
        })?;
        layer.add("harness.login", &mut into.login, &from.login, values::in_harness_home)?;
        layer.add("harness.history", &mut into.history, &from.history, values::in_harness_home)?;
        layer.add("harness.share", &mut into.share, &from.share, values::in_harness_home)?;
        layer.add("harness.private", &mut into.private, &from.private, |text| {
            anchors.path(text.replace("{uid}", &nix::unistd::getuid().to_string()))
        })?;
        layer.add("harness.plugins", &mut into.plugins, &from.plugins, |text| anchors.path(text))?;
        layer.add("harness.allow", &mut into.allow, &from.allow, str::parse)?;
        layer.add("harness.telemetry", &mut into.telemetry, &from.telemetry, str::parse)?;
        add_ports(layer, &mut into.publish, &from.publish);
        layer.set(&mut self.tiers, &from.tiers);
        Ok(())
    }

    fn merge_git(&mut self, layer: &Layer) -> Result<()> {
        let (into, from) = (&mut self.policy.git, &layer.document.git);
        override_with(
            &mut into.identity,
            layer.optional("git.identity", &from.identity, |it| values::identity(it))?,
        );
        let key = layer.optional("git.ssh_key", &from.ssh_key, |text| self.anchors.path(text))?;
        into.ssh_key = key.or(into.ssh_key.take());
        Ok(())
    }

    fn merge_controls(&mut self, layer: &Layer) -> Result<()> {
        layer.insert("host", &mut self.policy.host_commands, &layer.document.host, |name, written| {
            let is_word = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
            ensure!(
                is_word && !name.is_empty() && !name.starts_with('-'),
                "a name has letters, digits, - and _"
            );
            Ok((name.to_owned(), host_command(self.anchors, written)?))
        })?;

        let (into, from) = (&mut self.policy.gate, &layer.document.gate);
        layer.set(&mut into.commands, &from.commands);
        for argv in &from.approved {
            into.approved.push(layer.check("gate.approved", argv, |argv| values::command_line(argv))?);
        }
        let reviewer = layer.optional("gate.reviewer", &from.reviewer, |argv| self.anchors.command(argv))?;
        into.reviewer = reviewer.or(into.reviewer.take());
        let timeout = layer.optional("gate.timeout", &from.timeout, |text| values::duration(text))?;
        into.timeout = timeout.map_or(into.timeout, |timeout| timeout.value);
        Ok(())
    }

    fn merge_limits(&mut self, layer: &Layer) -> Result<()> {
        let (into, from) = (&mut self.policy.limits, &layer.document.limits);
        override_with(&mut into.time, layer.optional("limits.time", &from.time, |it| values::duration(it))?);
        override_with(
            &mut into.memory,
            layer.optional("limits.memory", &from.memory, |it| values::size(it))?,
        );
        into.processes = from.processes.as_ref().map(|count| count.value.get()).or(into.processes);
        Ok(())
    }
}

fn override_with<T>(scalar: &mut Option<T>, written: Option<Sourced<T>>) {
    if let Some(written) = written {
        *scalar = Some(written.value);
    }
}

fn add_ports(layer: &Layer, list: &mut List<u16>, written: &[At<NonZeroU16>]) {
    list.extend(
        written.iter().map(|port| Sourced { value: port.value.get(), origin: layer.origin(port.offset) }),
    );
}

fn copied_path(anchors: Anchors<'_>, text: &str) -> Result<PathBuf> {
    let path = anchors.path(text)?;
    let is_in_home = text.starts_with(['~', '/']) && path.starts_with(anchors.home) && path != anchors.home;
    ensure!(
        is_in_home,
        "`{text}` must be below your home, as ~/NAME: it goes to the same place in the harness's"
    );
    Ok(path)
}

fn rule(written: &syntax::Rule) -> Result<Rule> {
    // An empty list reads as "none", and must not turn into "all".
    let unless_empty = |key: &str, list: &Option<Vec<String>>| match list {
        Some(list) if list.is_empty() => bail!("`{key}` is empty: list some, or leave it out to match all"),
        list => Ok(list.clone().unwrap_or_default()),
    };
    let (methods, paths) =
        (unless_empty("methods", &written.methods)?, unless_empty("paths", &written.paths)?);
    Rule::new(written.host.parse()?, methods, paths, written.push.clone().unwrap_or_default())
}

fn secret_source(anchors: Anchors<'_>, written: &syntax::SecretSource) -> Result<SecretSource> {
    let ttl = written.ttl.as_deref().map(values::duration).transpose()?;
    ensure!(ttl.is_none() || written.command.is_some(), "only a `command` has a `ttl`");
    match (&written.env, &written.file, &written.command) {
        (Some(name), None, None) => values::variable(name).map(SecretSource::Env),
        (None, Some(path), None) => anchors.path(path).map(SecretSource::File),
        (None, None, Some(argv)) => Ok(SecretSource::Command { argv: anchors.command(argv)?, ttl }),
        _ => bail!("give exactly one of `env`, `file` and `command`"),
    }
}

fn host_command(anchors: Anchors<'_>, written: &syntax::HostCommand) -> Result<HostCommand> {
    for (number, pattern) in (1..).zip(&written.args) {
        let is_used = written.command.iter().any(|word| word.contains(&format!("{{{number}}}")));
        ensure!(is_used, "`command` has no {{{number}}} for the pattern `{pattern}`");
        regex_lite::Regex::new(pattern)
            .with_context(|| format!("`{pattern}` is not a regular expression"))?;
    }
    for (position, word) in written.command.iter().enumerate() {
        for number in word.split('{').skip(1).filter_map(|rest| rest.split_once('}')?.0.parse::<usize>().ok())
        {
            ensure!(position > 0, "the program must be fixed, so it can't hold {{{number}}}");
            ensure!((1..=written.args.len()).contains(&number), "{{{number}}} has no pattern in `args`");
        }
    }
    Ok(HostCommand {
        command: anchors.command(&written.command)?,
        args: written.args.clone(),
        ask: written.ask,
    })
}

//! What network and secret settings imply, and where they disagree.

use std::collections::HashMap;

use anyhow::{Result, bail};

use super::{HostPattern, Url, forwarded_ports, is_loopback_host, listed};
use crate::policy::{Origin, Permission, Policy, SecretSource, Sourced};

/// The loader's last step: adds what secrets' `base_url` variables imply, and refuses network and
/// secret settings that contradict each other.
pub fn complete(policy: &mut Policy) -> Result<()> {
    keep_sources_outside(policy);
    add_base_urls(policy)?;
    for (name, Sourced { value: secret, origin }) in &policy.secrets {
        if secret.hosts.iter().any(HostPattern::matches_every_host) {
            bail!("{origin}: secrets.{name}.hosts has *, which would hand it to anyone: name its hosts");
        }
        if secret.hosts.is_empty() && secret.base_url.is_empty() && !secret.expose {
            bail!("{origin}: secrets.{name} has no hosts: list those that get the real value");
        }
    }
    for Sourced { value: port, origin } in &policy.network.publish {
        if forwarded_ports(policy, policy.top_tier()).any(|forwarded| forwarded.0 == *port) {
            bail!("{origin}: port {port} is both published and a host port, which is a loop: drop one");
        }
    }
    Ok(())
}

/// The value that a secret's `base_url` variable has for the harness.
pub fn base_url<'a>(policy: &'a Policy, variable: &str) -> Option<&'a str> {
    let for_harness = policy.harness.as_ref().and_then(|harness| harness.env.get(variable));
    let written = for_harness.or(policy.env.set.get(variable)).map(|set| set.value.as_str());
    let value = written.or_else(|| policy.host_env.get(std::ffi::OsStr::new(variable))?.to_str());
    value.filter(|value| !value.trim().is_empty())
}

/// As policy, so that `why` and `--dry-run` show it too.
fn keep_sources_outside(policy: &mut Policy) {
    for Sourced { value: secret, origin } in policy.secrets.values() {
        match &secret.from {
            // `--env KEY=value` supplies the secret; it doesn't put it in the box.
            SecretSource::Env(variable) => {
                if let Some(set) = policy.env.set.remove(variable) {
                    policy.host_env.insert(variable.into(), set.value.into());
                }
            }
            SecretSource::File(path) => {
                policy.filesystem.deny.push(Sourced { value: path.clone(), origin: origin.clone() });
            }
            SecretSource::Command { .. } => {}
        }
    }
    policy.filesystem.deny.extend(policy.git.ssh_key.clone());
    policy.filesystem.protect.extend(policy.network.ca_files.iter().cloned());
}

fn add_base_urls(policy: &mut Policy) -> Result<()> {
    let mut found = Vec::new();
    for (name, secret) in &policy.secrets {
        for variable in &secret.value.base_url {
            let Some(text) = base_url(policy, variable) else { continue };
            // The value stays out of the messages, since it may hold a password.
            match Url::parse(text, "https") {
                Some(Url { user: None, endpoint, .. }) => {
                    found.push((name.clone(), HostPattern::from(endpoint)))
                }
                Some(_) => {
                    bail!("{variable} has a user name or password, which the box would see: remove it")
                }
                None => bail!("{variable} is no URL: set it to https://HOST/PATH, or unset it"),
            }
        }
    }
    for (name, pattern) in found {
        if let Some(secret) = policy.secrets.get_mut(&name) {
            secret.value.hosts.push(pattern.clone());
        }
        let origin = Origin::BuiltIn("a secret's base_url");
        match (&mut policy.harness, pattern.port()) {
            (Some(harness), _) => harness.allow.push(Sourced { value: pattern, origin }),
            (None, Some(port)) if pattern.is_loopback() => {
                policy.network.host_ports.push(Sourced { value: port, origin });
            }
            (None, _) => policy.network.allow.push(Sourced { value: pattern, origin }),
        }
    }
    Ok(())
}

/// Settings that are valid but do less than they seem to.
pub fn warnings(policy: &Policy) -> Vec<String> {
    let network = &policy.network;
    let mut warnings = Vec::new();
    // By host, with the wildcards under `None`, so that a long policy isn't searched for each rule.
    let mut open: HashMap<_, Vec<_>> = HashMap::new();
    network.allow.iter().for_each(|entry| open.entry(entry.value.single_host()).or_default().push(entry));
    for Sourced { value: rule, origin } in &network.rules {
        let opens_it = |entry: &&Sourced<HostPattern>| {
            entry.value.includes_hosts_of(&rule.host)
                && rule.host.ports().iter().any(|port| entry.value.ports().contains(port))
        };
        let candidates =
            [rule.host.single_host(), None].into_iter().filter_map(|host| open.get(&host)).flatten();
        if let Some(Sourced { value: open, origin: from }) = candidates.copied().find(opens_it) {
            warnings.push(format!(
                "{origin}: the rule for {} is idle, since network.allow has {open} ({from}) and opens all of it",
                rule.host
            ));
        }
        if !rule.push.is_empty() && !rule.allows_method("POST") {
            warnings.push(format!("{origin}: the rule for {} has `push` but not the method POST", rule.host));
        }
    }
    let ruled = network.rules.iter().map(|rule| (&rule.value.host, &rule.origin));
    for (pattern, origin) in network.allow.iter().map(|entry| (&entry.value, &entry.origin)).chain(ruled) {
        if pattern.is_loopback() {
            warnings.push(format!(
                "{origin}: {pattern} is the box's own loopback; network.host_ports (--host-port) reaches the host's"
            ));
        } else if pattern.matches_every_host() {
            warnings.push(format!("{origin}: {pattern} lets the box send what it reads to anyone"));
        }
    }
    if network.unlisted.value != Permission::Ask {
        for (name, Sourced { origin, .. }) in &network.hosts {
            if !listed(policy, policy.top_tier()).any(|pattern| pattern.matches_host(name)) {
                warnings.push(format!("{origin}: network.hosts has {name}, but nothing allows it"));
            }
        }
    }
    warnings.extend(secret_warnings(policy));
    warnings
}

fn secret_warnings(policy: &Policy) -> Vec<String> {
    let mut warnings = Vec::new();
    for (name, Sourced { value: secret, origin }) in &policy.secrets {
        if secret.expose {
            warnings.push(format!("{origin}: secrets.{name} is exposed, so the box holds its real value"));
        }
        for host in secret.hosts.iter().filter(|host| !is_reachable(policy, host)) {
            warnings.push(format!("{origin}: secrets.{name}.hosts has {host}, but nothing allows it"));
        }
        for variable in &secret.base_url {
            let url = base_url(policy, variable).and_then(|text| Url::parse(text, "https"));
            if url.is_some_and(|url| url.scheme == "http" && !is_loopback_host(&url.endpoint.host)) {
                warnings.push(format!("{variable} isn't https, so its host won't get secrets.{name}"));
            }
        }
    }
    warnings
}

fn is_reachable(policy: &Policy, host: &HostPattern) -> bool {
    let tier = policy.top_tier();
    let has_port = |port: u16| host.port().is_none_or(|own| own == port);
    if host.is_loopback() {
        return forwarded_ports(policy, tier).any(|forwarded| has_port(forwarded.0));
    }
    policy.network.unlisted.value == Permission::Ask
        || listed(policy, tier).any(|pattern| {
            (pattern.includes_hosts_of(host) || host.includes_hosts_of(pattern))
                && pattern.ports().iter().copied().any(has_port)
        })
}

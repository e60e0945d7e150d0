//! What network and secret settings imply, and where they disagree.

use std::collections::HashMap;

use anyhow::{Context, Result, bail};

use super::repository::REPOSITORY;
use super::scope::Scope;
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
        if secret.hosts.is_empty() && secret.urls.is_empty() && secret.base_url.is_empty() && !secret.expose {
            bail!("{origin}: secrets.{name} has no hosts: list those that get the real value");
        }
    }
    for (name, Sourced { value: login, origin }) in &policy.logins {
        if login.urls.is_empty() && login.base_url.is_empty() {
            bail!("{origin}: logins.{name} has no urls: list those that get the real token");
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
    for Sourced { value: secret, origin } in policy.secrets.values_mut() {
        let on_host =
            |name: &str| policy.host_env.get(std::ffi::OsStr::new(name)).is_some_and(|it| !it.is_empty());
        secret.choose_source(|name| policy.env.set.contains_key(name) || on_host(name));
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
    let (mut secrets, mut logins) = (std::mem::take(&mut policy.secrets), std::mem::take(&mut policy.logins));
    for Sourced { value: secret, .. } in secrets.values_mut() {
        for url in open_base_urls(policy, &secret.base_url)? {
            if url.path().is_some() { secret.urls.push(url) } else { secret.hosts.push(url.host) }
        }
    }
    // Logins are a harness's, so no other command has their hosts opened.
    if policy.harness.is_none() {
        logins.clear();
    }
    for Sourced { value: login, .. } in logins.values_mut() {
        login.urls.extend(open_base_urls(policy, &login.base_url)?);
    }
    (policy.secrets, policy.logins) = (secrets, logins);
    Ok(())
}

/// Opens the hosts of those base URLs that are set, and returns them.
fn open_base_urls(policy: &mut Policy, sources: &[String]) -> Result<Vec<Scope>> {
    let mut urls = Vec::new();
    for source in sources {
        let Some(text) = base_url_from(policy, source) else { continue };
        // The value stays out of the messages, since it may hold a password.
        let url = Url::parse(&text, "https")
            .with_context(|| format!("{source} is no URL: set it to https://HOST/PATH, or unset it"))?;
        if url.user.is_some() {
            bail!("{source} has a user name or password, which the box would see: remove it");
        }
        let (pattern, origin) = (HostPattern::from(url.endpoint), Origin::BuiltIn("a secret's base_url"));
        // Only a template's path limits it. That of a variable is the start of the client's own.
        let is_limited = source.contains("://") && url.path.len() > 1;
        urls.push(if is_limited { Scope::new(pattern.clone(), &url.path)? } else { pattern.clone().into() });
        match (&mut policy.harness, pattern.port()) {
            (Some(harness), _) if harness.allow.iter().any(|open| open.value == pattern) => {}
            (Some(harness), _) => harness.allow.push(Sourced { value: pattern, origin }),
            (None, Some(port)) if pattern.is_loopback() => {
                policy.network.host_ports.push(Sourced { value: port, origin });
            }
            (None, _) => policy.network.allow.push(Sourced { value: pattern, origin }),
        }
    }
    Ok(urls)
}

/// A variable's value, or a URL with its `{VARIABLE}`s filled in. `None` if a variable isn't set.
fn base_url_from(policy: &Policy, source: &str) -> Option<String> {
    if !source.contains("://") {
        return base_url(policy, source).map(str::to_owned);
    }
    let mut pieces = source.split('{');
    let mut url = pieces.next()?.to_owned();
    for piece in pieces {
        let (variable, rest) = piece.split_once('}')?;
        // One label, such as a region's name, so that the value can't choose another domain.
        let is_label = |value: &&str| value.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        url.extend([base_url(policy, variable).filter(is_label)?, rest]);
    }
    Some(url)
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
        if pattern.is_loopback() && origin.is_users() {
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
    if let Some((host, origin)) = repository_users(policy).first() {
        warnings.push(format!(
            "{origin}: {REPOSITORY} matches nothing, since the workspace has no remote `origin` at {host}: \
             set git.repository = \"OWNER/NAME\""
        ));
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
        for host in secret.all_hosts().filter(|host| !is_reachable(policy, host)) {
            warnings.push(format!("{origin}: secrets.{name}.hosts has {host}, but nothing allows it"));
        }
        let template = secret.base_url.iter().find(|source| source.contains('{'));
        if let Some(template) = template.filter(|_| secret.all_hosts().next().is_none()) {
            warnings.push(format!("{origin}: secrets.{name} has no host: set the variable in {template}"));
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

/// The hosts whose paths still have `{repository}`.
pub fn repository_users(policy: &Policy) -> Vec<(HostPattern, Origin)> {
    let mut users = Vec::new();
    for Sourced { value: rule, origin } in &policy.network.rules {
        if rule.paths.iter().any(|path| path.contains(REPOSITORY)) {
            users.push((rule.host.clone(), origin.clone()));
        }
    }
    for Sourced { value: secret, origin } in policy.secrets.values() {
        let urls = secret.urls.iter().filter(|url| url.path().is_some_and(|path| path.contains(REPOSITORY)));
        let graphql = secret.graphql.iter().filter(|_| policy.git.repository.is_none());
        users.extend(urls.chain(graphql).map(|url| (url.host.clone(), origin.clone())));
    }
    users
}

//! The decisions that `run` enforces and `why net` explains.

use std::net::{IpAddr, Ipv4Addr};

use anyhow::{Context, Result};

use super::{Endpoint, HostPattern, RequestPath, Rule, Url, is_loopback_host, percent_decode};
use crate::policy::{Origin, Permission, Policy, Sourced, Verdict};
use crate::text::printable;
use crate::tier::Tier;

/// What the policy says of a connection.
#[derive(Debug)]
pub enum Reach<'a> {
    /// A port of the host's loopback.
    Forwarded(Verdict),
    Open(Verdict),
    /// Open to the requests that one of these matches.
    Rules(Vec<&'a Sourced<Rule>>),
    Denied(Verdict),
    Unlisted,
}

fn verdict(permission: Permission, rule: String, origin: &Origin) -> Verdict {
    Verdict { permission, rule, origin: origin.clone() }
}

fn harness_hosts(policy: &Policy, tier: Tier) -> impl Iterator<Item = &Sourced<HostPattern>> {
    let holds = tier == policy.top_tier() || !policy.has_harness_tier();
    policy.harness.iter().filter(move |_| holds).flat_map(|harness| &harness.allow)
}

/// Every pattern that opens something to this tier, wholly or by rule.
pub fn listed(policy: &Policy, tier: Tier) -> impl Iterator<Item = &HostPattern> {
    let open = policy.network.allow.iter().chain(harness_hosts(policy, tier));
    open.map(|entry| &entry.value).chain(policy.network.rules.iter().map(|rule| &rule.value.host))
}

/// The host's loopback ports that this tier reaches, each with the key that says so.
pub fn forwarded_ports(policy: &Policy, tier: Tier) -> impl Iterator<Item = (u16, &'static str, &Origin)> {
    let mirrors = policy.imported.mirrors.iter().filter(|mirror| is_loopback_host(&mirror.host));
    let origin = &policy.settings.mirrors.origin;
    open_ports(policy, tier).chain(mirrors.map(move |mirror| (mirror.port, "settings.mirrors", origin)))
}

/// Those of them that no rule narrows.
fn open_ports(policy: &Policy, tier: Tier) -> impl Iterator<Item = (u16, &'static str, &Origin)> {
    let shared =
        policy.network.host_ports.iter().map(|port| (port.value, "network.host_ports", &port.origin));
    let own = harness_hosts(policy, tier).filter(|entry| entry.value.is_loopback());
    shared.chain(own.filter_map(|entry| Some((entry.value.port()?, "harness.allow", &entry.origin))))
}

pub fn reach<'a>(policy: &'a Policy, tier: Tier, endpoint: &Endpoint) -> Reach<'a> {
    let network = &policy.network;
    if tier == Tier::Promoted && !policy.promoted.network.value {
        let rule = "promoted.network is false".into();
        return Reach::Denied(verdict(Permission::Deny, rule, &policy.promoted.network.origin));
    }
    if let Some(entry) = network.deny.iter().find(|entry| entry.value.covers(endpoint)) {
        let rule = format!("network.deny has {}", entry.value);
        return Reach::Denied(verdict(Permission::Deny, rule, &entry.origin));
    }
    if is_loopback_host(&endpoint.host)
        && let Some((port, key, origin)) = open_ports(policy, tier).find(|entry| entry.0 == endpoint.port)
    {
        return Reach::Forwarded(verdict(Permission::Allow, format!("{key} has port {port}"), origin));
    }
    if is_loopback_host(&endpoint.host) && is_mirror(policy, endpoint) {
        return Reach::Rules(network.rules.iter().filter(|rule| rule.value.host.opens(endpoint)).collect());
    }
    let shared = network.allow.iter().map(|entry| ("network.allow", entry));
    let mut open = shared.chain(harness_hosts(policy, tier).map(|entry| ("harness.allow", entry)));
    if let Some((key, entry)) = open.find(|(_, entry)| entry.value.opens(endpoint)) {
        return Reach::Open(verdict(Permission::Allow, format!("{key} has {}", entry.value), &entry.origin));
    }
    let rules: Vec<_> = network.rules.iter().filter(|rule| rule.value.host.opens(endpoint)).collect();
    if rules.is_empty() { Reach::Unlisted } else { Reach::Rules(rules) }
}

/// Whether the user's own settings name it as a registry.
fn is_mirror(policy: &Policy, endpoint: &Endpoint) -> bool {
    policy.imported.mirrors.iter().any(|mirror| HostPattern::from(mirror.clone()).opens(endpoint))
}

/// Whether this is the harness itself, at a host that it tries unasked.
pub fn is_background(policy: &Policy, tier: Tier, endpoint: &Endpoint) -> bool {
    let mut entries = policy.harness.iter().flat_map(|harness| &harness.background);
    tier == Tier::Harness && entries.any(|entry| entry.value.covers(endpoint))
}

pub fn is_telemetry(policy: &Policy, endpoint: &Endpoint) -> bool {
    policy.harness.iter().flat_map(|harness| &harness.telemetry).any(|entry| entry.value.covers(endpoint))
}

/// What becomes of a connection that is [`Reach::Unlisted`].
pub fn unlisted(policy: &Policy, endpoint: &Endpoint) -> Verdict {
    let Sourced { value, origin } = &policy.network.unlisted;
    let pattern = endpoint.pattern();
    if is_loopback_host(&endpoint.host) {
        let port = endpoint.port;
        let rule = format!("network.host_ports doesn't have {port}; add it, or pass --host-port {port}");
        return verdict(Permission::Deny, rule, origin);
    }
    if *value == Permission::Ask && !is_telemetry(policy, endpoint) {
        let rule = format!("network.unlisted is \"ask\"; --allow {pattern} would spare the question");
        return verdict(Permission::Ask, rule, origin);
    }
    if let Some(reason) = policy.imported.closed.get(&endpoint.host) {
        let rule = format!(
            "this public registry is closed, since {reason}; if a lock file names it, add \"https://{pattern}\" to \
             settings.extra_mirrors, or pass --allow {pattern}"
        );
        return verdict(Permission::Deny, rule, &policy.settings.registries.origin);
    }
    let for_harness = matches!(reach(policy, policy.top_tier(), endpoint), Reach::Open(_));
    let note = if for_harness { " (harness.allow is for the harness alone)" } else { "" };
    let rule = format!("network.allow doesn't have {pattern}{note}; add it, or pass --allow {pattern}");
    verdict(Permission::Deny, rule, origin)
}

/// The rules that allow a request, and whether it is a git push, whose refs they must allow too.
pub fn judge_request<'a>(
    rules: &[&'a Sourced<Rule>],
    endpoint: &Endpoint,
    method: &str,
    path: &str,
    query: &str,
) -> Result<(Vec<&'a Sourced<Rule>>, bool), Verdict> {
    let origin = rules.first().map(|rule| rule.origin.clone()).unwrap_or_default();
    let parsed = RequestPath::parse(path).map_err(|ambiguity| {
        let rule = format!("the path {}, so no [[network.rule]] can vouch for it", ambiguity.0);
        verdict(Permission::Deny, rule, &origin)
    })?;
    let matching: Vec<_> = rules.iter().copied().filter(|rule| rule.value.allows(method, &parsed)).collect();
    let flag = format!("or pass --allow {} to open the whole host", endpoint.pattern());
    let Some(first) = matching.first() else {
        if rules.iter().any(|rule| rule.value.excepts(&parsed)) {
            let rule = "your settings make that name private, so the public registry isn't asked".into();
            return Err(verdict(Permission::Deny, rule, &origin));
        }
        let allowed: Vec<_> = rules.iter().take(4).map(|rule| rule.value.to_string()).collect();
        let more = if rules.len() > allowed.len() { "; …" } else { "" };
        let allowed = allowed.join("; ");
        let rule = format!("[[network.rule]] allows only {allowed}{more}; add a rule, {flag}");
        return Err(verdict(Permission::Deny, rule, &origin));
    };
    let query = percent_decode(query).unwrap_or_else(|| query.into());
    let prepares_push = memchr::memmem::find(&query, b"service=git-receive-pack").is_some();
    if (parsed.is_git_push() || prepares_push) && matching.iter().all(|rule| rule.value.push.is_empty()) {
        let rule = format!("[[network.rule]] allows no git push; list refs in its `push`, {flag}");
        return Err(verdict(Permission::Deny, rule, &first.origin));
    }
    Ok((matching, parsed.is_git_push()))
}

/// Whether an address is anything but an ordinary one of the internet.
pub fn is_private(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => matches!(
            address.octets(),
            [0 | 10 | 127 | 224.., ..]
                | [100, 64..=127, ..]
                | [169, 254, ..]
                | [172, 16..=31, ..]
                | [192, 168, ..]
                | [192, 0, 0, _]
                | [198, 18 | 19, ..]
                // Azure's host agent.
                | [168, 63, 129, 16]
        ),
        IpAddr::V6(address) => match address.segments() {
            // NAT64 and 6to4 lead to the IPv4 address that they hold.
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
                is_private(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into())
            }
            [first, ..] => first & 0xe000 != 0x2000,
        },
    }
}

/// Why an allowed host may not be dialled at a private address, unless it may.
pub fn address_refusal(policy: &Policy, tier: Tier, endpoint: &Endpoint, address: IpAddr) -> Option<String> {
    let address = address.to_canonical();
    let named = endpoint.address() == Some(address)
        && !address.is_loopback()
        && !address.is_unspecified()
        && listed(policy, tier).any(|pattern| pattern.single_host().is_some() && pattern.opens(endpoint));
    // A company's mirror is on its own network, but never where a cloud keeps its metadata.
    let has_metadata = match address {
        IpAddr::V4(address) => {
            matches!(address.octets(), [169, 254, ..] | [168, 63, 129, 16] | [100, 100, 100, 200])
        }
        IpAddr::V6(address) => {
            !matches!(address.segments(), [0, .., 1] | [0xfc00..=0xfdff | 0x2000..=0x3fff, ..])
                || matches!(address.segments(), [0xfd00, 0xec2, ..] | [0x2002, ..])
        }
    };
    let is_own_mirror = is_mirror(policy, endpoint) && !has_metadata;
    if named || is_own_mirror || policy.network.private.iter().any(|range| range.value.contains(&address)) {
        return None;
    }
    let (host, range) = (&endpoint.host, ipnet::IpNet::from(address));
    Some(format!(
        "{host} is at the private address {address}; add \"{range}\" to network.private to allow it"
    ))
}

/// The answer of `why net`. It asks no resolver, so it can't know that a name leads somewhere private.
pub fn explain_url(policy: &Policy, tier: Tier, method: &str, url: &str) -> Result<Verdict> {
    let Url { endpoint, path, query, .. } = Url::parse(url, "https")
        .with_context(|| format!("`{}` is no URL: write https://HOST/PATH, or HOST:PORT", printable(url)))?;
    let allowed = match reach(policy, tier, &endpoint) {
        Reach::Forwarded(verdict) | Reach::Denied(verdict) => return Ok(verdict),
        Reach::Unlisted => return Ok(unlisted(policy, &endpoint)),
        Reach::Open(_) | Reach::Rules(_)
            if is_loopback_host(&endpoint.host) && !is_mirror(policy, &endpoint) =>
        {
            return Ok(unlisted(policy, &endpoint));
        }
        Reach::Open(verdict) => verdict,
        Reach::Rules(rules) => {
            match judge_request(&rules, &endpoint, &method.to_ascii_uppercase(), &path, &query) {
                Ok((matching, _)) => {
                    let Sourced { value, origin } = matching[0];
                    verdict(
                        Permission::Allow,
                        format!("[[network.rule]] for {} allows {value}", value.host),
                        origin,
                    )
                }
                Err(verdict) => return Ok(verdict),
            }
        }
    };
    let private = endpoint.address().filter(|&address| is_private(address));
    Ok(match private.and_then(|address| address_refusal(policy, tier, &endpoint, address)) {
        Some(rule) => verdict(Permission::Deny, rule, &Origin::default()),
        None => allowed,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn private_addresses_are_known_in_every_wrapping() {
        let private = ["0.0.0.0", "127.9.9.9", "172.31.0.1", "100.64.0.1", "::", "::1", "fd00::1", "fe80::1"];
        for address in private.iter().chain(&["::ffff:10.0.0.1", "64:ff9b::a00:1", "2002:7f00:1::"]) {
            assert!(is_private(address.parse().unwrap()), "{address}");
        }
        for address in ["203.0.113.7", "172.32.0.1", "2001:db8::1", "64:ff9b::cb00:7107"] {
            assert!(!is_private(address.parse().unwrap()), "{address}");
        }
    }
}

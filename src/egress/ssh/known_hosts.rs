//! The host keys that the user already trusts, for the hosts that the box may reach and no others.

use std::fmt::Write;

use base64::prelude::*;
use ring::hmac;

use crate::policy::Policy;
use crate::policy::network::listed;

pub fn for_allowed_hosts(policy: &Policy) -> String {
    let names: Vec<_> = listed(policy, policy.top_tier())
        .filter_map(|pattern| match (pattern.single_host()?, pattern.port()?) {
            (host, 22) => Some(host.to_owned()),
            (host, port) => Some(format!("[{host}]:{port}")),
        })
        .collect();
    let mut kept = String::new();
    for path in [policy.dirs.home.join(".ssh/known_hosts"), "/etc/ssh/ssh_known_hosts".into()] {
        for line in std::fs::read_to_string(path).unwrap_or_default().lines() {
            let mut fields = line.split_whitespace().peekable();
            let marker = fields.next_if(|field| field.starts_with('@')).unwrap_or("");
            let (Some(hosts), Some(kind), Some(key)) = (fields.next(), fields.next(), fields.next()) else {
                continue;
            };
            for name in names.iter().filter(|name| is_named(hosts, name)) {
                let _ = writeln!(kept, "{marker} {name} {kind} {key}");
            }
        }
    }
    kept
}

fn is_named(hosts: &str, name: &str) -> bool {
    let Some((salt, hash)) = hosts.strip_prefix("|1|").and_then(|hashed| hashed.split_once('|')) else {
        return hosts.split(',').any(|host| host.eq_ignore_ascii_case(name));
    };
    let (Ok(salt), Ok(hash)) = (BASE64_STANDARD.decode(salt), BASE64_STANDARD.decode(hash)) else {
        return false;
    };
    hmac::verify(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, &salt), name.as_bytes(), &hash).is_ok()
}

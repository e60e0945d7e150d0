//! The host keys that the user already trusts, for the hosts that the box may reach and no others.

use std::fmt::Write;

use base64::prelude::*;
use ring::hmac;

use crate::policy::Policy;
use crate::policy::network::{listed, sequence_matches};

/// The files that ssh reads by default. Relative paths start at the home.
const FILES: [&str; 4] =
    [".ssh/known_hosts", ".ssh/known_hosts2", "/etc/ssh/ssh_known_hosts", "/etc/ssh/ssh_known_hosts2"];

pub fn for_allowed_hosts(policy: &Policy) -> String {
    let names: Vec<_> = listed(policy, policy.top_tier())
        .filter_map(|pattern| match (pattern.single_host()?, pattern.port()?) {
            (host, 22) => Some(host.to_owned()),
            (host, port) => Some(format!("[{host}]:{port}")),
        })
        .collect();
    let mut kept = String::new();
    for path in FILES.map(|file| policy.dirs.home.join(file)) {
        let text = std::fs::read(path).unwrap_or_default();
        for line in String::from_utf8_lossy(&text).lines().filter(|line| !line.trim_start().starts_with('#'))
        {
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

/// Reads a line's hosts as sshd(8) describes them: one hash, or patterns with `*`, `?` and `!`.
fn is_named(hosts: &str, name: &str) -> bool {
    let Some((salt, hash)) = hosts.strip_prefix("|1|").and_then(|hashed| hashed.split_once('|')) else {
        let matches = |pattern: &str| host_matches(&pattern.to_ascii_lowercase(), name);
        let is_excepted = hosts.split(',').filter_map(|pattern| pattern.strip_prefix('!')).any(matches);
        return !is_excepted && hosts.split(',').any(matches);
    };
    let (Ok(salt), Ok(hash)) = (BASE64_STANDARD.decode(salt), BASE64_STANDARD.decode(hash)) else {
        return false;
    };
    hmac::verify(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, &salt), name.as_bytes(), &hash).is_ok()
}

fn host_matches(pattern: &str, name: &str) -> bool {
    sequence_matches(pattern.as_bytes(), name.as_bytes(), |&byte| byte == b'*', |a, b| *a == b'?' || a == b)
}

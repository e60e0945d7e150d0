//! Patterns for the keys of settings.
//!
//! A key has one spelling in a file and another as a variable, so case doesn't count, and `.`, `-`
//! and `_` are alike. `*` matches any run of characters. Braces mark the part that names a registry.

use crate::policy::network::wildcard_matches;

pub fn normal(key: &str) -> String {
    key.to_ascii_lowercase().replace(['.', '-'], "_")
}

/// The part of the key that the first matching pattern has in braces, or "" if it has none.
pub fn capture<'a>(patterns: &[String], key: &'a str) -> Option<&'a str> {
    let flat = normal(key);
    patterns.iter().find_map(|pattern| capture_one(&normal(pattern), &flat).map(|range| &key[range]))
}

pub fn matches(patterns: &[String], key: &str) -> bool {
    capture(patterns, key).is_some()
}

fn capture_one(pattern: &str, key: &str) -> Option<std::ops::Range<usize>> {
    let Some((before, (inside, after))) =
        pattern.split_once('{').and_then(|(before, rest)| Some((before, rest.split_once('}')?)))
    else {
        return wildcard_matches(pattern, key).then_some(0..0);
    };
    if !key.starts_with(before) || !wildcard_matches(&[before, inside, after].concat(), key) {
        return None;
    }
    let start = before.len();
    let mut ends = (start..=key.len()).filter(|end| key.is_char_boundary(*end));
    ends.find(|&end| wildcard_matches(after, &key[end..]) && wildcard_matches(inside, &key[start..end]))
        .map(|end| start..end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_matches_in_each_spelling_and_gives_its_registry() {
        let patterns = ["registries.{*}.token".into(), "{*}:_authToken".into(), "{nexus}*url".into()];
        assert_eq!(capture(&patterns, "REGISTRIES_MY_CORP_TOKEN"), Some("MY_CORP"));
        assert_eq!(capture(&patterns, "//a.test:81/x/:_authToken"), Some("//a.test:81/x/"));
        assert_eq!(capture(&patterns, "nexusRepoUrl"), Some("nexus"));
        assert_eq!(capture(&patterns, "registry.token"), None);
    }
}

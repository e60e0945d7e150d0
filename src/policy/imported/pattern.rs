//! Patterns for the keys of settings.
//!
//! A key has one spelling in a file and another as a variable, so case doesn't count, and `.`, `-`
//! and `_` are alike. `*` matches any run of characters. Braces mark the part that names a registry.

use crate::policy::network::sequence_matches;

fn fold(byte: u8) -> u8 {
    if byte == b'.' || byte == b'-' { b'_' } else { byte.to_ascii_lowercase() }
}

pub fn normal(key: &str) -> String {
    key.chars().map(|c| if c.is_ascii() { fold(c as u8).into() } else { c }).collect()
}

pub fn is_same_key(a: &str, b: &str) -> bool {
    a.bytes().map(fold).eq(b.bytes().map(fold))
}

/// The part of the key that the first matching pattern has in braces, or "" if it has none.
pub fn capture<'a>(patterns: &[String], key: &'a str) -> Option<&'a str> {
    patterns.iter().find_map(|pattern| capture_one(pattern, key))
}

pub fn matches(patterns: &[String], key: &str) -> bool {
    capture(patterns, key).is_some()
}

pub fn capture_one<'a>(pattern: &str, key: &'a str) -> Option<&'a str> {
    let Some((before, (inside, after))) =
        pattern.split_once('{').and_then(|(before, rest)| Some((before, rest.split_once('}')?)))
    else {
        return fits(pattern, key).then_some("");
    };
    let rest = key.split_at_checked(before.len()).filter(|(start, _)| is_same_key(start, before))?.1;
    if !fits(&[inside, after].concat(), rest) {
        return None;
    }
    let mut splits = (0..=rest.len()).filter_map(|end| rest.split_at_checked(end));
    splits.find(|(name, end)| fits(after, end) && fits(inside, name)).map(|(name, _)| name)
}

fn fits(pattern: &str, text: &str) -> bool {
    sequence_matches(pattern.as_bytes(), text.as_bytes(), |&byte| byte == b'*', |a, b| fold(*a) == fold(*b))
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

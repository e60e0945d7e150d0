//! Takes the credentials out of a repository's own settings.

use super::git_config::Entry;

/// Parts of the names of keys whose values are secret, or say how to get a secret.
const SECRET_NAMES: [&str; 9] =
    ["extraheader", "token", "password", "passwd", "passphrase", "secret", "apikey", "api-key", "smtppass"];

pub fn without_credentials(entries: Vec<Entry>) -> Vec<Entry> {
    let is_secret = |entry: &Entry| {
        SECRET_NAMES.iter().any(|part| entry.name.contains(part))
            || entry.is("credential", "helper")
            || entry.name == "pass"
    };
    let cleaned = |entry: Entry| Entry {
        subsection: entry.subsection.as_deref().map(without_logins),
        value: without_logins(&entry.value),
        ..entry
    };
    entries.into_iter().filter(|entry| !is_secret(entry)).map(cleaned).collect()
}

/// Removes the login from each URL in a text. A user's name stays for SSH, where it is never a token.
pub fn without_logins(text: &[u8]) -> Vec<u8> {
    let (mut cleaned, mut copied) = (Vec::with_capacity(text.len()), 0);
    for at in memchr::memmem::find_iter(text, b"://") {
        let start = at + 3;
        let authority = text[start..].split(|byte| *byte == b'/' || byte.is_ascii_whitespace()).next();
        let Some(length) = memchr::memrchr(b'@', authority.unwrap_or_default()) else { continue };
        if !text[..at].ends_with(b"ssh") || text[start..start + length].contains(&b':') {
            cleaned.extend_from_slice(&text[copied..start]);
            copied = start + length + 1;
        }
    }
    cleaned.extend_from_slice(&text[copied..]);
    cleaned
}

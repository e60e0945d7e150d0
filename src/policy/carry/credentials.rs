//! Tells the credentials in a harness's settings from the rest.

use std::ffi::OsStr;

use crate::policy::credential::{holds_secret, looks_secret};
use crate::policy::network::wildcard_matches;

const CREDENTIAL_FILES: [&str; 9] = [
    ".env",
    ".env.local",
    ".npmrc",
    ".netrc",
    "*credentials.json",
    "token.json",
    "secrets.*",
    "*.key",
    "id_*a",
];
/// A shorter value is a switch, a count, or a stand-in such as "ollama".
const SHORTEST: usize = 8;

pub fn is_credential_file(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    CREDENTIAL_FILES.iter().any(|pattern| wildcard_matches(pattern, &name))
}

/// Whether a script has a token of a well-known shape written into it.
pub fn has_token(text: &str) -> bool {
    text.split(|c: char| !is_token_character(c)).any(|word| word.len() >= 20 && holds_secret(word))
}

/// Whether the text under this key is, or holds, a credential.
pub fn is_credential(key: &str, text: &str) -> bool {
    let is_named = looks_secret(key) && text.len() >= SHORTEST && !is_plain(text);
    is_named || holds_secret(text)
}

/// For places where anything may stand, such as variables and arguments: a long word that looks random.
pub fn is_opaque(text: &str) -> bool {
    let is_random = |run: &str| {
        run.len() >= 20 && run.contains(|c: char| c.is_ascii_digit()) && run.contains(char::is_alphabetic)
    };
    text.chars().all(|c| is_token_character(c) || ".=+".contains(c))
        && text.split(|c: char| !c.is_ascii_alphanumeric()).any(is_random)
}

/// The variables that text refers to, as `$NAME`, `${NAME}` or `{env:NAME}`.
pub fn variables_in(text: &str) -> Vec<&str> {
    let after = text.split('$').skip(1).chain(text.split("{env:").skip(1));
    let names = after.filter_map(|rest| rest.trim_start_matches('{').split(|c| !is_name_character(c)).next());
    names.filter(|name| is_variable_name(name)).collect()
}

pub fn is_variable_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_uppercase())
        && text.chars().all(|c| is_name_character(c) && !c.is_ascii_lowercase())
        && text.split('_').all(|word| word.len() < 16)
}

/// A number, a path, a URL or a reference to a variable: what a key such as `tokenFile` holds.
fn is_plain(text: &str) -> bool {
    text.parse::<f64>().is_ok()
        || text.starts_with("~/")
        || (text.starts_with('/') && std::path::Path::new(text).exists())
        || text.contains("://")
        || (is_variable_name(text) && text.contains('_'))
        || refers_to_variable(text)
}

/// As opposed to a password that happens to have a `$` in it.
fn refers_to_variable(text: &str) -> bool {
    let last = text.rsplit(' ').next().unwrap_or_default();
    let bare = ["${", "{env:", "$"].iter().find_map(|start| last.strip_prefix(start));
    bare.is_some_and(|name| is_variable_name(name.trim_end_matches('}').trim_end_matches(":-")))
}

fn is_token_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_-".contains(c)
}

fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

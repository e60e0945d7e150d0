//! A placeholder has its token's shape, since clients check that, and stays the same from run to run.

use crate::hash::sha256_hex;

/// Of what follows the prefix.
const MIN_LENGTH: usize = 24;
const MAX_PREFIX: usize = 16;
const MAX_WORD: usize = 6;

/// Takes nothing from the value but its length, whether it is hex, and a prefix such as `sk-ant-api03-`.
pub fn for_value(name: &str, value: &str) -> String {
    let (prefix, rest) = value.split_at(prefix_length(value));
    let is_hex = rest.len() >= MIN_LENGTH && rest.bytes().all(|byte| byte.is_ascii_hexdigit());
    let length = prefix.len() + rest.len().max(MIN_LENGTH);
    let filler = sha256_hex(format!("agentbox placeholder for {name}"));
    let marker = if is_hex { "" } else { "agentbox" };
    prefix.chars().chain(marker.chars()).chain(filler.chars().cycle()).take(length).collect()
}

/// Words before a long unbroken run name a kind of token. A passphrase has no such run.
fn prefix_length(value: &str) -> usize {
    let length = word_prefix(value, MIN_LENGTH).len();
    let has_long_run = value[length..].split(|c: char| !c.is_ascii_alphanumeric()).any(|run| run.len() >= 16);
    if has_long_run { length } else { 0 }
}

/// The short lower-case words that a token starts with, as long as `shortest_rest` bytes follow.
pub fn word_prefix(value: &str, shortest_rest: usize) -> &str {
    let is_word = |word: &str| {
        word.len() <= MAX_WORD
            && word.starts_with(|c: char| c.is_ascii_lowercase())
            && word.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit())
    };
    let mut length = 0;
    for piece in value.split_inclusive(['-', '_']).take(3) {
        let end = length + piece.len();
        if end > MAX_PREFIX
            || value.len() - end < shortest_rest
            || !piece.strip_suffix(['-', '_']).is_some_and(is_word)
        {
            break;
        }
        length = end;
    }
    &value[..length]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_placeholder_keeps_the_shape_and_nothing_that_is_secret() {
        let token = |letter: &str| format!("sk-ant-api03-{}", letter.repeat(40));
        let placeholder = for_value("KEY", &token("X"));
        assert!(placeholder.starts_with("sk-ant-api03-agentbox") && placeholder.len() == token("X").len());
        assert_eq!(placeholder, for_value("KEY", &token("Y")));
        assert_ne!(placeholder, for_value("OTHER", &token("X")));
        assert!(for_value("KEY", "red-horse-lamp-river-stone-cloud-apple-tiger").starts_with("agentbox"));
        assert!(for_value("KEY", &"ab".repeat(20)).bytes().all(|byte| byte.is_ascii_hexdigit()));
    }
}

//! Makes text from the box safe to show.

use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Characters that draw nothing or reorder their neighbours.
pub fn is_invisible(c: char) -> bool {
    matches!(c,
        '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{180e}'
        | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}'
        | '\u{3164}' | '\u{feff}' | '\u{ffa0}' | '\u{e0000}'..='\u{e01ef}')
}

/// One line, with control characters, invisible characters and invalid UTF-8 spelled as escapes.
pub fn printable(text: impl AsRef<[u8]>) -> String {
    let mut shown = String::new();
    for chunk in text.as_ref().utf8_chunks() {
        for c in chunk.valid().chars() {
            if c.is_control() || is_invisible(c) {
                shown.extend(c.escape_default());
            } else {
                shown.push(c);
            }
        }
        for byte in chunk.invalid() {
            let _ = write!(shown, "\\x{byte:02x}");
        }
    }
    shown
}

pub fn printable_path(path: &Path) -> String {
    printable(path.as_os_str().as_bytes())
}

/// Printable words, quoted where that shows their bounds. It is for reading, not for a shell.
pub fn command_line(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let plain = |c: char| c.is_alphanumeric() || "%+,-./:=@_~".contains(c);
    let quote = |word: &str| match printable(word) {
        word if !word.is_empty() && word.chars().all(plain) => word,
        word => format!("'{}'", word.replace('\'', r"'\''")),
    };
    words.into_iter().map(|word| quote(word.as_ref())).collect::<Vec<_>>().join(" ")
}

/// The first few names, and how many more there are.
pub fn some_of(names: &[String]) -> String {
    at_most(6, names.iter().cloned())
}

/// The same with this many names. Only those are taken from the iterator.
pub fn at_most(count: usize, names: impl ExactSizeIterator<Item = String>) -> String {
    let more = names.len().saturating_sub(count);
    let shown = names.take(count).collect::<Vec<_>>().join(", ");
    if more == 0 { shown } else { format!("{shown} and {more} more") }
}

/// Such as `512 B` or `1.5 MiB`.
pub fn size(bytes: u64) -> String {
    let power = bytes.max(1).ilog(1024).min(4) as usize;
    let unit = ["B", "KiB", "MiB", "GiB", "TiB"][power];
    let amount = format!("{:.1}", bytes as f64 / (1u64 << (10 * power)) as f64);
    format!("{} {unit}", amount.trim_end_matches(".0"))
}

/// The candidate that this is most likely a misspelling of.
pub fn nearest<'a>(word: &str, candidates: &[&'a str]) -> Option<&'a str> {
    let word = word.chars().take(64).collect::<String>().to_lowercase();
    let scored = candidates.iter().map(|&candidate| (strsim::jaro_winkler(&word, candidate), candidate));
    scored.filter(|(score, _)| *score > 0.75).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, best)| best)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_newlines_and_bad_bytes_show_as_text() {
        assert_eq!(printable(b"a\x1b[2J\nb\xff"), "a\\u{1b}[2J\\nb\\xff");
        assert_eq!(printable("\u{202e}é\u{9b}"), "\\u{202e}é\\u{9b}");
    }
}

//! Finds lines that hold more than a reader sees.

use std::collections::HashSet;

use crate::text::is_invisible;

/// Trailing whitespace on this many lines, in more than one form, can carry a message.
const LINES_OF_A_PATTERN: usize = 8;

/// The first line of each kind, counted from 1.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Hidden {
    pub invisible: Option<usize>,
    pub whitespace: Option<usize>,
}

/// Looks at the lines of `new` that `old` lacks. It asks for `old` only if there is something to see.
pub fn in_added_lines(new: &[u8], old: impl FnOnce() -> Option<Vec<u8>>) -> Hidden {
    let found = scan(new, &HashSet::new());
    if found == Hidden::default() {
        return found;
    }
    old().map_or(found, |old| scan(new, &lines(&old).collect()))
}

pub fn is_binary(content: &[u8]) -> bool {
    memchr::memchr(0, &content[..content.len().min(8000)]).is_some()
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let mut start = 0;
    memchr::memchr_iter(b'\n', text).chain([text.len()]).map(move |end| {
        let line = &text[std::mem::replace(&mut start, end + 1)..end];
        line.strip_suffix(b"\r").unwrap_or(line)
    })
}

fn scan(text: &[u8], known: &HashSet<&[u8]>) -> Hidden {
    let (mut hidden, mut padded) = (Hidden::default(), Vec::new());
    for (number, line) in (1..).zip(lines(text)).filter(|(_, line)| known.is_empty() || !known.contains(line))
    {
        if hidden.invisible.is_none() && !line.is_ascii() && has_invisible(&String::from_utf8_lossy(line)) {
            hidden.invisible = Some(number);
        }
        let (text, tail) = line.split_at(line.trim_ascii_end().len());
        let turns = tail.windows(2).filter(|pair| pair[0] != pair[1]).count();
        // Indentation on an empty line may be tabs, then spaces.
        if turns >= 2 || (turns == 1 && !text.is_empty() && tail.len() >= 4) {
            hidden.whitespace.get_or_insert(number);
        } else if !text.is_empty() && !tail.is_empty() {
            padded.push((number, tail));
        }
    }
    if padded.len() >= LINES_OF_A_PATTERN && padded.iter().any(|(_, tail)| *tail != padded[0].1) {
        hidden.whitespace.get_or_insert(padded[0].0);
    }
    hidden
}

/// One joiner or variation selector after a visible non-ASCII character is part of an emoji or a script.
fn has_invisible(line: &str) -> bool {
    let is_selector = |c| matches!(c, '\u{fe00}'..='\u{fe0f}');
    let mut previous = ' ';
    line.chars().any(|c| {
        let previous = std::mem::replace(&mut previous, c);
        let follows_glyph = !previous.is_ascii() && !is_invisible(previous);
        match c {
            '\u{200c}' | '\u{200d}' => !follows_glyph,
            _ if is_selector(c) => {
                is_selector(previous) || !(follows_glyph || "#*0123456789".contains(previous))
            }
            _ => is_invisible(c),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(text: &str) -> (Option<usize>, Option<usize>) {
        let hidden = in_added_lines(text.as_bytes(), || None);
        (hidden.invisible, hidden.whitespace)
    }

    #[test]
    fn ordinary_text_is_not_flagged() {
        let text =
            "\u{feff}a\r\n\u{1f468}\u{200d}\u{1f4bb} \u{2764}\u{fe0f}\u{200d}\u{1f525}\nbreak  \n\t\t  \n";
        assert_eq!(found(&format!("{text}{}", "markdown  \n".repeat(20))), (None, None));
    }

    #[test]
    fn each_way_of_hiding_is_flagged() {
        for line in
            ["a\u{202e}b", "a\u{200d}b", "a\u{e0041}", "\u{2764}\u{fe01}\u{fe02}", "é\u{200c}\u{200d}"]
        {
            assert_eq!(found(&format!("ok\n{line}\n")), (Some(2), None), "{line:?}");
        }
        assert_eq!(found("ok\nx \t \t\n"), (None, Some(2)));
        assert_eq!(found(&"a \nb\t\n".repeat(4)), (None, Some(1)));
    }
}

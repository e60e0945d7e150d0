//! Reads git's configuration syntax, as git-config(1) gives it.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    /// In lower case, like `name`.
    pub section: String,
    pub subsection: Option<Vec<u8>>,
    pub name: String,
    pub value: Vec<u8>,
    /// Where the text holds the name and value.
    pub span: Range<usize>,
}

impl Entry {
    /// `section.name`, or `section.*.name` for any subsection.
    pub fn pattern(&self) -> String {
        let middle = if self.subsection.is_some() { ".*." } else { "." };
        [&self.section, middle, &self.name].concat()
    }

    pub fn is(&self, section: &str, name: &str) -> bool {
        self.section == section && self.name == name
    }

    pub fn is_true(&self) -> bool {
        !["false", "no", "off", "0", ""].iter().any(|word| self.value.eq_ignore_ascii_case(word.as_bytes()))
    }

    pub fn path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.value))
    }
}

#[derive(Debug, Clone, Default)]
pub struct Config {
    pub entries: Vec<Entry>,
    /// Where the text stops making sense, if it does.
    pub broken_at: Option<usize>,
}

pub fn parse(text: &[u8]) -> Config {
    let mut parser = Parser { text, at: if text.starts_with(b"\xef\xbb\xbf") { 3 } else { 0 } };
    let mut config = Config::default();
    let mut header = None;
    while parser.at < text.len() {
        let start = parser.at;
        let understood = match parser.next() {
            b' ' | b'\t' | b'\r' | b'\n' => Some(()),
            b'#' | b';' => {
                parser.skip_line();
                Some(())
            }
            b'[' => parser.header().map(|found| header = Some(found)),
            first if first.is_ascii_alphabetic() => {
                parser.at = start;
                let entry = header.as_ref().and_then(|header| parser.entry(header));
                entry.map(|entry| config.entries.push(entry))
            }
            _ => None,
        };
        // Git would cut a key short at a NUL, and so see another key than we do.
        if understood.is_none() || text[start..parser.at].contains(&0) {
            config.entries.retain(|entry| entry.span.start < start);
            config.broken_at = Some(start);
            break;
        }
    }
    config
}

/// A value as a configuration file spells it.
pub fn quote(value: &str) -> String {
    format!("\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}

/// A file with these settings, in this order.
pub fn encode(entries: &[Entry]) -> Vec<u8> {
    let escape = |text: &[u8]| -> Vec<u8> {
        let spell = |byte: &u8| match byte {
            b'\\' | b'"' => vec![b'\\', *byte],
            b'\n' => b"\\n".to_vec(),
            _ => vec![*byte],
        };
        text.iter().flat_map(spell).collect()
    };
    let (mut text, mut header) = (Vec::new(), None);
    for Entry { section, subsection, name, value, .. } in entries {
        if header.replace((section, subsection)) != Some((section, subsection)) {
            let quoted = subsection.as_ref().map(|name| [b" \"", &escape(name)[..], b"\""].concat());
            text.extend([b"[", section.as_bytes(), &quoted.unwrap_or_default(), b"]\n"].concat());
        }
        let needs_quotes = value.iter().any(|byte| b"#;\r\t".contains(byte)) || value.trim_ascii() != value;
        let mark: &[u8] = if needs_quotes { b"\"" } else { b"" };
        text.extend([b"\t", name.as_bytes(), b" = ", mark, &escape(value), mark, b"\n"].concat());
    }
    text
}

type Header = (String, Option<Vec<u8>>);

/// Each entry holds a copy of its header, so a long one would multiply the file's size.
const LONGEST_HEADER: usize = 1024;

struct Parser<'a> {
    text: &'a [u8],
    at: usize,
}

impl Parser<'_> {
    /// The end of the text and CRLF both read as a newline.
    fn next(&mut self) -> u8 {
        let (byte, length) = match self.text[self.at..] {
            [] => (b'\n', 0),
            [b'\r', b'\n', ..] => (b'\n', 2),
            [byte, ..] => (byte, 1),
        };
        self.at += length;
        byte
    }

    fn next_after_blanks(&mut self) -> u8 {
        loop {
            match self.next() {
                b' ' | b'\t' => {}
                byte => return byte,
            }
        }
    }

    fn skip_line(&mut self) {
        while self.next() != b'\n' {}
    }

    fn word(&mut self, punctuation: &[u8]) -> String {
        let rest = self.text[self.at..].iter();
        let word = rest.take_while(|byte| byte.is_ascii_alphanumeric() || punctuation.contains(byte));
        let word: String = word.map(|byte| char::from(byte.to_ascii_lowercase())).collect();
        self.at += word.len();
        word
    }

    fn header(&mut self) -> Option<Header> {
        let start = self.at;
        let word = self.word(b"-.");
        let (section, mut subsection) = match word.split_once('.') {
            Some((section, rest)) => (section, Some(rest.as_bytes().to_vec())),
            None => (word.as_str(), None),
        };
        match self.next() {
            b']' => {}
            b' ' | b'\t' if self.next_after_blanks() == b'"' => {
                let quoted = self.quoted_subsection()?;
                subsection = Some(match subsection {
                    Some(dotted) => [dotted, quoted].join(&b'.'),
                    None => quoted,
                });
            }
            _ => return None,
        }
        (self.at - start <= LONGEST_HEADER).then(|| (section.to_owned(), subsection))
    }

    fn quoted_subsection(&mut self) -> Option<Vec<u8>> {
        let mut name = Vec::new();
        loop {
            let byte = match self.next() {
                b'"' => return (self.next() == b']').then_some(name),
                b'\\' => self.next(),
                byte => byte,
            };
            if byte == b'\n' {
                return None;
            }
            name.push(byte);
        }
    }

    fn entry(&mut self, (section, subsection): &Header) -> Option<Entry> {
        let start = self.at;
        let name = self.word(b"-");
        let value = match self.next_after_blanks() {
            b'\n' => b"true".to_vec(),
            b'=' => self.value()?,
            _ => return None,
        };
        let (section, subsection) = (section.clone(), subsection.clone());
        Some(Entry { section, subsection, name, value, span: start..self.at })
    }

    fn value(&mut self) -> Option<Vec<u8>> {
        let (mut value, mut without_trailing_blanks, mut quoted) = (Vec::new(), 0, false);
        loop {
            match self.next() {
                b'\n' if quoted => return None,
                b'\n' => break,
                b'#' | b';' if !quoted => {
                    self.skip_line();
                    break;
                }
                blank @ (b' ' | b'\t' | b'\r') if !quoted => {
                    if !value.is_empty() {
                        value.push(blank);
                    }
                    continue;
                }
                b'"' => quoted = !quoted,
                b'\\' => match self.next() {
                    b'\n' => {}
                    b't' => value.push(b'\t'),
                    b'b' => value.push(8),
                    b'n' => value.push(b'\n'),
                    byte @ (b'\\' | b'"') => value.push(byte),
                    _ => return None,
                },
                byte => value.push(byte),
            }
            without_trailing_blanks = value.len();
        }
        value.truncate(without_trailing_blanks);
        Some(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(text: &str) -> Vec<String> {
        let show = |entry: &Entry| format!("{}={}", entry.pattern(), entry.path().display());
        parse(text.as_bytes()).entries.iter().map(show).collect()
    }

    #[test]
    fn every_spelling_of_a_key_is_seen() {
        let text = "\u{feff}[Core] FsMonitor = \"a b\" # c\r\n[filter.x]\nclean=one\\\n two\n\
                    [diff \"a\\\"]\"]textconv\n; [x] y\\\n[a]b=\"#\"  ";
        let expected = ["core.fsmonitor=a b", "filter.*.clean=one two", "diff.*.textconv=true", "a.b=#"];
        assert_eq!(listed(text), expected);
    }

    #[test]
    fn nothing_after_a_mistake_is_believed() {
        for mistake in ["c = \"open\n", "[x \"a\0\"]\n", "c = \\q\n", "!\n", "c = a\0\n"] {
            let config = parse(format!("[a]\nb = 1\n{mistake}d = 2\n").as_bytes());
            assert_eq!((config.entries.len(), config.broken_at), (1, Some(10)), "{mistake:?}");
        }
    }

    #[test]
    fn a_quoted_value_reads_back() {
        let value = "a \"b\" \\ #c\nd ";
        assert_eq!(listed(&format!("[a]b={}", quote(value))), [format!("a.b={value}")]);
    }
}

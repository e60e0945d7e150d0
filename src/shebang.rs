//! `#!` lines, read as the kernel reads them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// As many as the kernel follows.
pub const MAX_INTERPRETERS: usize = 5;

/// The kernel looks at no more of a file than this.
pub const HEAD_SIZE: usize = 256;

#[derive(Debug, PartialEq, Eq)]
pub struct Shebang<'a> {
    pub interpreter: &'a Path,
    /// All the rest of the line, as one argument.
    pub argument: Option<&'a OsStr>,
}

/// `None` where the kernel would say ENOEXEC.
pub fn parse(head: &[u8]) -> Option<Shebang<'_>> {
    let is_blank = |byte: &u8| matches!(byte, b' ' | b'\t');
    let head = &head[..head.len().min(HEAD_SIZE)];
    let text = head.strip_prefix(b"#!")?;
    let end = text.iter().position(|byte| matches!(byte, b'\n' | 0));
    let is_cut = end.is_none() && head.len() == HEAD_SIZE;
    let line = &text[..end.unwrap_or(text.len() - usize::from(is_cut))];

    let line = &line[line.iter().position(|byte| !is_blank(byte))?..];
    let name_end = line.iter().position(is_blank).or((!is_cut).then_some(line.len()))?;
    let (interpreter, rest) = line.split_at(name_end);
    let bounds =
        rest.iter().position(|byte| !is_blank(byte)).zip(rest.iter().rposition(|byte| !is_blank(byte)));
    let argument = bounds.map(|(first, last)| OsStr::from_bytes(&rest[first..=last]));
    Some(Shebang { interpreter: Path::new(OsStr::from_bytes(interpreter)), argument })
}

impl Shebang<'_> {
    /// The file name of the program that ends up reading the script, seen through `env`.
    pub fn interpreter_name(&self) -> Option<&OsStr> {
        if !self.interpreter.ends_with("env") {
            return self.interpreter.file_name();
        }
        let mut words = self.argument?.as_bytes().split(u8::is_ascii_whitespace);
        let name = words.find(|word| !word.is_empty() && !word.starts_with(b"-") && !word.contains(&b'='))?;
        Path::new(OsStr::from_bytes(name)).file_name()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parts(head: &str) -> Option<(&str, Option<&str>)> {
        let shebang = parse(head.as_bytes())?;
        Some((shebang.interpreter.to_str()?, shebang.argument.and_then(OsStr::to_str)))
    }

    #[test]
    fn the_rest_of_the_line_is_one_argument() {
        assert_eq!(parts("#! /bin/sh \n"), Some(("/bin/sh", None)));
        assert_eq!(parts("#!/bin/sh"), Some(("/bin/sh", None)));
        assert_eq!(parts("#!/usr/bin/env\t-S a  b \nx"), Some(("/usr/bin/env", Some("-S a  b"))));
        assert_eq!(parts("#!/bin/sh\r\n"), Some(("/bin/sh\r", None)));
    }

    #[test]
    fn an_empty_or_cut_interpreter_is_no_script() {
        assert_eq!(parts("#!  \n/bin/sh"), None);
        assert_eq!(parts(&format!("#!/{}\n", "a".repeat(300))), None);
    }

    #[test]
    fn env_is_seen_through() {
        let shebang = parse(b"#!/usr/bin/env -S A=1 node --flag\n").unwrap();
        assert_eq!(shebang.interpreter_name().unwrap(), "node");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn no_line_yields_a_nul_or_an_empty_name(line in "[ \t\n\0/a-c]{0,300}") {
            if let Some((interpreter, argument)) = parts(&format!("#!{line}")) {
                prop_assert!(!interpreter.is_empty() && !interpreter.contains(['\0', ' ', '\n']));
                prop_assert!(argument.is_none_or(|argument| !argument.contains(['\0', '\n'])));
            }
        }
    }
}

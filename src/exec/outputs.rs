//! Reads from a linker's arguments which files it may write.
//!
//! A guess too many is harmless: only a file that changes while the linker runs counts as its work.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

const MAX_GUESSES: usize = 64;
const MAX_RESPONSE_FILES: usize = 16;

/// Puts the words of each `@FILE` in its place.
pub fn expand(arguments: Vec<OsString>, read: impl Fn(&Path) -> Option<Vec<u8>>) -> Vec<OsString> {
    let (mut expanded, mut files) = (Vec::new(), 0);
    let mut pending: Vec<OsString> = arguments.into_iter().rev().collect();
    while let Some(argument) = pending.pop() {
        let name = argument.as_bytes().strip_prefix(b"@").filter(|_| files < MAX_RESPONSE_FILES);
        match name.and_then(|name| read(Path::new(OsStr::from_bytes(name)))) {
            Some(text) => {
                files += 1;
                let words: Vec<Vec<u8>> = shlex::bytes::Shlex::new(&text).collect();
                pending.extend(words.into_iter().rev().map(OsString::from_vec));
            }
            None => expanded.push(argument),
        }
    }
    expanded
}

pub fn of_linker(arguments: &[OsString]) -> Vec<PathBuf> {
    let named = values_of(arguments, &["-o", "--output"], &["-o", "--output=", "-femit-bin="]);
    let mut outputs: Vec<PathBuf> = named.into_iter().map(PathBuf::from).collect();
    if outputs.is_empty() {
        // A compiler that links by itself names its output after the project or a source file.
        let sources = operands(arguments).filter(|path| path.extension().is_some());
        let names =
            values_of(arguments, &["--name"], &[]).into_iter().chain(sources.filter_map(Path::file_stem));
        outputs.push("a.out".into());
        for name in names.take(MAX_GUESSES) {
            outputs.push(name.into());
            outputs.push([OsStr::new("lib"), name, OsStr::new(".so")].join(OsStr::new("")).into());
        }
    }
    outputs.truncate(MAX_GUESSES);
    outputs
}

/// A program that rewrites executables reads and writes any of its operands.
pub fn of_rewriter(arguments: &[OsString]) -> Vec<PathBuf> {
    let joined = values_of(arguments, &[], &["-o", "--output="]).into_iter().map(Path::new);
    operands(arguments).chain(joined).take(16 * MAX_GUESSES).map(Path::to_owned).collect()
}

fn operands(arguments: &[OsString]) -> impl Iterator<Item = &Path> {
    arguments.iter().filter(|argument| !argument.as_bytes().starts_with(b"-")).map(Path::new)
}

/// The values of options, as the next argument or after a prefix.
fn values_of<'a>(arguments: &'a [OsString], options: &[&str], prefixes: &[&str]) -> Vec<&'a OsStr> {
    let mut values = Vec::new();
    for (index, argument) in arguments.iter().enumerate() {
        if options.iter().any(|option| argument == option) {
            values.extend(arguments.get(index + 1).map(OsString::as_os_str));
        } else {
            let rests =
                prefixes.iter().filter_map(|prefix| argument.as_bytes().strip_prefix(prefix.as_bytes()));
            values.extend(rests.filter(|rest| !rest.is_empty()).map(OsStr::from_bytes));
        }
    }
    values
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outputs(line: &str) -> Vec<PathBuf> {
        let read = |name: &Path| match name.to_str()? {
            "list" => Some(b"x.o\n-o\n\"a b\"\n".to_vec()),
            "itself" => Some(b"@itself @itself".to_vec()),
            _ => None,
        };
        of_linker(&expand(line.split(' ').map(OsString::from).collect(), read))
    }

    #[test]
    fn each_spelling_of_an_output_is_read() {
        for line in ["-o x a.o", "a.o -ox", "--output x", "--output=x", "build-exe -femit-bin=x a.zig"] {
            assert_eq!(outputs(line), [Path::new("x")], "{line}");
        }
        assert_eq!(outputs("@list"), [Path::new("a b")]);
        assert_eq!(outputs("build-exe src/m.zig"), ["a.out", "m", "libm.so"].map(Path::new));
    }

    #[test]
    fn a_response_file_that_names_itself_ends() {
        assert_eq!(outputs("@itself -o"), [Path::new("a.out")]);
    }
}

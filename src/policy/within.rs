//! A quick `Path::starts_with`. A plan compares hundreds of paths with each other at every start.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// The same as `path.starts_with(directory)`, which parses both. Most pairs differ inside a name, and
/// their bytes show that.
pub fn is_within(path: &Path, directory: &Path) -> bool {
    let (a, b) = (path.as_os_str().as_bytes(), directory.as_os_str().as_bytes());
    let shared = a.iter().zip(b).take_while(|(a, b)| a == b).count();
    let is_in_a_name = |rest: &[u8]| !matches!(rest, [] | [b'/', ..] | [b'.'] | [b'.', b'/', ..]);
    !(is_in_a_name(&a[shared..]) && is_in_a_name(&b[shared..])) && path.starts_with(directory)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_the_standard_library_on_every_short_path() {
        let spell = |number: usize, length: u32| -> String {
            (0..length).map(|place| ['/', '.', 'a', 'b'][number >> (2 * place) & 3]).collect()
        };
        let all: Vec<_> =
            (0..=5).flat_map(|length| (0..4usize.pow(length)).map(move |it| spell(it, length))).collect();
        for (path, directory) in
            all.iter().flat_map(|a| all.iter().map(move |b| (Path::new(a), Path::new(b))))
        {
            assert_eq!(is_within(path, directory), path.starts_with(directory), "{path:?} in {directory:?}");
        }
    }
}

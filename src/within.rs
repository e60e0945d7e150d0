//! A quick `Path::starts_with` and `Path::cmp`. A plan compares hundreds of paths with each other at every start.

use std::cmp::Ordering;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// The same as `path.starts_with(directory)`, which parses both. Most pairs differ inside a name, and
/// their bytes show that.
pub fn is_within(path: &Path, directory: &Path) -> bool {
    let (a, b) = (path.as_os_str().as_bytes(), directory.as_os_str().as_bytes());
    if !b.is_empty() && matches!(a.strip_prefix(b), Some([] | [b'/', ..])) {
        return true;
    }
    let (a, b) = after_common_start(a, b);
    let is_apart = is_in_a_name(b) && (a.is_empty() || is_in_a_name(a));
    !is_apart && path.starts_with(directory)
}

/// The same as `one.cmp(other)`, and quick for the same reason.
pub fn order(one: &Path, other: &Path) -> Ordering {
    let (a, b) = after_common_start(one.as_os_str().as_bytes(), other.as_os_str().as_bytes());
    let is_plain = |rest: &[u8]| is_in_a_name(rest) && !rest.starts_with(b"..");
    if is_plain(a) && is_plain(b) { a[0].cmp(&b[0]) } else { one.cmp(other) }
}

/// Paths of one project share a long start, so whole words are compared first.
fn after_common_start<'a>(a: &'a [u8], b: &'a [u8]) -> (&'a [u8], &'a [u8]) {
    let words = a.as_chunks::<8>().0.iter().zip(b.as_chunks::<8>().0).take_while(|(a, b)| a == b).count();
    let rest = a[8 * words..].iter().zip(&b[8 * words..]).take_while(|(a, b)| a == b).count();
    (&a[8 * words + rest..], &b[8 * words + rest..])
}

fn is_in_a_name(rest: &[u8]) -> bool {
    !matches!(rest, [] | [b'/', ..] | [b'.'] | [b'.', b'/', ..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_the_standard_library_on_every_short_path() {
        let spell = |number: usize, length: u32| -> String {
            (0..length).map(|place| ['/', '.', 'a', '-'][number >> (2 * place) & 3]).collect()
        };
        let short =
            |most| (0..=most).flat_map(|length| (0..4usize.pow(length)).map(move |it| spell(it, length)));
        let all: Vec<_> = short(5).chain(short(4).map(|end| format!("/aa/bb{end}"))).collect();
        for (path, directory) in
            all.iter().flat_map(|a| all.iter().map(move |b| (Path::new(a), Path::new(b))))
        {
            assert_eq!(is_within(path, directory), path.starts_with(directory), "{path:?} in {directory:?}");
            assert_eq!(order(path, directory), path.cmp(directory), "{path:?} and {directory:?}");
        }
    }
}

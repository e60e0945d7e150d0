//! Names that are not UTF-8, as text. No name holds a NUL, so a NUL and a character from U+0080 to U+00FF
//! stand for each byte that is no part of a character. A [`Dir`](super::Dir) takes paths in both forms.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

/// `None` if it holds a NUL, and so is no name.
pub fn to_text(name: &[u8]) -> Option<String> {
    let mut text = String::with_capacity(name.len());
    for chunk in name.utf8_chunks() {
        text.push_str(chunk.valid());
        chunk.invalid().iter().for_each(|byte| text.extend(['\0', char::from(*byte)]));
    }
    if name.contains(&0) { None } else { Some(text) }
}

/// For a name that the kernel gave, which holds no NUL.
pub fn path_to_text(path: impl AsRef<Path>) -> String {
    to_text(path.as_ref().as_os_str().as_bytes()).unwrap_or_default()
}

pub fn to_bytes(text: &(impl AsRef<[u8]> + ?Sized)) -> Cow<'_, [u8]> {
    let mut rest = text.as_ref();
    if !rest.contains(&0) {
        return rest.into();
    }
    let mut name = Vec::new();
    loop {
        let (byte, after) = match rest {
            [0, high @ (0xc2 | 0xc3), low @ 0x80..0xc0, after @ ..] => (high << 6 | low & 0x3f, after),
            [byte, after @ ..] => (*byte, after),
            [] => return name.into(),
        };
        name.push(byte);
        rest = after;
    }
}

pub fn to_path(text: &(impl AsRef<OsStr> + ?Sized)) -> Cow<'_, Path> {
    match to_bytes(text.as_ref().as_bytes()) {
        Cow::Borrowed(name) => Cow::Borrowed(OsStr::from_bytes(name).as_ref()),
        Cow::Owned(name) => Cow::Owned(OsString::from_vec(name).into()),
    }
}

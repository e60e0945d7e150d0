//! Paths as text: their simplest spelling, and searches of `PATH`.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

/// Removes `.` and `..` without looking at the file system.
pub fn tidy(path: &Path) -> PathBuf {
    if is_tidy(path) {
        return path.to_owned();
    }
    let mut tidied = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => _ = tidied.pop(),
            other => tidied.push(other),
        }
    }
    tidied
}

/// Most absolute paths are, and their bytes show it sooner than their parsing.
fn is_tidy(path: &Path) -> bool {
    let names = path.as_os_str().as_bytes().strip_prefix(b"/");
    names.is_some_and(|it| it.split(|byte| *byte == b'/').all(|name| !matches!(name, b"" | b"." | b"..")))
}

/// Follows the links in as much of an absolute path as exists.
pub fn resolve(path: &Path) -> PathBuf {
    // One look settles the common case, where `canonicalize` takes one for each name.
    if open_without_links(path).is_some() {
        return tidy(path);
    }
    match (path.canonicalize(), path.parent(), path.file_name()) {
        (Ok(real), ..) => real,
        (_, Some(parent), Some(name)) => resolve(parent).join(name),
        _ => path.to_owned(),
    }
}

/// `None` unless the path is its own real path. Then it gives what is there, if anything, as `O_PATH`.
pub fn open_without_links(path: &Path) -> Option<Option<File>> {
    if !is_tidy(path) && (!path.is_absolute() || path.components().any(|part| part == Component::ParentDir)) {
        return None;
    }
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    match rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
        Ok(found) => Some(Some(found.into())),
        Err(Errno::NOENT) => Some(None),
        Err(_) => None,
    }
}

/// Where a search of `PATH` looks for a program, in order. Relative entries are left out, since they
/// would let the current directory choose it.
pub fn on_path<'a>(search: &'a OsStr, name: &'a OsStr) -> impl Iterator<Item = PathBuf> + Clone + 'a {
    let dirs = search.as_bytes().split(|byte| *byte == b':').map(|dir| Path::new(OsStr::from_bytes(dir)));
    dirs.filter(|dir| dir.is_absolute()).map(move |dir| dir.join(name))
}

/// Whether a path leads to a regular file with an execute bit.
pub fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|status| status.is_file() && status.mode() & 0o111 != 0)
}

/// The bytes that the user may still write on a path's file system; 0 if it doesn't say.
pub fn free_space(path: &Path) -> u64 {
    rustix::fs::statvfs(path).map_or(0, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
}

/// For `#[serde(with)]` on a path or a list of paths. Serde's own form refuses what isn't UTF-8.
pub mod as_bytes {
    use std::ffi::OsString;
    use std::path::PathBuf;

    use serde::de::DeserializeOwned;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub trait Paths {
        type Bytes: Serialize + DeserializeOwned;
        fn to_bytes(&self) -> Self::Bytes;
        fn from_bytes(bytes: Self::Bytes) -> Self;
    }

    impl Paths for PathBuf {
        type Bytes = OsString;

        fn to_bytes(&self) -> OsString {
            self.into()
        }

        fn from_bytes(bytes: OsString) -> Self {
            bytes.into()
        }
    }

    impl Paths for Vec<PathBuf> {
        type Bytes = Vec<OsString>;

        fn to_bytes(&self) -> Self::Bytes {
            self.iter().map(OsString::from).collect()
        }

        fn from_bytes(bytes: Self::Bytes) -> Self {
            bytes.into_iter().map(PathBuf::from).collect()
        }
    }

    pub fn serialize<S: Serializer>(paths: &impl Paths, serializer: S) -> Result<S::Ok, S::Error> {
        paths.to_bytes().serialize(serializer)
    }

    pub fn deserialize<'de, P: Paths, D: Deserializer<'de>>(deserializer: D) -> Result<P, D::Error> {
        P::Bytes::deserialize(deserializer).map(P::from_bytes)
    }
}

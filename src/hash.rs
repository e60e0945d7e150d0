//! SHA-256.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use ring::digest::{Context, Digest, SHA256, digest};

pub fn sha256(bytes: impl AsRef<[u8]>) -> Digest {
    digest(&SHA256, bytes.as_ref())
}

/// In lower-case hex.
pub fn sha256_hex(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(sha256(bytes))
}

/// Reads at most `length` bytes, however the file grows. Returns their SHA-256 and their number.
pub fn read_hashed(
    file: &File,
    length: u64,
    mut sink: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<(Arc<str>, u64)> {
    let (mut hasher, mut buffer, mut done) = (Context::new(&SHA256), vec![0; 64 << 10], 0);
    loop {
        let wanted = buffer.len().min(usize::try_from(length - done).unwrap_or(usize::MAX));
        let bytes = match file.read_at(&mut buffer[..wanted], done)? {
            0 => return Ok((hex::encode(hasher.finish()).into(), done)),
            count => &buffer[..count],
        };
        hasher.update(bytes);
        sink(bytes)?;
        done += bytes.len() as u64;
    }
}

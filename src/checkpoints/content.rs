//! Names a file's content as git names a blob.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};

use crate::git::id::Hash;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Content {
    pub name: Box<[u8]>,
    pub size: u64,
}

impl Content {
    pub fn of_bytes(hash: Hash, bytes: &[u8]) -> Self {
        Self { name: hash.of_object("blob", bytes).as_bytes().into(), size: bytes.len() as u64 }
    }

    /// Of the file's first `size` bytes. It fails if the file has shrunk.
    pub fn of_file(hash: Hash, file: &File, size: u64) -> io::Result<Self> {
        const PIECE: u64 = 256 << 10;
        let (mut digest, mut buffer) = (hash.hasher(), vec![0; size.min(PIECE) as usize]);
        digest.update(format!("blob {size}\0").as_bytes());
        for offset in (0..size).step_by(PIECE as usize) {
            let piece = &mut buffer[..(size - offset).min(PIECE) as usize];
            file.read_exact_at(piece, offset)?;
            digest.update(piece);
        }
        Ok(Self { name: digest.finish().as_bytes().into(), size })
    }

    pub fn hash(&self) -> Hash {
        if self.name.len() == Hash::Sha256.length() { Hash::Sha256 } else { Hash::Sha1 }
    }

    pub fn file_name(&self) -> String {
        hex::encode(&self.name)
    }
}

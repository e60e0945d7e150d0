//! An upload in which each chunk is signed, with the signature before it. The new signatures are as
//! long as the old, so the body keeps its length.

use std::io;

use bytes::{Bytes, BytesMut};
use memchr::memmem;

use super::signature::Signer;
use crate::hash::sha256_hex;

/// A chunk is held until it is whole, since its signature comes first. Clients send 64 or 128 KiB.
const MAX_CHUNK: usize = 8 << 20;
const MAX_LINE: usize = 128;
const MAX_TRAILERS: usize = 4096;
const SIGNATURE_LENGTH: usize = 64;
const TRAILER_SIGNATURE: &[u8] = b"x-amz-trailer-signature:";

pub struct ChunkSigner {
    signer: Signer,
    previous: String,
    held: BytesMut,
    is_past_last_chunk: bool,
}

impl ChunkSigner {
    /// `seed` is the request's own signature.
    pub fn new(signer: Signer, seed: String) -> Self {
        Self { signer, previous: seed, held: BytesMut::new(), is_past_last_chunk: false }
    }

    pub fn held(&self) -> usize {
        self.held.len()
    }

    /// Returns the chunks that are now whole.
    pub fn push(&mut self, piece: &[u8]) -> io::Result<Bytes> {
        self.held.extend_from_slice(piece);
        let mut done = 0;
        while !self.is_past_last_chunk {
            let Some(length) = self.sign_chunk(done)? else { break };
            done += length;
        }
        if self.is_past_last_chunk && self.held.len() - done > MAX_TRAILERS {
            return Err(malformed());
        }
        Ok(self.held.split_to(done).freeze())
    }

    /// What follows the last chunk: an empty line, or trailers and their signature.
    pub fn finish(&mut self) -> io::Result<Bytes> {
        if !self.is_past_last_chunk {
            return Err(malformed());
        }
        if let Some(start) = memmem::find(&self.held, TRAILER_SIGNATURE) {
            let trailers: String = String::from_utf8_lossy(&self.held[..start])
                .split_whitespace()
                .flat_map(|line| [line, "\n"])
                .collect();
            let signature =
                self.signer.sign("-TRAILER", &format!("{}\n{}", self.previous, sha256_hex(trailers)));
            let place = self.held[start + TRAILER_SIGNATURE.len()..].get_mut(..SIGNATURE_LENGTH);
            place.ok_or_else(malformed)?.copy_from_slice(signature.as_bytes());
        }
        Ok(self.held.split().freeze())
    }

    /// Signs the chunk at this offset and returns its length, unless more of it is to come.
    fn sign_chunk(&mut self, offset: usize) -> io::Result<Option<usize>> {
        let bytes = &mut self.held[offset..];
        let Some(line) = memmem::find(&bytes[..bytes.len().min(MAX_LINE)], b"\r\n") else {
            return if bytes.len() < MAX_LINE { Ok(None) } else { Err(malformed()) };
        };
        let size = chunk_size(&bytes[..line]).ok_or_else(malformed)?;
        let start = line + 2;
        // No line ending follows the last chunk's empty data.
        let length = if size == 0 { start } else { start + size + 2 };
        if bytes.len() < length {
            return Ok(None);
        }
        let hashes =
            format!("{}\n{}\n{}", self.previous, sha256_hex(""), sha256_hex(&bytes[start..start + size]));
        self.previous = self.signer.sign("-PAYLOAD", &hashes);
        bytes[line - SIGNATURE_LENGTH..line].copy_from_slice(self.previous.as_bytes());
        self.is_past_last_chunk = size == 0;
        Ok(Some(length))
    }
}

fn chunk_size(line: &[u8]) -> Option<usize> {
    let (size, signature) = str::from_utf8(line).ok()?.split_once(";chunk-signature=")?;
    usize::from_str_radix(size, 16)
        .ok()
        .filter(|&size| size <= MAX_CHUNK && signature.len() == SIGNATURE_LENGTH)
}

fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "a signed chunk of the upload is malformed, or over 8 MiB")
}

//! An Ed25519 key in OpenSSH's file format.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use base64::prelude::*;
use ring::signature::{Ed25519KeyPair, KeyPair};
use zeroize::Zeroizing;

use crate::cursor::Cursor;
use crate::egress::parse::ssh::strings;
use crate::egress::secrets::read_small_file;

const ALGORITHM: &[u8] = b"ssh-ed25519";

pub struct SshKey(Ed25519KeyPair);

impl SshKey {
    pub fn load(path: &Path) -> Result<Self> {
        ensure!(path.metadata()?.is_file(), "not a file");
        let file = read_small_file(path)?;
        decode(&file).map(Self).context(
            "not a private Ed25519 key without a passphrase: make one with `ssh-keygen -t ed25519 -N '' -f FILE`",
        )
    }

    pub fn public_blob(&self) -> Vec<u8> {
        strings(&[ALGORITHM, self.0.public_key().as_ref()])
    }

    pub fn sign(&self, data: &[u8]) -> Vec<u8> {
        strings(&[ALGORITHM, self.0.sign(data).as_ref()])
    }
}

fn decode(file: &[u8]) -> Option<Ed25519KeyPair> {
    let lines = str::from_utf8(file).ok()?.lines().map(str::trim).filter(|line| !line.starts_with("-----"));
    let bytes = Zeroizing::new(BASE64_STANDARD.decode(Zeroizing::new(String::from_iter(lines))).ok()?);
    let mut outer = Cursor(bytes.strip_prefix(b"openssh-key-v1\0")?);
    let (cipher, _kdf, _kdf_options) = (outer.field(4)?, outer.field(4)?, outer.field(4)?);
    let (_count, _public) = (outer.take(4)?, outer.field(4)?);
    let mut private = Cursor(outer.field(4)?);
    let (_check, algorithm) = (private.take(8)?, private.field(4)?);
    let (public, pair) = (private.field(4)?, private.field(4)?);
    let key = Ed25519KeyPair::from_seed_and_public_key(pair.get(..32)?, public).ok();
    key.filter(|_| cipher == b"none" && algorithm == ALGORITHM)
}

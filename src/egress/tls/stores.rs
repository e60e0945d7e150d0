//! The host's trust stores, as `stores.toml` lists them.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde::Deserialize;

use crate::toml_reader;

pub static STORES: LazyLock<Stores> =
    LazyLock::new(|| toml_reader::read(include_str!("stores.toml")).expect("every test of TLS parses it"));

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stores {
    pub bundles: Vec<PathBuf>,
    pub host_variables: Vec<String>,
    pub bundle_variables: Vec<String>,
    pub added_variables: Vec<String>,
    pub java: JavaStores,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JavaStores {
    pub program: String,
    pub home_variable: String,
    pub in_home: Vec<PathBuf>,
    pub system: Vec<PathBuf>,
}

/// The path and content of the host's bundle of roots.
pub fn system_bundle() -> Option<(&'static Path, Vec<u8>)> {
    let has_certificate = |pem: &Vec<u8>| memchr::memmem::find(pem, b"-----BEGIN CERTIFICATE-----").is_some();
    STORES
        .bundles
        .iter()
        .find_map(|path| Some((path.as_path(), std::fs::read(path).ok().filter(has_certificate)?)))
}

//! The host's trust stores, as `stores.toml` lists them.

use std::fs::File;
use std::io::{BufRead, BufReader};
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

/// The host's bundle of roots: the first that holds a certificate.
pub fn system_bundle_path() -> Option<&'static Path> {
    let has_certificate = |path: &&Path| {
        let lines = File::open(path).into_iter().flat_map(|file| BufReader::new(file).split(b'\n'));
        lines
            .map_while(Result::ok)
            .any(|line| memchr::memmem::find(&line, b"-----BEGIN CERTIFICATE-----").is_some())
    };
    STORES.bundles.iter().map(PathBuf::as_path).find(has_certificate)
}

/// Empty if there is none.
pub fn read_bundle(path: Option<&Path>) -> Vec<u8> {
    path.and_then(|path| std::fs::read(path).ok()).unwrap_or_default()
}

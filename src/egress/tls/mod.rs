//! Whom TLS trusts: the roots for servers, and the run's own authority for the box.

mod authority;
mod java;
mod roots;
mod stores;
mod upstream;

use std::path::Path;
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use base64::prelude::*;
use rustls::pki_types::CertificateDer;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use self::authority::Authority;
use self::roots::{certificates_in, replaceable};
pub use self::stores::system_bundle_path;
use self::stores::{STORES, read_bundle};
use crate::box_paths::OWN_DIR;
use crate::policy::Policy;
use crate::policy::plan::{FileContent, Plan};
use crate::text::printable_path;

pub struct Tls {
    authority: Option<Authority>,
    /// From `network.ca_files` and the host's variables.
    extra_roots: Vec<CertificateDer<'static>>,
    connector: OnceLock<Result<TlsConnector, rustls::Error>>,
}

impl Tls {
    pub fn plan(policy: &Policy, plan: &mut Plan, intercepts: bool) -> Result<Self> {
        let extra_roots = extra_roots(policy, plan)?;
        let authority = intercepts.then(Authority::new).transpose().context("cannot make the run's CA")?;
        let mut added = extra_roots.clone();
        added.extend(authority.as_ref().map(Authority::certificate));
        if !added.is_empty() {
            install(policy, plan, &added);
        }
        Ok(Self { authority, extra_roots, connector: OnceLock::new() })
    }

    /// Speaks for a host to the box; `None` if the run has no authority.
    pub fn acceptor(&self, host: &str, prefer_h2: bool) -> Option<TlsAcceptor> {
        self.authority.as_ref()?.acceptor(host, prefer_h2)
    }

    pub fn connector(&self) -> Result<&TlsConnector, &rustls::Error> {
        let make = || upstream::connector(&read_bundle(system_bundle_path()), &self.extra_roots);
        self.connector.get_or_init(make).as_ref()
    }
}

fn extra_roots(policy: &Policy, plan: &Plan) -> Result<Vec<CertificateDer<'static>>> {
    let mut roots = Vec::new();
    for file in &policy.network.ca_files {
        let context = || format!("{}: network.ca_files {}", file.origin, printable_path(&file.value));
        roots.extend(read_certificates(&file.value).with_context(context)?);
    }
    let named = STORES.host_variables.iter().filter_map(|name| policy.host_variable(name)).map(Path::new);
    for path in named.filter(|path| !STORES.bundles.iter().any(|bundle| bundle == path)) {
        if path.is_absolute() && !plan.box_can_alter(path) {
            roots.extend(read_certificates(path).unwrap_or_default());
        }
    }
    Ok(roots)
}

/// Only the certificates: such a file may hold a private key as well.
fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    ensure!(std::fs::metadata(path)?.is_file(), "not a file");
    let found = certificates_in(&std::fs::read(path)?);
    ensure!(!found.is_empty(), "no PEM certificate in it; `openssl x509 -inform der` converts a binary one");
    Ok(found)
}

/// Makes every kind of client in the box trust the added roots.
fn install(policy: &Policy, plan: &mut Plan, added: &[CertificateDer<'static>]) {
    let added_pem: String = added.iter().map(pem).collect();
    java::install(policy, plan, added);
    let (system_path, end) = (system_bundle_path(), format!("\n{added_pem}"));
    let bundle = FileContent::deferred(move || {
        let mut bundle = read_bundle(system_path);
        bundle.extend_from_slice(end.as_bytes());
        bundle
    });
    // In the system's own place it also reaches clients that were started with no environment.
    let bundle_path = match system_path.and_then(|path| replaceable(policy, plan, path)) {
        Some(real) => real,
        None => Path::new(OWN_DIR).join("ca-bundle.pem"),
    };
    for name in &STORES.bundle_variables {
        plan.suggest_variable(policy, name, &bundle_path.to_string_lossy());
    }
    plan.provide_content(bundle_path, bundle);
    let added_path = format!("{OWN_DIR}/ca.pem");
    for name in &STORES.added_variables {
        plan.suggest_variable(policy, name, &added_path);
    }
    plan.provide(added_path, added_pem.into_bytes());
}

fn pem(certificate: &CertificateDer<'_>) -> String {
    let lines: String = certificate.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n").collect();
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}

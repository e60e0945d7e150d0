//! The run's certificate authority. Its key never leaves this process.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, ExtendedKeyUsagePurpose,
    IsCa, KeyPair, KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use tokio_rustls::TlsAcceptor;

use crate::lock;
use crate::policy::network::is_loopback_host;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const CACHED: usize = 256;

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    acceptors: Mutex<HashMap<(String, bool), TlsAcceptor>>,
}

impl Authority {
    pub fn new() -> Result<Self> {
        let key = new_key()?;
        // Unique, because clients look an issuer up by its name.
        let name = format!("agentbox run {}", hex::encode(&key.public_key_raw()[1..9]));
        let mut params = parameters(&name, Vec::new())?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        Ok(Self { issuer: CertifiedIssuer::self_signed(params, key)?, acceptors: Mutex::default() })
    }

    pub fn certificate(&self) -> CertificateDer<'static> {
        self.issuer.der().clone()
    }

    pub fn acceptor(&self, host: &str, prefer_h2: bool) -> Option<TlsAcceptor> {
        let (mut acceptors, key) = (lock(&self.acceptors), (host.to_owned(), prefer_h2));
        if let Some(known) = acceptors.get(&key) {
            return Some(known.clone());
        }
        if acceptors.len() >= CACHED {
            acceptors.clear();
        }
        let acceptor = TlsAcceptor::from(Arc::new(self.configure(host, prefer_h2).ok()?));
        Some(acceptors.entry(key).or_insert(acceptor).clone())
    }

    fn configure(&self, host: &str, prefer_h2: bool) -> Result<ServerConfig> {
        let names = if is_loopback_host(host) { vec!["localhost", "127.0.0.1", "::1"] } else { vec![host] };
        // Strict verifiers, such as Python's, insist on each of these extensions.
        let mut params = parameters("agentbox", names.into_iter().map(Into::into).collect())?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let key = new_key()?;
        let chain = vec![params.signed_by(&key, &self.issuer)?.der().clone()];
        let mut config = ServerConfig::builder_with_provider(super::roots::provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
        config.session_storage = Arc::new(rustls::server::NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        config.alpn_protocols = vec![b"http/1.1".into(), b"http/1.0".into()];
        config.alpn_protocols.insert(if prefer_h2 { 0 } else { 2 }, b"h2".into());
        Ok(config)
    }
}

fn parameters(common_name: &str, names: Vec<String>) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    let now = rcgen::date_time_ymd(1970, 1, 1) + SystemTime::UNIX_EPOCH.elapsed()?;
    (params.not_before, params.not_after) = (now - DAY, now + 365 * DAY);
    Ok(params)
}

/// P-256, which ring makes and signs with much faster than rcgen's default curve.
fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

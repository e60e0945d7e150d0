//! Java reads no variable for its roots, so its own store is replaced in the box.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA1_OUTPUT_LEN};
use rustls::pki_types::CertificateDer;

use super::{certificates_in, replaceable};
use crate::egress::host_variable;
use crate::policy::Policy;
use crate::policy::plan::Plan;

/// What the JDKs of Debian, Fedora and openSUSE link to.
const SYSTEM_STORES: [&str; 3] =
    ["/etc/ssl/certs/java/cacerts", "/etc/pki/java/cacerts", "/var/lib/ca-certificates/java-cacerts"];
/// The magic number and the version of the JKS format, which every Java reads.
const JKS: [u8; 8] = [0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2];
const TRUSTED_CERTIFICATE: u32 = 2;

pub fn install(policy: &Policy, plan: &mut Plan, system_pem: &[u8], added: &[CertificateDer<'_>]) {
    let candidates = java_homes(policy)
        .flat_map(|home| ["lib/security/cacerts", "jre/lib/security/cacerts"].map(|store| home.join(store)))
        .chain(SYSTEM_STORES.map(PathBuf::from));
    let stores: BTreeSet<_> =
        candidates.filter(|path| path.exists()).filter_map(|path| replaceable(policy, plan, &path)).collect();
    for path in stores {
        let present = std::fs::read(&path).unwrap_or_default();
        // Newer JDKs ship PKCS #12; the system's roots stand in for those.
        let store = match jks_entries(&present) {
            Some((count, entries)) => jks(count, entries, added),
            None => jks(0, &[], &[&certificates_in(system_pem), added].concat()),
        };
        plan.provide(path, store);
    }
}

fn java_homes(policy: &Policy) -> impl Iterator<Item = PathBuf> {
    let mut programs =
        host_variable(policy, "PATH").unwrap_or("").split(':').map(|dir| Path::new(dir).join("java"));
    let on_path = programs.find(|program| program.is_absolute() && program.is_file());
    let home = on_path.and_then(|program| Some(program.canonicalize().ok()?.parent()?.parent()?.to_owned()));
    home.into_iter().chain(host_variable(policy, "JAVA_HOME").map(PathBuf::from))
}

fn jks_entries(store: &[u8]) -> Option<(u32, &[u8])> {
    let (count, rest) = store.strip_prefix(&JKS)?.split_first_chunk()?;
    Some((u32::from_be_bytes(*count), rest.split_last_chunk::<SHA1_OUTPUT_LEN>()?.0))
}

fn jks(count: u32, entries: &[u8], added: &[CertificateDer<'_>]) -> Vec<u8> {
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    let mut store = [&JKS[..], &count.saturating_add(added.len() as u32).to_be_bytes(), entries].concat();
    for (number, certificate) in added.iter().enumerate() {
        store.extend(TRUSTED_CERTIFICATE.to_be_bytes());
        store.extend(text(&format!("agentbox-{number}")));
        store.extend(0_u64.to_be_bytes());
        store.extend(text("X.509"));
        store.extend((certificate.len() as u32).to_be_bytes());
        store.extend_from_slice(certificate);
    }
    // The format's checksum: the customary password, a fixed phrase, then the content.
    let mut checksum = Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
    "changeit".encode_utf16().for_each(|unit| checksum.update(&unit.to_be_bytes()));
    checksum.update(b"Mighty Aphrodite");
    checksum.update(&store);
    store.extend(checksum.finish().as_ref());
    store
}

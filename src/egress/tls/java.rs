//! Java reads no variable for its roots, so its own store is replaced in the box.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA1_OUTPUT_LEN};
use rustls::pki_types::CertificateDer;

use super::roots::{certificates_in, replaceable};
use super::stores::{STORES, read_bundle, system_bundle_path};
use crate::paths::{is_program, on_path};
use crate::policy::Policy;
use crate::policy::plan::{FileContent, Plan};

/// The magic number and the version of the JKS format, which every Java reads.
const JKS: [u8; 8] = [0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2];
const TRUSTED_CERTIFICATE: u32 = 2;

pub fn install(policy: &Policy, plan: &mut Plan, added: &[CertificateDer<'static>]) {
    let candidates = java_homes(policy)
        .flat_map(|home| STORES.java.in_home.iter().map(move |store| home.join(store)))
        .chain(STORES.java.system.iter().cloned());
    let stores: BTreeSet<_> =
        candidates.filter(|path| path.exists()).filter_map(|path| replaceable(policy, plan, &path)).collect();
    for path in stores {
        let (source, added) = (path.clone(), added.to_vec());
        plan.provide_content(path, FileContent::deferred(move || extended(&source, &added)));
    }
}

fn extended(store: &Path, added: &[CertificateDer<'_>]) -> Vec<u8> {
    if let Some(store) = std::fs::read(store).ok().and_then(Store::open) {
        return store.finish(added);
    }
    // Newer JDKs ship PKCS #12; the system's roots stand in for those.
    let system = certificates_in(&read_bundle(system_bundle_path()));
    Store::empty().finish(&[&system, added].concat())
}

fn java_homes(policy: &Policy) -> impl Iterator<Item = PathBuf> {
    let program = on_path(policy.search_path(), STORES.java.program.as_ref()).find(|path| is_program(path));
    let home = program.and_then(|program| Some(program.canonicalize().ok()?.parent()?.parent()?.to_owned()));
    home.into_iter().chain(policy.host_variable(&STORES.java.home_variable).map(PathBuf::from))
}

/// A JKS file without its checksum.
struct Store {
    bytes: Vec<u8>,
    entries: u32,
}

impl Store {
    fn empty() -> Self {
        Self { bytes: [&JKS[..], &[0; 4]].concat(), entries: 0 }
    }

    fn open(mut bytes: Vec<u8>) -> Option<Self> {
        bytes.truncate(bytes.len().checked_sub(SHA1_OUTPUT_LEN)?);
        Some(Self { entries: u32::from_be_bytes(*bytes.strip_prefix(&JKS)?.first_chunk()?), bytes })
    }

    fn finish(self, added: &[CertificateDer<'_>]) -> Vec<u8> {
        let Self { bytes: mut store, entries } = self;
        let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
        store[JKS.len()..][..4].copy_from_slice(&entries.saturating_add(added.len() as u32).to_be_bytes());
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
}

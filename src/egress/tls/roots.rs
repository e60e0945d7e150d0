//! What the parts of TLS share: its cryptography, and files of root certificates.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::policy::plan::{Action, Plan};
use crate::policy::{Permission, Policy};
use crate::tier::Tier;

#[expect(deprecated, reason = "ring has no post-quantum key exchange; docs/network.md names that limit")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

pub fn certificates_in(pem: &[u8]) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem).flatten().collect()
}

/// The real path of a host file that the box sees and that isn't the box's own.
pub fn replaceable(policy: &Policy, plan: &Plan, path: &Path) -> Option<PathBuf> {
    let real = path.canonicalize().ok()?;
    let may = |action| plan.verdict(policy, Tier::Tools, action, &real).permission == Permission::Allow;
    (may(Action::Read) && !(plan.box_can_alter(&real) && may(Action::Write))).then_some(real)
}

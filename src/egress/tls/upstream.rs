//! Verifies the servers whose connections we inspect.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio_rustls::TlsConnector;

pub fn connector(system_pem: &[u8], extra_roots: &[CertificateDer<'static>]) -> Result<TlsConnector, Error> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(super::roots::certificates_in(system_pem));
    roots.add_parsable_certificates(extra_roots.iter().cloned());
    let chains = WebPkiServerVerifier::builder_with_provider(roots.into(), super::roots::provider())
        .build()
        .map_err(|_| {
            Error::General(
                "the host has no root certificates: install ca-certificates, or set network.ca_files".into(),
            )
        })?;
    let verifier = Arc::new(Verifier { chains, extra_roots: extra_roots.to_vec() });
    let builder = ClientConfig::builder_with_provider(super::roots::provider())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(verifier);
    Ok(Arc::new(builder.with_no_client_auth()).into())
}

/// The usual verifier, which like OpenSSL also accepts a server whose own certificate is a root
/// that the user added.
#[derive(Debug)]
struct Verifier {
    chains: Arc<WebPkiServerVerifier>,
    extra_roots: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.chains.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            // The dates are checked first, so neither error hides an expiry.
            Err(Error::InvalidCertificate(CertificateError::Other(_) | CertificateError::UnknownIssuer))
                if self.extra_roots.iter().any(|root| root == certificate) =>
            {
                verify_server_name(&certificate.try_into()?, name).map(|()| ServerCertVerified::assertion())
            }
            result => result,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}

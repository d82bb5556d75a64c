//! Accepts a server certificate that is itself listed in `tls.ca`.
//!
//! `openssl req -x509` marks its certificate as an authority, which path validation rejects in a
//! server's own certificate.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

/// The DER encoding of the object identifier of a common name.
const COMMON_NAME_OID: [u8; 5] = [0x06, 0x03, 0x55, 0x04, 0x03];
/// The DER tags of UTF8String and PrintableString.
const STRING_TAGS: [u8; 2] = [0x0c, 0x13];

#[derive(Debug)]
pub(super) struct PinningVerifier {
    pub pinned: Vec<CertificateDer<'static>>,
    /// Verifies every other certificate, and every handshake signature.
    pub inner: Arc<dyn ServerCertVerifier>,
}

impl ServerCertVerifier for PinningVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if !self.pinned.contains(certificate) {
            return (self.inner).verify_server_cert(
                certificate,
                intermediates,
                name,
                ocsp_response,
                now,
            );
        }
        let parsed = ParsedCertificate::try_from(certificate)?;
        check_validity_period(&parsed, now)?;
        match verify_server_name(&parsed, name) {
            Err(Error::InvalidCertificate(CertificateError::NotValidForNameContext {
                presented,
                ..
            })) if presented.is_empty() && has_common_name(certificate, name) => {}
            result => result?,
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        (self.inner).verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        (self.inner).verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.inner.supported_verify_schemes()
    }
}

/// Path validation checks the period first, so any other error means that the period is valid.
fn check_validity_period(certificate: &ParsedCertificate<'_>, now: UnixTime) -> Result<(), Error> {
    use CertificateError::{BadEncoding, Expired, ExpiredContext, NotValidYet, NotValidYetContext};
    match verify_server_cert_signed_by_trust_anchor(
        certificate,
        &RootCertStore::empty(),
        &[],
        now,
        &[],
    ) {
        Err(Error::InvalidCertificate(
            error @ (BadEncoding
            | Expired
            | ExpiredContext { .. }
            | NotValidYet
            | NotValidYetContext { .. }),
        )) => Err(error.into()),
        _ => Ok(()),
    }
}

/// As in OpenSSL, the common name identifies a certificate that has no alternative names.
fn has_common_name(certificate: &[u8], name: &ServerName<'_>) -> bool {
    let name = name.to_str();
    STRING_TAGS.into_iter().any(|tag| {
        let attribute = [
            &COMMON_NAME_OID,
            &[tag, name.len() as u8][..],
            name.as_bytes(),
        ]
        .concat();
        memchr::memmem::find(certificate, &attribute).is_some()
    })
}

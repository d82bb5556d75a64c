//! TLS settings: the system's roots, a private CA, and each principal's client certificate.

use std::error::Error;
use std::sync::{Arc, OnceLock};

use rustls::client::Resumption;
use rustls::client::danger::ServerCertVerifier;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, WantsVerifier};
use rustls_platform_verifier::Verifier;

use super::pinned_certificate::PinningVerifier;
use crate::history::TransportError;
use crate::scenario::{NetworkConfig, RenderContext};

pub(super) struct TlsSettings {
    private_roots: Vec<CertificateDer<'static>>,
    provider: Arc<CryptoProvider>,
    /// Loaded on first use, because reading the system's roots takes longer than a small run.
    verifier: OnceLock<Option<Arc<dyn ServerCertVerifier>>>,
}

impl TlsSettings {
    pub fn new(network: &NetworkConfig) -> Result<Self, String> {
        let private_roots = match &network.ca {
            Some(pem) => parse_certificates(pem)
                .filter(|roots| {
                    roots
                        .iter()
                        .all(|root| RootCertStore::empty().add(root.clone()).is_ok())
                })
                .ok_or("`tls.ca` holds no certificate in PEM form")?,
            None => Vec::new(),
        };
        Ok(Self {
            private_roots,
            provider: Arc::new(rustls::crypto::aws_lc_rs::default_provider()),
            verifier: OnceLock::new(),
        })
    }

    fn create_builder(&self) -> Result<ConfigBuilder<ClientConfig, WantsVerifier>, TransportError> {
        ClientConfig::builder_with_provider(self.provider.clone())
            .with_safe_default_protocol_versions()
            .map_err(|_| TransportError::Tls)
    }

    /// A configuration with no roots, for a client that requires one but will not use TLS.
    pub fn create_unused_config(&self) -> Result<ClientConfig, TransportError> {
        let builder = self
            .create_builder()?
            .with_root_certificates(RootCertStore::empty());
        Ok(disable_resumption(builder.with_no_client_auth()))
    }

    /// `context` renders the paths of the client certificate. With `None`, no certificate is sent.
    pub fn create_config(
        &self,
        network: &NetworkConfig,
        context: Option<RenderContext<'_>>,
    ) -> Result<ClientConfig, TransportError> {
        let verifier = self.verifier.get_or_init(|| {
            let verifier =
                Verifier::new_with_extra_roots(self.private_roots.clone(), self.provider.clone());
            Some(Arc::new(PinningVerifier {
                pinned: self.private_roots.clone(),
                inner: Arc::new(verifier.ok()?),
            }))
        });
        let verifier = verifier.clone().ok_or(TransportError::Tls)?;
        let builder = self
            .create_builder()?
            .dangerous()
            .with_custom_certificate_verifier(verifier);
        let (Some(certificate), Some(context)) = (&network.client_certificate, context) else {
            return Ok(disable_resumption(builder.with_no_client_auth()));
        };
        let key = network.client_key.as_ref().unwrap_or(certificate);
        let chain = std::fs::read(certificate.render_text(context)?)
            .ok()
            .and_then(|pem| parse_certificates(&pem));
        let key = PrivateKeyDer::from_pem_file(key.render_text(context)?).ok();
        (chain.zip(key))
            .and_then(|(chain, key)| builder.with_client_auth_cert(chain, key).ok())
            .map(disable_resumption)
            .ok_or_else(|| {
                let cause = "`client_certificate` and `client_key` must name the PEM files of a certificate and its private key";
                TransportError::LoginFailed(cause.into())
            })
    }
}

/// A resumed session would carry one connection's state into another.
fn disable_resumption(mut config: ClientConfig) -> ClientConfig {
    config.resumption = Resumption::disabled();
    config
}

fn parse_certificates(pem: &[u8]) -> Option<Vec<CertificateDer<'static>>> {
    let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    parsed.ok().filter(|certificates| !certificates.is_empty())
}

/// Returns [`TransportError::Tls`] if a TLS error is among the causes of `error`, and otherwise `fallback`.
pub(super) fn classify_connection_error(
    error: &(dyn Error + 'static),
    fallback: TransportError,
) -> TransportError {
    let mut causes = std::iter::successors(Some(error), |&error| {
        // An I/O error's `source` skips the error that it wraps.
        match error.downcast_ref::<std::io::Error>() {
            Some(io) => io.get_ref().map(|inner| inner as &(dyn Error + 'static)),
            None => error.source(),
        }
    });
    if causes.any(|cause| cause.is::<rustls::Error>()) {
        TransportError::Tls
    } else {
        fallback
    }
}

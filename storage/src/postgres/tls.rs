//! Implements the certificate checks of libpq's `sslmode` with rustls.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio_postgres_rustls::MakeRustlsConnect;

/// The value of `sslrootcert` that selects the host's trusted certificates instead of a file.
pub const SYSTEM: &str = "system";

/// How a server's certificate is verified. The path is the file of trusted certificates.
#[derive(Debug)]
pub enum Check {
    Nothing,
    Issuer(PathBuf),
    /// Verifies the issuer and the host's name.
    Name(PathBuf),
}

/// Builds the TLS connector. `identity` has the paths of a client certificate and of its key.
pub fn connector(check: Check, identity: Option<(PathBuf, PathBuf)>) -> Result<MakeRustlsConnect, String> {
    let trusted = match &check {
        Check::Nothing => Vec::new(),
        Check::Name(file) if file == Path::new(SYSTEM) => rustls_native_certs::load_native_certs().certs,
        Check::Issuer(file) | Check::Name(file) => certificates(file)?,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted.iter().cloned());
    #[expect(
        deprecated,
        reason = "ring has no post-quantum key exchange, but builds in a fraction of the time"
    )]
    let provider = Arc::new(ring::default_provider());
    let verifier = Verifier { check, trusted, roots, algorithms: provider.signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    Ok(MakeRustlsConnect::new(match identity {
        None => builder.with_no_client_auth(),
        Some((certificate, file)) => {
            let key = PrivateKeyDer::from_pem_file(&file).map_err(|error| unusable(&file, &error))?;
            let chain = certificates(&certificate)?;
            builder.with_client_auth_cert(chain, key).map_err(|error| unusable(&file, &error))?
        }
    }))
}

fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(all) if all.is_empty() => Err(unusable(file, &"it holds no PEM certificate")),
        all => all.map_err(|error| unusable(file, &error)),
    }
}

fn unusable(file: &Path, cause: &dyn std::fmt::Display) -> String {
    format!("{}: {cause}", file.display())
}

#[derive(Debug)]
struct Verifier {
    check: Check,
    trusted: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if matches!(self.check, Check::Nothing) {
            return Ok(ServerCertVerified::assertion());
        }
        let parsed = ParsedCertificate::try_from(own)?;
        match verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, chain, now, self.algorithms.all)
        {
            // A self-signed certificate is usually marked as a certificate authority, which rustls rejects
            // for a server. rustls checks the dates before that mark, so a trusted certificate that fails
            // only here is still valid.
            Err(Error::InvalidCertificate(rustls::CertificateError::Other(_)))
                if self.trusted.contains(own) => {}
            verified => verified?,
        }
        if matches!(self.check, Check::Name(_)) {
            verify_server_name(&parsed, host)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

//! The server's certificate.

use std::{fmt::Display, path::Path, sync::Arc};

use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
};

use crate::error::Error;

pub fn acceptor(certificate: &Path, key: &Path) -> Result<TlsAcceptor, Error> {
    let refuse = |flag: &str, file: &Path, cause: &dyn Display| {
        Error::Usage(format!("{flag} {} cannot be used: {cause}", file.display()))
    };
    let chain: Vec<_> = CertificateDer::pem_file_iter(certificate)
        .and_then(Iterator::collect)
        .map_err(|cause| refuse("--tls-cert", certificate, &cause))?;
    if chain.is_empty() {
        return Err(refuse("--tls-cert", certificate, &"it holds no certificate in PEM"));
    }
    let secret = PrivateKeyDer::from_pem_file(key).map_err(|cause| refuse("--tls-key", key, &cause))?;
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, and is the only provider built in")]
    let config = ServerConfig::builder()
        .with_no_client_auth()
        .with_single_cert(chain, secret)
        .map_err(|cause| refuse("--tls-key", key, &format!("with {}, {cause}", certificate.display())))?;
    Ok(Arc::new(config).into())
}

//! The TLS settings for one server.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::Verifier;

use crate::request_error::{RequestError, RequestErrorKind};

#[derive(Debug, thiserror::Error)]
pub enum TlsConfigError {
    #[error("cannot use the CA file {}: {cause}", path.display())]
    CaFile { path: PathBuf, cause: io::Error },
    #[error("cannot load trusted certificates: {0}")]
    Roots(#[from] rustls::Error),
}

pub fn config(is_https: bool, ca: Option<&Path>) -> Result<ClientConfig, TlsConfigError> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?;
    if !is_https {
        // Loading the system's roots would be most of a short run's start-up time.
        return Ok(builder
            .with_root_certificates(RootCertStore::empty())
            .with_no_client_auth());
    }
    let extra_roots = match ca {
        Some(path) => read_certificates(path).map_err(|cause| TlsConfigError::CaFile {
            path: path.into(),
            cause,
        })?,
        None => Vec::new(),
    };
    let verifier = Verifier::new_with_extra_roots(extra_roots, provider)?;
    Ok(builder
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth())
}

fn read_certificates(path: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    let pem = crate::text_file::read(path, 16)?;
    let certificates: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes())
        .collect::<Result<_, _>>()
        .map_err(io::Error::other)?;
    if certificates.is_empty() {
        return Err(io::Error::other("it holds no PEM certificate"));
    }
    Ok(certificates)
}

pub fn failure(error: impl std::fmt::Display) -> RequestError {
    RequestErrorKind::Tls.with_message(format!("TLS failed: {error}"))
}

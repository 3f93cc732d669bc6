//! What to trust and what to present in TLS.

use std::path::{Path, PathBuf};
#[cfg(feature = "tls")]
use std::sync::{Arc, OnceLock};

#[cfg(feature = "tls")]
use rustls::ClientConfig;

use crate::{Error, Result};

pub(super) const NOT_BUILT_IN: &str = "TLS is not built in; turn on leveret's feature `tls`";

/// The TLS settings of an [`Endpoint`](super::Endpoint). The broker's certificate and name are
/// always verified. The default trusts the system's authorities, and presents no certificate.
#[derive(Clone, Default)]
pub struct Tls {
    ca_file: Option<PathBuf>,
    identity: Option<(PathBuf, PathBuf)>,
    #[cfg(feature = "tls")]
    config: Arc<OnceLock<Arc<ClientConfig>>>,
}

impl Tls {
    /// Reads the files, which are PEM, once for this value and all its clones.
    ///
    /// The authorities in `ca_file` are trusted *instead of* the system's. `identity` is this
    /// client's certificate chain and its private key.
    pub fn load(ca_file: Option<PathBuf>, identity: Option<(PathBuf, PathBuf)>) -> Result<Self> {
        let tls = Self {
            ca_file,
            identity,
            #[cfg(feature = "tls")]
            config: Arc::default(),
        };
        tls.config().map_err(|problem| Error::setting("tls", problem))?;
        Ok(tls)
    }

    /// The files of the certificate chain and the key.
    pub(super) fn identity(&self) -> Option<(&Path, &Path)> {
        self.identity.as_ref().map(|(chain, key)| (&**chain, &**key))
    }

    #[cfg(not(feature = "tls"))]
    fn config(&self) -> Result<(), String> {
        Err(NOT_BUILT_IN.into())
    }

    #[cfg(feature = "tls")]
    pub(super) fn config(&self) -> Result<Arc<ClientConfig>, String> {
        if let Some(config) = self.config.get() {
            return Ok(config.clone());
        }
        let config = pem::client_config(self)?;
        Ok(self.config.get_or_init(|| config.into()).clone())
    }
}

impl std::fmt::Debug for Tls {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { ca_file, identity, .. } = self;
        f.debug_struct("Tls").field("ca_file", ca_file).field("identity", identity).finish()
    }
}

#[cfg(feature = "tls")]
mod pem {
    use std::path::Path;
    use std::sync::Arc;

    use rustls::crypto::CryptoProvider;
    use rustls::pki_types::pem::{Error, PemObject};
    use rustls::pki_types::{CertificateDer, PrivateKeyDer};
    use rustls::{ClientConfig, RootCertStore};

    use super::Tls;

    pub(super) fn client_config(tls: &Tls) -> Result<ClientConfig, String> {
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?
            .with_root_certificates(tls.ca_file.as_deref().map_or_else(system_roots, roots)?);
        let Some((chain, key)) = tls.identity() else { return Ok(builder.with_no_client_auth()) };
        let secret = PrivateKeyDer::from_pem_file(key)
            .map_err(|error| unreadable(key, "unencrypted private key", &error))?;
        builder.with_client_auth_cert(certificates(chain)?, secret).map_err(|error| {
            format!("the key in {key:?} cannot be used with the certificate in {chain:?}: {error}")
        })
    }

    /// The program's choice, or else ring. Left to choose, rustls panics if two are built in.
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is light to build")]
    fn provider() -> Arc<CryptoProvider> {
        let ring = || rustls::crypto::ring::default_provider().into();
        CryptoProvider::get_default().cloned().unwrap_or_else(ring)
    }

    fn system_roots() -> Result<RootCertStore, String> {
        let mut roots = RootCertStore::empty();
        match roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs) {
            (0, _) => Err("this system trusts no authority; install some, or set `ca_file`".into()),
            _ => Ok(roots),
        }
    }

    fn roots(file: &Path) -> Result<RootCertStore, String> {
        let mut roots = RootCertStore::empty();
        for certificate in certificates(file)? {
            roots.add(certificate).map_err(|e| format!("{file:?} has a bad certificate: {e}"))?;
        }
        Ok(roots)
    }

    fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
        CertificateDer::pem_file_iter(file)
            .and_then(Iterator::collect::<Result<Vec<_>, _>>)
            .and_then(|all| if all.is_empty() { Err(Error::NoItemsFound) } else { Ok(all) })
            .map_err(|error| unreadable(file, "certificate", &error))
    }

    /// The parser's own errors may quote the file, which may hold a key.
    fn unreadable(file: &Path, wanted: &str, error: &Error) -> String {
        match error {
            Error::Io(error) => format!("cannot read {file:?}: {error}"),
            _ => format!("{file:?} holds no {wanted} in well-formed PEM"),
        }
    }
}

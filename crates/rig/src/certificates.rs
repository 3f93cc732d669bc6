//! Certificates for TLS, made anew for each run.

use std::path::PathBuf;
use std::{fs, io};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

/// A folder of PEM files: the authorities `ca` and `other`, and two certificates from the first
/// for 127.0.0.1, `server` and `app`, with their keys `server.key` and `app.key`.
#[derive(Debug)]
pub struct Certificates(TempDir);

impl Certificates {
    /// Makes them.
    pub fn new() -> io::Result<Self> {
        let files = Self(TempDir::new()?);
        for (name, pem) in issue().map_err(io::Error::other)? {
            fs::write(files.path(&name), pem)?;
        }
        Ok(files)
    }

    /// Where the file `name` is.
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }
}

fn issue() -> Result<Vec<(String, String)>, rcgen::Error> {
    let named = |name: &str, hosts: &[String]| {
        let mut params = CertificateParams::new(hosts)?;
        params.distinguished_name.push(DnType::CommonName, name);
        Ok::<_, rcgen::Error>(params)
    };
    let authority = |name| {
        let mut params = named(name, &[])?;
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        CertifiedIssuer::self_signed(params, KeyPair::generate()?)
    };
    let ca = authority("ca")?;
    let mut files = vec![("ca".into(), ca.pem()), ("other".into(), authority("other")?.pem())];
    for name in ["server", "app"] {
        let key = KeyPair::generate()?;
        let certificate = named(name, &["127.0.0.1".into()])?.signed_by(&key, &ca)?;
        files.push((name.into(), certificate.pem()));
        files.push((format!("{name}.key"), key.serialize_pem()));
    }
    Ok(files)
}

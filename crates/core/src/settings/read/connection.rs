//! The `[connection]` section.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use super::{Problem, Setting, Tree, Visit};

/// Where the broker is and how to reach it: the `[connection]` section of a [`Config`](super::Config).
#[derive(Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConnectionSettings {
    /// `url`: one for each node, in the order to try them.
    pub urls: Vec<String>,
    /// `username`, in place of the URL's. It is not escaped.
    pub username: Option<String>,
    /// `password`, which goes with `username`.
    pub password: Option<String>,
    /// `vhost`, in place of the URL's. It is not escaped.
    pub vhost: Option<String>,
    /// `connect_timeout`: how long to give each host.
    pub connect_timeout: Option<Duration>,
    /// `backend`: the name of an AMQP client, which is checked when the broker is configured.
    pub backend: Option<String>,
    /// `tls.ca_file`: the certificates to trust, in PEM.
    pub ca_file: Option<PathBuf>,
    /// `tls.cert_file`: this client's certificate chain, in PEM.
    pub cert_file: Option<PathBuf>,
    /// `tls.key_file`: its private key, in PEM.
    pub key_file: Option<PathBuf>,
    /// `tls.login_by_certificate`: whether to log in as the user that the certificate names.
    pub login_by_certificate: bool,
}

/// Leaves out the password, and the URLs, which may hold one.
impl fmt::Debug for ConnectionSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConnectionSettings")
            .field("username", &self.username)
            .field("vhost", &self.vhost)
            .finish_non_exhaustive()
    }
}

impl Setting for ConnectionSettings {
    fn keys(&mut self, visit: Visit) {
        visit("url", &mut Urls(&mut self.urls));
        visit("username", &mut Verbatim(&mut self.username));
        visit("password", &mut Verbatim(&mut self.password));
        visit("vhost", &mut Verbatim(&mut self.vhost));
        visit("connect_timeout", &mut self.connect_timeout);
        visit("backend", &mut Verbatim(&mut self.backend));
        visit("tls", &mut Tls(self));
    }
}

struct Urls<'a>(&'a mut Vec<String>);

/// A password may hold a comma, so only one that comes before a scheme parts two URLs.
impl Setting for Urls<'_> {
    fn read(&mut self, tree: &Tree) -> Result<(), Problem> {
        let Tree::String(text) = tree else { return self.0.read(tree) };
        self.0.clear();
        for part in text.split(',') {
            match self.0.last_mut().filter(|_| !part.contains("://")) {
                Some(url) => url.extend([",", part]),
                None => self.0.push(part.trim_start().into()),
            }
        }
        Ok(())
    }
}

/// Text that is never shown, and never a number: by now `007` would be 7.
struct Verbatim<'a>(&'a mut Option<String>);

impl Setting for Verbatim<'_> {
    fn read(&mut self, tree: &Tree) -> Result<(), Problem> {
        let text = tree.as_str().ok_or_else(|| Problem::new("it must be text; put it in quotes"));
        text.map(|text| *self.0 = Some(text.into()))
    }
}

struct Tls<'a>(&'a mut ConnectionSettings);

impl Setting for Tls<'_> {
    fn keys(&mut self, visit: Visit) {
        visit("ca_file", &mut self.0.ca_file);
        visit("cert_file", &mut self.0.cert_file);
        visit("key_file", &mut self.0.key_file);
        visit("login_by_certificate", &mut self.0.login_by_certificate);
    }
}

//! Where and how to connect.

use std::fmt;
use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};

use super::{CredentialSource, Credentials, Result, Tls};
use crate::Error;
use crate::amqp::check_name;

/// Everything that one connection attempt needs, already decoded and checked.
/// Neither `Debug` nor `Display` shows the password.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Endpoint {
    /// A host name or an address. An IPv6 address keeps its brackets.
    pub host: String,
    /// The TCP port.
    pub port: u16,
    /// The virtual host.
    pub vhost: String,
    /// The user to log in as.
    pub username: String,
    pub(crate) password: SecretString,
    /// How long the password was valid for when it was given.
    pub(crate) lifetime: Option<Duration>,
    /// What gives the user and the password anew for each connection.
    pub credential_source: Option<CredentialSource>,
    /// Whether to log in by the client certificate (SASL `EXTERNAL`), and not by password.
    pub external_login: bool,
    /// `None` for plain TCP.
    pub tls: Option<Tls>,
    /// How long an attempt may take, from looking up the host to the end of the login.
    pub connect_timeout: Duration,
    /// The heartbeat timeout to ask for, in seconds: at least 2.
    pub heartbeat: u16,
    /// The name that the broker shows for the connection.
    pub connection_name: String,
}

impl Endpoint {
    /// The password. Hand it to the client and to nothing else.
    pub fn password(&self) -> &str {
        self.password.expose_secret()
    }

    /// Replaces the user and the password.
    pub fn set_credentials(&mut self, credentials: Credentials) {
        let Credentials { username, password, lifetime } = credentials;
        (self.username, self.password, self.lifetime) = (username, password, lifetime);
    }

    /// A copy with the credentials that the source gives now, if there is a source. The core
    /// does this before each [`connect`](super::Backend::connect).
    pub async fn refreshed(&self) -> Result<Self> {
        let mut fresh = self.clone();
        if let Some(source) = &self.credential_source {
            fresh.set_credentials(source.fetch().await?);
        }
        Ok(fresh)
    }

    /// Checks what may have been set since the URL was parsed.
    pub(crate) fn check(&self) -> Result<(), Error> {
        check_name("virtual host", &self.vhost).map_err(|text| Error::setting("vhost", text))?;
        if self.connect_timeout.is_zero() {
            return Err(Error::setting("connect_timeout", "it must be above zero"));
        }
        if self.external_login && self.tls.as_ref().and_then(Tls::identity).is_none() {
            return Err(Error::setting("tls", "a login by certificate needs a client certificate"));
        }
        Ok(())
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{} (user {:?}, vhost {:?})", self.host, self.port, self.username, self.vhost)
    }
}

//! Where and how to connect.

use std::fmt;

use secrecy::{ExposeSecret, SecretString};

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
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{} (user {:?}, vhost {:?})", self.host, self.port, self.username, self.vhost)
    }
}

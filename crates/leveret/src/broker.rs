//! The choice of an AMQP client, and how it connects.

use std::fmt;
use std::ops::Deref;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use leveret_core::backend::{Backend, CredentialSource, Endpoint, Tls};
use leveret_core::{Credentials, Error, Result};

/// An AMQP client. Each needs the cargo feature of its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Client {
    /// The `lapin` crate.
    Lapin,
    /// The `amqprs` crate.
    Amqprs,
}

impl Default for Client {
    /// amqprs if its feature is on, since that is only ever by request, and otherwise lapin.
    fn default() -> Self {
        if cfg!(feature = "amqprs") { Self::Amqprs } else { Self::Lapin }
    }
}

/// The name of the crate, and of its feature.
impl fmt::Display for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Lapin => "lapin",
            Self::Amqprs => "amqprs",
        })
    }
}

/// Reads a name in any case. The error does not repeat the text, which may be a misplaced URL.
impl FromStr for Client {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_meant = |client: &Self| client.to_string().eq_ignore_ascii_case(text.trim());
        let found = [Self::Lapin, Self::Amqprs].into_iter().find(is_meant);
        found.ok_or_else(|| Error::setting("backend", "give lapin or amqprs"))
    }
}

impl Client {
    fn backend(self) -> Result<Arc<dyn Backend>> {
        match self {
            #[cfg(feature = "lapin")]
            Self::Lapin => Ok(Arc::new(leveret_lapin::Lapin::new())),
            #[cfg(feature = "amqprs")]
            Self::Amqprs => Ok(Arc::new(leveret_amqprs::Amqprs::new())),
            #[allow(unreachable_patterns)]
            missing => {
                let problem =
                    format!("{missing} is not built in; turn on leveret's feature `{missing}`");
                Err(Error::setting("backend", problem))
            }
        }
    }
}

/// A RabbitMQ broker or cluster. It connects on first use, and clones share their connections.
///
/// ```
/// let broker = leveret::Broker::new("amqp://app:secret@localhost/shop")?;
/// # Ok::<(), leveret::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Broker(leveret_core::Broker);

impl Broker {
    /// Checks `url`, and chooses the [default](Client::default) client.
    ///
    /// The form is `amqp://user:password@host:port/vhost`, percent-encoded. The user and password
    /// default to `guest`, the port to 5672 and the virtual host to `/`. The options after `?`
    /// are `heartbeat`, in seconds (10), and `connection_name`.
    ///
    /// `amqps://` is TLS, by default on port 5671, and needs the feature `tls`. The broker's
    /// certificate and name are always verified.
    pub fn new(url: impl Into<String>) -> Result<Self> {
        Self::builder(url).build()
    }

    /// Begins to configure a broker at `url`.
    pub fn builder(url: impl Into<String>) -> BrokerBuilder {
        BrokerBuilder {
            urls: vec![url.into()],
            client: Client::default(),
            custom: None,
            overrides: Overrides::default(),
        }
    }

    /// A broker behind a stand-in that needs no address: the in-memory broker, or a mock.
    pub fn with_backend(backend: impl Backend) -> Self {
        let builder = Self::builder("amqp://localhost").custom_backend(backend);
        builder.build().expect("the URL is valid and the backend is given")
    }
}

impl Deref for Broker {
    type Target = leveret_core::Broker;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// The settings of a [`Broker`].
#[must_use]
pub struct BrokerBuilder {
    urls: Vec<String>,
    client: Client,
    custom: Option<Arc<dyn Backend>>,
    overrides: Overrides,
}

/// What applies to every URL.
#[derive(Debug, Default)]
struct Overrides {
    login: Option<Credentials>,
    credential_source: Option<CredentialSource>,
    external_login: bool,
    vhost: Option<String>,
    connect_timeout: Option<Duration>,
    ca_file: Option<PathBuf>,
    identity: Option<(PathBuf, PathBuf)>,
}

impl Overrides {
    fn apply(self, endpoints: &mut [Endpoint]) -> Result<()> {
        let secure = endpoints.iter().filter(|endpoint| endpoint.tls.is_some()).count();
        if (self.ca_file.is_some() || self.identity.is_some()) && secure < endpoints.len() {
            let problem = "certificates are set, but amqp:// is plain TCP; write amqps://";
            return Err(Error::setting("url", problem));
        }
        let tls = (secure > 0).then(|| Tls::load(self.ca_file, self.identity)).transpose()?;
        for endpoint in endpoints {
            if let Some(login) = &self.login {
                endpoint.set_credentials(login.clone());
            }
            if let Some(vhost) = &self.vhost {
                endpoint.vhost.clone_from(vhost);
            }
            endpoint.credential_source.clone_from(&self.credential_source);
            endpoint.external_login = self.external_login;
            endpoint.connect_timeout = self.connect_timeout.unwrap_or(endpoint.connect_timeout);
            endpoint.tls = endpoint.tls.take().and(tls.clone());
        }
        Ok(())
    }
}

impl BrokerBuilder {
    /// Adds another node of the cluster, to try when the others do not answer.
    pub fn failover(mut self, url: impl Into<String>) -> Self {
        self.urls.push(url.into());
        self
    }

    /// Chooses among the built-in clients.
    pub fn backend(mut self, client: Client) -> Self {
        self.client = client;
        self
    }

    /// Uses a backend of your own.
    pub fn custom_backend(mut self, backend: impl Backend) -> Self {
        self.custom = Some(Arc::new(backend));
        self
    }

    /// Logs in with these, whatever the URLs say. Neither is escaped.
    pub fn login(mut self, username: impl Into<String>, password: impl Into<String>) -> Self {
        self.overrides.login = Some(Credentials::new(username, password));
        self
    }

    /// Asks `fetch` for the login before each connection, in place of any other. A secret that
    /// is [`valid_for`](Credentials::valid_for) a time is renewed on the open connection.
    ///
    /// A call that fails, panics or takes more than 15 s is tried again later.
    ///
    /// ```
    /// # use std::time::Duration;
    /// use leveret::{Broker, Credentials};
    ///
    /// let broker = Broker::builder("amqp://localhost")
    ///     .credentials(|| async {
    ///         let token = std::fs::read_to_string("/run/secrets/token")?;
    ///         std::io::Result::Ok(Credentials::new("app", token).valid_for(Duration::from_secs(600)))
    ///     })
    ///     .build()?;
    /// # Ok::<(), leveret::Error>(())
    /// ```
    pub fn credentials<F, E>(mut self, fetch: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Credentials, E>> + Send + 'static,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        self.overrides.credential_source = Some(CredentialSource::new(fetch));
        self
    }

    /// Uses this virtual host, whatever the URLs say. It is not escaped.
    pub fn vhost(mut self, vhost: impl Into<String>) -> Self {
        self.overrides.vhost = Some(vhost.into());
        self
    }

    /// How long to give each host, from looking it up to the end of the login. The default is 5 s.
    pub fn connect_timeout(mut self, limit: Duration) -> Self {
        self.overrides.connect_timeout = Some(limit);
        self
    }

    /// Trusts only the authorities in this PEM file, and not the system's. Needs `amqps://`.
    pub fn ca_file(mut self, file: impl Into<PathBuf>) -> Self {
        self.overrides.ca_file = Some(file.into());
        self
    }

    /// Presents a certificate. Both files are PEM, and may be the same one. Needs `amqps://`.
    pub fn client_certificate(
        mut self,
        chain: impl Into<PathBuf>,
        key: impl Into<PathBuf>,
    ) -> Self {
        self.overrides.identity = Some((chain.into(), key.into()));
        self
    }

    /// Logs in as the user that the [client certificate](Self::client_certificate) names (SASL
    /// `EXTERNAL`). The broker needs the plugin `rabbitmq_auth_mechanism_ssl`.
    pub fn login_by_certificate(mut self) -> Self {
        self.overrides.external_login = true;
        self
    }

    /// Checks the settings and reads the TLS files, without connecting.
    pub fn build(self) -> Result<Broker> {
        let mut endpoints: Vec<Endpoint> =
            self.urls.iter().map(|url| url.parse()).collect::<Result<_>>()?;
        self.overrides.apply(&mut endpoints)?;
        let backend = self.custom.map_or_else(|| self.client.backend(), Ok)?;
        tracing::info!(backend = backend.name(), "chose the AMQP client");
        leveret_core::Broker::new(backend, endpoints).map(Broker)
    }
}

/// Leaves out the URLs, which may hold a password.
impl fmt::Debug for BrokerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BrokerBuilder").field("client", &self.client).finish_non_exhaustive()
    }
}

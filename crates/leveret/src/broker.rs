//! The choice of an AMQP client.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use leveret_core::backend::{Backend, Endpoint};
use leveret_core::{Error, Result};

/// An AMQP client. Each needs the cargo feature of its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

impl Client {
    fn backend(self) -> Result<Arc<dyn Backend>> {
        match self {
            #[cfg(feature = "lapin")]
            Self::Lapin => Ok(Arc::new(leveret_lapin::Lapin::new())),
            #[cfg(feature = "amqprs")]
            Self::Amqprs => Ok(Arc::new(leveret_amqprs::Amqprs::new())),
            #[allow(unreachable_patterns)]
            missing => {
                let feature = format!("{missing:?}").to_lowercase();
                let problem =
                    format!("{feature} is not built in; turn on leveret's feature `{feature}`");
                Err(Error::Setting { name: "backend", problem })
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
    pub fn new(url: impl Into<String>) -> Result<Self> {
        Self::builder(url).build()
    }

    /// Begins to configure a broker at `url`.
    pub fn builder(url: impl Into<String>) -> BrokerBuilder {
        BrokerBuilder { urls: vec![url.into()], client: Client::default(), custom: None }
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

    /// Checks the settings, without connecting.
    pub fn build(self) -> Result<Broker> {
        let endpoints =
            self.urls.iter().map(|url| url.parse::<Endpoint>()).collect::<Result<_>>()?;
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

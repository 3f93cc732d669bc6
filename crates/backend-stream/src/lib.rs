//! RabbitMQ's stream protocol for leveret, through [`rabbitmq_stream_client`].
//!
//! Applications get it through the `stream` feature of the `leveret` crate.
//!
//! It uses the client's raw connection and none of its consumers, which do not notice a deleted
//! stream, a lost replica or a silent peer. Each stream that is read has a connection to its leader.

mod convert;
mod dial;
mod feed;
mod link;

use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use leveret_core::amqp::Publication;
use leveret_core::backend::{Endpoint, Result, async_trait};
use leveret_core::stream::protocol::{Feed, Protocol, Request};
/// A message as the stream holds it, in AMQP 1.0 format.
pub use rabbitmq_stream_client::types::Message as NativeMessage;

type Customizer = dyn Fn(&str, &mut HashMap<String, String>) + Send + Sync;
type Converter = dyn Fn(&NativeMessage, &mut Publication) + Send + Sync;

/// The stream protocol. It uses the host, login and heartbeat of the broker's URL, and needs the
/// broker's plugin `rabbitmq_stream`, in version 3.11 or later.
///
/// ```
/// let native = leveret_stream::Native::new().tls("ca.pem").filter(["emea", "apac"]);
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Native {
    port: Option<u16>,
    authority: Option<PathBuf>,
    identity: Option<(PathBuf, PathBuf)>,
    load_balanced: bool,
    customizers: Vec<Arc<Customizer>>,
    converter: Option<Arc<Converter>>,
    unreadable: Arc<feed::Unreadable>,
}

impl Native {
    /// Plain TCP on port 5552.
    pub fn new() -> Self {
        Self::default()
    }

    /// The port of the stream protocol. The default is 5552, or 5551 with TLS.
    pub fn port(mut self, port: u16) -> Self {
        self.port = Some(port);
        self
    }

    /// Uses TLS, and verifies the broker's certificate and name against the authorities in this
    /// PEM file. Verification cannot be turned off. To trust what the system does, name its
    /// bundle, such as `/etc/ssl/certs/ca-certificates.crt`.
    ///
    /// With an `amqps://` URL it defaults to the broker's own CA file, and is required if there is
    /// none. If the process has no default provider for rustls yet, aws-lc becomes that.
    pub fn tls(mut self, authorities: impl Into<PathBuf>) -> Self {
        self.authority = Some(authorities.into());
        self
    }

    /// Presents a client certificate in [`tls`](Self::tls). Both files are PEM; the key is PKCS #8.
    pub fn client_certificate(
        mut self,
        chain: impl Into<PathBuf>,
        key: impl Into<PathBuf>,
    ) -> Self {
        self.identity = Some((chain.into(), key.into()));
        self
    }

    /// Says that the broker's host is a load balancer. Instead of dialling the address that a
    /// stream's leader advertises, this dials the host until it reaches that node.
    pub fn load_balanced(mut self) -> Self {
        self.load_balanced = true;
        self
    }

    /// Changes the properties of each subscription, given the name of its stream.
    pub fn customize(
        mut self,
        customize: impl Fn(&str, &mut HashMap<String, String>) + Send + Sync + 'static,
    ) -> Self {
        self.customizers.push(Arc::new(customize));
        self
    }

    /// Has the broker skip chunks in which no message has one of these filter values. Other
    /// messages still arrive with the wanted ones. It needs RabbitMQ 3.13.
    pub fn filter(self, values: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let numbered = values.into_iter().enumerate();
        let filters: Vec<_> = numbered.map(|(n, v)| (format!("filter.{n}"), v.into())).collect();
        self.customize(move |_, properties| properties.extend(filters.clone()))
    }

    /// Decides what a handler sees of a stream message. `convert` gets the usual conversion, to
    /// amend or replace. If it panics, the message is parked.
    pub fn converter(
        mut self,
        convert: impl Fn(&NativeMessage, &mut Publication) + Send + Sync + 'static,
    ) -> Self {
        self.converter = Some(Arc::new(convert));
        self
    }
}

#[async_trait]
impl Protocol for Native {
    async fn open(&self, request: Request<'_>) -> Result<Box<dyn Feed>> {
        Ok(Box::new(feed::NativeFeed::open(self, request).await?))
    }

    async fn partitions(&self, endpoint: &Endpoint, super_stream: &str) -> Result<Vec<String>> {
        let link = self.dial(endpoint, None).await?;
        let mut partitions = link.call(link.client.partitions(super_stream.into())).await?.streams;
        link.close().await;
        // Tools differ in the integer type of a binding's order, so each may have bound it once.
        partitions.dedup();
        Ok(partitions)
    }
}

impl fmt::Debug for Native {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Native")
            .field("port", &self.port)
            .field("tls", &self.authority)
            .field("load_balanced", &self.load_balanced)
            .finish_non_exhaustive()
    }
}

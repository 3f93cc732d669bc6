//! RabbitMQ's stream protocol for leveret.
//!
//! Applications get it through the `stream` feature of the `leveret` crate.
//!
//! It speaks the consumer's half of the protocol itself. Each stream that is read has a connection
//! to its leader, and a second from a start by time to its first message. A message is a view into
//! the chunk that it came in.

// A `feed` takes each `chunk` from its `connection`, gives `credit` for more, and finds each
// `message` in it. All that comes from outside is read through a `cursor`.
mod chunk;
mod connection;
mod credit;
mod cursor;
mod feed;
mod message;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use leveret_core::amqp::Publication;
use leveret_core::backend::{Endpoint, Result, async_trait};
use leveret_core::stream::protocol::{Feed, Protocol, Request};

pub use crate::message::NativeMessage;

type Customizer = dyn Fn(&str, &mut HashMap<String, String>) + Send + Sync;
type Converter = dyn Fn(&NativeMessage<'_>, &mut Publication) + Send + Sync;

/// The stream protocol. It uses the broker's host, TLS, login and heartbeat, and needs the
/// broker's plugin `rabbitmq_stream`, in version 3.11 or later.
///
/// ```
/// let native = leveret_stream::Native::new().port(5553).filter(["emea", "apac"]);
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Native {
    port: Option<u16>,
    load_balanced: bool,
    customizers: Vec<Arc<Customizer>>,
    converter: Option<Arc<Converter>>,
}

impl Native {
    /// The defaults: the usual port, no filter, and the usual conversion.
    pub fn new() -> Self {
        Self::default()
    }

    /// The port of the stream protocol. The default is 5552, or 5551 with TLS.
    pub fn port(mut self, port: u16) -> Self {
        self.port = Some(port);
        self
    }

    /// Says that the broker's host is a load balancer. Instead of dialling the address that a
    /// stream's leader advertises, this dials the host until it reaches that node.
    pub fn load_balanced(mut self) -> Self {
        self.load_balanced = true;
        self
    }

    /// Changes the properties of each subscription that feeds the handler, given the name of its stream.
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
        convert: impl Fn(&NativeMessage<'_>, &mut Publication) + Send + Sync + 'static,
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
        let (link, _inbox) = self.dial(endpoint).await?;
        let partitions = link.partitions(super_stream).await;
        link.close().await;
        let mut partitions = partitions?;
        // Tools differ in the integer type of a binding's order, so each may have bound it once.
        partitions.dedup();
        Ok(partitions)
    }
}

impl fmt::Debug for Native {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Native")
            .field("port", &self.port)
            .field("load_balanced", &self.load_balanced)
            .finish_non_exhaustive()
    }
}

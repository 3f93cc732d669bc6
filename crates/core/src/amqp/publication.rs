//! A message on its way to the broker.

use bytes::Bytes;
use serde::Serialize;

use super::{Properties, Table, Value, check_name, value};

/// Properties and headers travel in one frame, of RabbitMQ's default `frame_max` at most.
pub(crate) const MAX_FRAME: usize = 131_072;

/// A message to publish, and where to.
///
/// ```
/// # use leveret_core::amqp::Publication;
/// let order = Publication::to_queue("orders").json(&[1, 2, 3])?.header("tenant", "acme");
/// assert!(order.properties.persistent && order.mandatory);
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[must_use]
pub struct Publication {
    /// The exchange. The empty name is the default exchange, which routes by queue name.
    pub exchange: String,
    /// The routing key.
    pub routing_key: String,
    /// Whether reaching no queue is an error. On by default.
    pub mandatory: bool,
    /// The standard properties. Persistent by default.
    pub properties: Properties,
    /// The headers.
    pub headers: Table,
    /// The body.
    pub body: Bytes,
}

impl Publication {
    /// An empty message for `exchange`.
    pub fn to_exchange(exchange: impl Into<String>, routing_key: impl Into<String>) -> Self {
        Self {
            exchange: exchange.into(),
            routing_key: routing_key.into(),
            mandatory: true,
            properties: Properties { persistent: true, ..Properties::default() },
            headers: Table::new(),
            body: Bytes::new(),
        }
    }

    /// An empty message for one queue.
    pub fn to_queue(queue: impl Into<String>) -> Self {
        Self::to_exchange("", queue)
    }

    /// Sets the body.
    pub fn body(mut self, body: impl Into<Bytes>) -> Self {
        self.body = body.into();
        self
    }

    /// Sets the body to `value` as JSON, with that content type.
    pub fn json(mut self, value: &(impl Serialize + ?Sized)) -> serde_json::Result<Self> {
        self.properties.content_type = Some("application/json".into());
        Ok(self.body(serde_json::to_vec(value)?))
    }

    /// Sets a header.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.headers.insert(name.into(), value.into());
        self
    }

    /// By how many bytes the properties and headers, and `spare` more, overflow their frame.
    pub(crate) fn overflow(&self, spare: usize) -> usize {
        // Framing, class, weight, body size, flags, delivery mode, priority, timestamp.
        const FIXED: usize = 8 + 2 + 2 + 8 + 2 + 1 + 1 + 8;
        let texts: usize = self.properties.texts().map(|(_, text)| 1 + text.len()).sum();
        (FIXED + spare + texts + value::wire_size(&self.headers)).saturating_sub(MAX_FRAME)
    }

    /// Makes the properties and headers of a received message fit to be sent again.
    pub(crate) fn mend(&mut self) {
        self.properties.texts_mut().for_each(value::mend_name);
        value::mend(&mut self.headers);
        // The broker's record of deaths is the likeliest cause of an overflow, so it goes first.
        let rank = |(name, value): &(&String, &Value)| (*name == "x-death", value.wire_size());
        while self.overflow(0) > 0
            && let Some(name) = self.headers.iter().max_by_key(rank).map(|(name, _)| name.clone())
        {
            self.headers.remove(&name);
        }
    }

    /// Says why this cannot be sent.
    pub(crate) fn check(&self) -> Result<(), String> {
        check_name("exchange name", &self.exchange)?;
        check_name("routing key", &self.routing_key)?;
        self.properties.texts().try_for_each(|(name, text)| check_name(name, text))?;
        value::check(&self.headers)?;
        match self.overflow(0) {
            0 => Ok(()),
            excess => Err(format!(
                "the headers are {excess} bytes over the limit of {MAX_FRAME}; move data to the body"
            )),
        }
    }
}

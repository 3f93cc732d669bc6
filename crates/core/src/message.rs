//! A delivered message, as handlers see it.

use std::fmt;
use std::sync::Arc;

use crate::amqp::{Properties, Publication, Table, Value};
use crate::backend::Delivery;

/// A delivered message. Cloning is cheap, and properties and headers are converted only when
/// asked for.
#[derive(Clone)]
pub struct Message {
    delivery: Arc<dyn Delivery>,
    queue: Arc<str>,
    pub(crate) attempt: u32,
}

impl Message {
    pub(crate) fn new(delivery: Arc<dyn Delivery>, queue: Arc<str>) -> Self {
        Self { delivery, queue, attempt: 1 }
    }

    /// The body.
    pub fn body(&self) -> &[u8] {
        self.delivery.body()
    }

    /// The queue that it came from.
    pub fn queue(&self) -> &str {
        &self.queue
    }

    /// The exchange that it was published to.
    pub fn exchange(&self) -> &str {
        self.delivery.exchange()
    }

    /// The routing key that it was published with.
    pub fn routing_key(&self) -> &str {
        self.delivery.routing_key()
    }

    /// Which attempt this is, from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// Whether the broker may have delivered it before, to this consumer or another.
    pub fn redelivered(&self) -> bool {
        self.delivery.redelivered()
    }

    /// The standard properties.
    pub fn properties(&self) -> Properties {
        self.delivery.properties()
    }

    /// One header.
    pub fn header(&self, name: &str) -> Option<Value> {
        self.delivery.header(name)
    }

    /// All headers.
    pub fn headers(&self) -> Table {
        self.delivery.headers()
    }

    /// An exact copy, addressed as the original was.
    pub fn to_publication(&self) -> Publication {
        let mut copy = Publication::to_exchange(self.exchange(), self.routing_key());
        copy.properties = self.properties();
        copy.headers = self.headers();
        copy.body(self.body().to_vec())
    }
}

/// Leaves out the body and headers, which may be large or private.
impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Message")
            .field("queue", &self.queue())
            .field("routing_key", &self.routing_key())
            .field("attempt", &self.attempt)
            .field("bytes", &self.body().len())
            .finish_non_exhaustive()
    }
}

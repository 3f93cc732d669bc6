//! A delivery that no client has made.

use super::Delivery;
use crate::amqp::{Properties, Publication, Table, Value};

/// A publication, seen as delivered. It has no tag, so it suits a stream's [chunk](super::run::Chunk).
#[derive(Clone, Debug)]
pub struct OwnedDelivery {
    pub(crate) content: Publication,
    pub(crate) redelivered: bool,
    pub(crate) queue: Option<String>,
}

impl From<Publication> for OwnedDelivery {
    fn from(content: Publication) -> Self {
        Self { content, redelivered: false, queue: None }
    }
}

impl Delivery for OwnedDelivery {
    fn tag(&self) -> u64 {
        0
    }

    fn redelivered(&self) -> bool {
        self.redelivered
    }

    fn exchange(&self) -> &str {
        &self.content.exchange
    }

    fn routing_key(&self) -> &str {
        &self.content.routing_key
    }

    fn body(&self) -> &[u8] {
        &self.content.body
    }

    fn properties(&self) -> Properties {
        self.content.properties.clone()
    }

    fn header(&self, name: &str) -> Option<Value> {
        self.content.headers.get(name).cloned()
    }

    fn headers(&self) -> Table {
        self.content.headers.clone()
    }

    fn queue(&self) -> Option<&str> {
        self.queue.as_deref()
    }
}

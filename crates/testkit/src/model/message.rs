//! A message in a queue, and as a consumer sees it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use leveret_core::amqp::{Properties, Publication, Table, Value};
use leveret_core::backend::Delivery;
use tokio::time::Instant;

use super::history::TrailId;

/// One queue's copy of a message.
#[derive(Clone)]
pub(crate) struct Message {
    pub(crate) content: Arc<Publication>,
    /// Its place in its queue's order.
    pub(super) position: u64,
    pub(super) expires: Option<Instant>,
    /// How often a consumer has given it back.
    pub(super) returns: u32,
    /// How many of those count toward a delivery limit.
    pub(super) failures: u32,
    /// Whether its `x-death` is the broker's own.
    pub(super) has_died: bool,
    /// Whether it is a retry that waits in a delay queue.
    pub(super) delayed: bool,
    pub(super) trail: Option<TrailId>,
}

impl Message {
    pub(super) fn new(content: Arc<Publication>) -> Self {
        Self {
            content,
            position: 0,
            expires: None,
            returns: 0,
            failures: 0,
            has_died: false,
            delayed: false,
            trail: None,
        }
    }
}

pub(super) struct MemoryDelivery {
    pub(super) queue: Arc<str>,
    pub(super) tag: u64,
    pub(super) redelivered: bool,
    /// `x-delivery-count`, which is left out if 0.
    pub(super) delivery_count: u32,
    /// `x-acquired-count`, likewise.
    pub(super) acquired_count: u32,
    pub(super) content: Arc<Publication>,
    pub(super) retries: Option<Arc<AtomicU32>>,
}

impl MemoryDelivery {
    fn counts(&self) -> impl Iterator<Item = (&'static str, Value)> {
        [("x-delivery-count", self.delivery_count), ("x-acquired-count", self.acquired_count)]
            .into_iter()
            .filter(|(_, count)| *count > 0)
            .map(|(name, count)| (name, Value::I64(count.into())))
    }
}

impl Delivery for MemoryDelivery {
    fn queue(&self) -> Option<&str> {
        Some(&self.queue)
    }

    fn note_retry(&self) {
        if let Some(retries) = &self.retries {
            retries.fetch_add(1, Ordering::Relaxed);
        }
    }

    fn tag(&self) -> u64 {
        self.tag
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
        match self.counts().find(|(counted, _)| *counted == name) {
            Some((_, count)) => Some(count),
            None => self.content.headers.get(name).cloned(),
        }
    }

    fn headers(&self) -> Table {
        let mut headers = self.content.headers.clone();
        headers.extend(self.counts().map(|(name, count)| (name.into(), count)));
        headers
    }
}

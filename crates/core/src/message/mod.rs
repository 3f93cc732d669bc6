//! A delivered message, as handlers see it.

pub mod headers;
mod past;
mod view;

use std::fmt;
use std::io::Read;
use std::ops::Range;
use std::sync::Arc;

pub(crate) use past::last_left_delay;
use view::{Owned, View};

use crate::amqp::{Properties, Publication, Table, Value};
use crate::backend::Delivery;

/// A delivered message. Cloning is cheap, and properties and headers are converted only when
/// asked for.
#[derive(Clone)]
pub struct Message {
    content: Arc<Content>,
    pub(crate) attempt: u32,
}

/// Behind one pointer, since a message is moved and cloned several times on its way.
struct Content {
    delivery: Arc<dyn Delivery>,
    /// What the broker sent, once the message has been edited.
    received: Option<Arc<dyn Delivery>>,
    queue: Arc<str>,
}

impl Message {
    pub(crate) fn new(mut delivery: Arc<dyn Delivery>, queue: Arc<str>) -> Self {
        let mut attempt = 1;
        if let Some(past) = past::past(&*delivery, &queue) {
            let (body, route) = (0..delivery.body().len(), Some((past.exchange, past.routing_key)));
            delivery = Arc::new(View { whole: delivery, body, route });
            attempt += past.attempts;
        }
        Self { content: Arc::new(Content { delivery, received: None, queue }), attempt }
    }

    /// The body.
    pub fn body(&self) -> &[u8] {
        self.content.delivery.body()
    }

    /// The queue that it came from.
    pub fn queue(&self) -> &str {
        &self.content.queue
    }

    /// The exchange that it was first published to, also after a delayed retry or a replay.
    pub fn exchange(&self) -> &str {
        self.content.delivery.exchange()
    }

    /// The routing key that it was first published with.
    pub fn routing_key(&self) -> &str {
        self.content.delivery.routing_key()
    }

    /// Which attempt this is, from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// Whether the broker may have delivered it before, to this consumer or another.
    pub fn redelivered(&self) -> bool {
        self.content.delivery.redelivered()
    }

    /// The standard properties.
    pub fn properties(&self) -> Properties {
        self.content.delivery.properties()
    }

    /// One header.
    pub fn header(&self, name: &str) -> Option<Value> {
        self.content.delivery.header(name)
    }

    /// All headers.
    pub fn headers(&self) -> Table {
        self.content.delivery.headers()
    }

    /// An exact copy, addressed as the original was.
    pub fn to_publication(&self) -> Publication {
        let mut copy = Publication::to_exchange(self.exchange(), self.routing_key());
        copy.properties = self.properties();
        copy.headers = self.headers();
        copy.body(self.body().to_vec())
    }

    /// The same message with changes, for a [post-processor](crate::transform::PostProcessor).
    #[must_use]
    pub fn edit(self, change: impl FnOnce(&mut Publication)) -> Self {
        let (mut content, redelivered) = (self.to_publication(), self.redelivered());
        change(&mut content);
        self.with(Arc::new(Owned { content, redelivered }), Some(self.received().clone()))
    }

    /// A message of its own with a part of this body, for a
    /// [splitter](crate::transform::Splitter). `None` if the part is out of bounds.
    pub fn slice(&self, part: Range<usize>) -> Option<Self> {
        self.body().get(part.clone())?;
        let whole = self.content.delivery.clone();
        Some(self.with(Arc::new(View { whole, body: part, route: None }), None))
    }

    /// The message before any edit.
    pub(crate) fn as_received(&self) -> Self {
        self.with(self.received().clone(), None)
    }

    /// What a post-processor made of this message, in its place.
    pub(crate) fn replaced_by(&self, other: &Self) -> Self {
        self.with(other.content.delivery.clone(), Some(self.received().clone()))
    }

    /// An item of this batch, which stands by itself in the batch's queue.
    pub(crate) fn item(&self, item: &Self) -> Self {
        self.with(item.content.delivery.clone(), None)
    }

    fn received(&self) -> &Arc<dyn Delivery> {
        self.content.received.as_ref().unwrap_or(&self.content.delivery)
    }

    fn with(&self, delivery: Arc<dyn Delivery>, received: Option<Arc<dyn Delivery>>) -> Self {
        let content = Content { delivery, received, queue: self.content.queue.clone() };
        Self { content: Arc::new(content), attempt: self.attempt }
    }

    /// How often a quorum queue has had it back. On a first delivery, that header is the producer's.
    pub(crate) fn returns(&self) -> i64 {
        let count = self.redelivered().then(|| self.header("x-delivery-count")?.as_i64());
        count.flatten().unwrap_or(0)
    }

    /// Moves on to the next attempt in place.
    pub(crate) fn retry(&mut self) {
        self.attempt += 1;
        self.received().note_retry();
    }

    pub(crate) fn defect(&self) -> Option<&str> {
        self.content.delivery.defect()
    }

    /// The same for each delivery of a message, to any release, and rarely for two messages.
    pub(crate) fn fingerprint(&self) -> u64 {
        let (received, mut parts) = (self.received(), Vec::new());
        let mut add =
            |part: &[u8]| parts.extend((part.len() as u32).to_be_bytes().iter().chain(part));
        let Properties { message_id, correlation_id, timestamp, .. } = received.properties();
        for text in [self.queue(), received.routing_key()] {
            add(text.as_bytes());
        }
        for id in [message_id, correlation_id, timestamp.map(|time| time.to_string())] {
            add(id.unwrap_or_default().as_bytes());
        }
        // Brokers and copies change the headers with `x-`, and may widen a number.
        for (name, value) in received.headers().iter().filter(|(name, _)| !name.starts_with("x-")) {
            let number = value.as_i64().map(i64::to_be_bytes);
            add(name.as_bytes());
            add(number.as_ref().map_or(value.as_str().unwrap_or_default().as_bytes(), |n| n));
        }
        murmur3::murmur3_x64_128(&mut Read::chain(&parts[..], received.body()), 0).unwrap_or(0)
            as u64
    }
}

/// The message as it would be delivered from the queue that its routing key names, for trying a
/// handler by itself.
impl From<Publication> for Message {
    fn from(content: Publication) -> Self {
        let queue = content.routing_key.as_str().into();
        Self::new(Arc::new(Owned { content, redelivered: false }), queue)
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

#[cfg(test)]
mod tests {
    use super::*;

    /// It is in the name of a queue on the broker, which processes of any release share.
    #[test]
    fn the_fingerprint_never_changes_and_goes_by_what_the_producer_set() {
        let order = || Publication::to_queue("orders").header("tenant", 7).body("{}");
        let of = |content: Publication| Message::from(content).fingerprint();
        assert_eq!(of(order()), 0x78c746640bef0f76);
        assert_eq!(of(order().header("x-delivery-count", 3).header("tenant", 7_i64)), of(order()));
        assert_ne!(of(order().header("tenant", 8)), of(order()));
    }

    #[test]
    fn a_delivery_count_from_the_producer_is_not_believed() {
        let content = Publication::to_queue("orders").header("x-delivery-count", 19);
        assert_eq!(Message::from(content).returns(), 0);
    }
}

//! A delivered message, as handlers see it.

mod view;

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use view::{Owned, View};

use crate::amqp::{Properties, Publication, Table, Value};
use crate::backend::Delivery;
use crate::copies;

/// A delivered message. Cloning is cheap, and properties and headers are converted only when
/// asked for.
#[derive(Clone)]
pub struct Message {
    delivery: Arc<dyn Delivery>,
    /// What the broker sent, once the message has been edited.
    received: Option<Arc<dyn Delivery>>,
    queue: Arc<str>,
    pub(crate) attempt: u32,
}

impl Message {
    pub(crate) fn new(mut delivery: Arc<dyn Delivery>, queue: Arc<str>) -> Self {
        let mut attempt = 1;
        if let Some(past) = copies::past(&*delivery, &queue) {
            let (body, route) = (0..delivery.body().len(), Some((past.exchange, past.routing_key)));
            delivery = Arc::new(View { whole: delivery, body, route });
            attempt += past.attempts;
        }
        Self { delivery, received: None, queue, attempt }
    }

    /// The body.
    pub fn body(&self) -> &[u8] {
        self.delivery.body()
    }

    /// The queue that it came from.
    pub fn queue(&self) -> &str {
        &self.queue
    }

    /// The exchange that it was first published to, also after a delayed retry or a replay.
    pub fn exchange(&self) -> &str {
        self.delivery.exchange()
    }

    /// The routing key that it was first published with.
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

    /// The same message with changes, for a [post-processor](crate::transform::PostProcessor).
    #[must_use]
    pub fn edit(self, change: impl FnOnce(&mut Publication)) -> Self {
        let (mut content, redelivered) = (self.to_publication(), self.redelivered());
        change(&mut content);
        let received = self.received.or(Some(self.delivery));
        Self { delivery: Arc::new(Owned { content, redelivered }), received, ..self }
    }

    /// A message of its own with a part of this body, for a
    /// [splitter](crate::transform::Splitter). `None` if the part is out of bounds.
    pub fn slice(&self, part: Range<usize>) -> Option<Self> {
        self.body().get(part.clone())?;
        let delivery = Arc::new(View { whole: self.delivery.clone(), body: part, route: None });
        Some(Self { delivery, received: None, ..self.clone() })
    }

    /// The message before any edit.
    pub(crate) fn as_received(&self) -> Self {
        let delivery = self.received.as_ref().unwrap_or(&self.delivery).clone();
        Self { delivery, received: None, ..self.clone() }
    }

    /// Makes the message stand by itself, as an item of a batch must.
    pub(crate) fn detached(self) -> Self {
        Self { received: None, ..self }
    }

    /// How often a quorum queue has had it back.
    pub(crate) fn returns(&self) -> i64 {
        self.header("x-delivery-count").and_then(|count| count.as_i64()).unwrap_or(0)
    }

    /// Moves on to the next attempt in place.
    pub(crate) fn retry(&mut self) {
        self.attempt += 1;
        self.received.as_ref().unwrap_or(&self.delivery).note_retry();
    }

    pub(crate) fn defect(&self) -> Option<&str> {
        self.delivery.defect()
    }

    /// The same for each delivery of a message to one program, and rarely for two messages.
    pub(crate) fn fingerprint(&self) -> u64 {
        let (received, mut hasher) = (self.as_received(), DefaultHasher::new());
        (self.queue(), received.properties().message_id, received.body()).hash(&mut hasher);
        hasher.finish()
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

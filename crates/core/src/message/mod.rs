//! A delivered message, as handlers see it.

pub mod headers;
mod past;
mod view;

use std::fmt;
use std::io::Read;
use std::ops::Range;
use std::sync::Arc;

pub(crate) use past::last_left_delay;
use view::View;

use crate::amqp::{Properties, Publication, Table, Value};
use crate::backend::Delivery;
use crate::backend::owned::OwnedDelivery;
use crate::backend::run::{OFFSET, Run};

/// A delivered message. Cloning is cheap, and properties and headers are converted only when
/// asked for.
#[derive(Clone)]
pub struct Message {
    source: Source,
    /// Its place in the chunk of a run.
    index: u32,
    /// What the broker sent, once the message has been edited.
    received: Option<Arc<Self>>,
    pub(crate) attempt: u32,
}

#[derive(Clone)]
enum Source {
    /// It knows its queue.
    Own(Arc<dyn Delivery>),
    /// A stream's message has no allocation of its own.
    Run(Arc<Run>),
}

impl Message {
    #[inline]
    pub(crate) fn new(delivery: Arc<dyn Delivery>, queue: &str) -> Self {
        Self::first(Source::Own(delivery), 0).with_past(queue)
    }

    #[inline]
    pub(crate) fn of_run(run: &Arc<Run>, index: u32) -> Self {
        Self::first(Source::Run(run.clone()), index).with_past(&run.stream)
    }

    #[inline]
    fn first(source: Source, index: u32) -> Self {
        Self { source, index, received: None, attempt: 1 }
    }

    #[inline]
    fn with_past(self, queue: &str) -> Self {
        let Some(past) = past::past(self.delivery(), queue) else { return self.in_queue(queue) };
        let view = View::rerouted(self, queue, Some((past.exchange, past.routing_key)));
        Self { attempt: 1 + past.attempts, ..Self::own(view) }
    }

    #[inline]
    fn in_queue(self, queue: &str) -> Self {
        if self.queue() == queue { self } else { Self::own(View::rerouted(self, queue, None)) }
    }

    fn own(delivery: impl Delivery + 'static) -> Self {
        Self::first(Source::Own(Arc::new(delivery)), 0)
    }

    /// Of a run's message, this lacks the queue, the offset and the redelivered flag.
    #[inline]
    fn delivery(&self) -> &dyn Delivery {
        match &self.source {
            Source::Own(delivery) => &**delivery,
            Source::Run(run) => run.chunk.message(self.index as usize),
        }
    }

    #[inline]
    fn run(&self) -> Option<&Run> {
        if let Source::Run(run) = &self.source { Some(run) } else { None }
    }

    /// The body.
    #[inline]
    pub fn body(&self) -> &[u8] {
        self.delivery().body()
    }

    /// The queue that it came from.
    pub fn queue(&self) -> &str {
        self.run().map_or_else(|| self.delivery().queue().unwrap_or_default(), |run| &run.stream)
    }

    /// The exchange that it was first published to, also after a delayed retry or a replay.
    pub fn exchange(&self) -> &str {
        self.delivery().exchange()
    }

    /// The routing key that it was first published with.
    pub fn routing_key(&self) -> &str {
        self.delivery().routing_key()
    }

    /// Which attempt this is, from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// Whether the broker may have delivered it before, to this consumer or another.
    pub fn redelivered(&self) -> bool {
        self.run().map_or_else(|| self.delivery().redelivered(), |run| run.redelivered)
    }

    /// The standard properties.
    pub fn properties(&self) -> Properties {
        self.delivery().properties()
    }

    /// One header.
    #[inline]
    pub fn header(&self, name: &str) -> Option<Value> {
        match self.run().filter(|_| name == OFFSET) {
            Some(run) => Some(run.offset(self.index)),
            None => self.delivery().header(name),
        }
    }

    /// All headers.
    pub fn headers(&self) -> Table {
        let mut headers = self.delivery().headers();
        headers.extend(self.run().map(|run| (OFFSET.into(), run.offset(self.index))));
        headers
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
        let edited =
            Self::own(OwnedDelivery { content, redelivered, queue: Some(self.queue().into()) });
        Self { attempt: self.attempt, received: Some(self.into_received()), ..edited }
    }

    /// A message of its own with a part of this body, for a
    /// [splitter](crate::transform::Splitter). `None` if the part is out of bounds.
    pub fn slice(&self, part: Range<usize>) -> Option<Self> {
        self.body().get(part.clone())?;
        Some(Self { attempt: self.attempt, ..Self::own(View::part(self.clone(), part)) })
    }

    /// The message so many `places` further on in its run. Any message is 0 places from itself.
    #[inline]
    pub(crate) fn later(&self, places: usize) -> Self {
        Self { index: self.index + places as u32, ..self.clone() }
    }

    /// The message before any edit.
    pub(crate) fn as_received(&self) -> &Self {
        self.received.as_deref().unwrap_or(self)
    }

    /// What a post-processor made of this message, in its place.
    pub(crate) fn replaced_by(&self, other: &Self) -> Self {
        Self { received: Some(self.clone().into_received()), ..self.item(other) }
    }

    /// An item of this batch, which stands by itself in the batch's queue.
    pub(crate) fn item(&self, item: &Self) -> Self {
        Self { received: None, attempt: self.attempt, ..item.clone().in_queue(self.queue()) }
    }

    fn into_received(mut self) -> Arc<Self> {
        self.received.take().unwrap_or_else(|| Arc::new(self))
    }

    /// How often a quorum queue has had it back. On a first delivery, that header is the producer's.
    pub(crate) fn returns(&self) -> i64 {
        let count = self.redelivered().then(|| self.header("x-delivery-count")?.as_i64());
        count.flatten().unwrap_or(0)
    }

    /// Moves on to the next attempt in place.
    pub(crate) fn retry(&mut self) {
        self.attempt += 1;
        self.as_received().delivery().note_retry();
    }

    #[inline]
    pub(crate) fn defect(&self) -> Option<&str> {
        self.delivery().defect()
    }

    /// The same for each delivery of a message, to any release, and rarely for two messages.
    pub(crate) fn fingerprint(&self) -> u64 {
        let (received, mut parts) = (self.as_received(), Vec::new());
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
            let number = match *value {
                Value::Bool(flag) => Some(flag.into()),
                Value::Timestamp(seconds) => Some(seconds.cast_signed()),
                _ => value.as_i64(),
            };
            let number = number.map(i64::to_be_bytes);
            add(name.as_bytes());
            add(number.as_ref().map_or(value.as_bytes().unwrap_or_default(), |n| n));
        }
        murmur3::murmur3_x64_128(&mut Read::chain(&parts[..], received.body()), 0).unwrap_or(0)
            as u64
    }
}

/// The message as it would be delivered from the queue that its routing key names, for trying a
/// handler by itself.
impl From<Publication> for Message {
    fn from(content: Publication) -> Self {
        let queue = content.routing_key.clone();
        Self::own(OwnedDelivery { queue: Some(queue.clone()), ..content.into() }).with_past(&queue)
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
        let kinds = |n: u8| [Value::Bool(n > 0), Value::Timestamp(n.into()), Value::Bytes(vec![n])];
        for (one, other) in kinds(0).into_iter().zip(kinds(1)) {
            assert_ne!(of(order().header("id", one)), of(order().header("id", other)));
        }
    }

    #[test]
    fn a_delivery_count_from_the_producer_is_not_believed() {
        let content = Publication::to_queue("orders").header("x-delivery-count", 19);
        assert_eq!(Message::from(content).returns(), 0);
    }
}

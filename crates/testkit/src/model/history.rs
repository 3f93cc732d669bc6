//! What the broker remembers for the test's sake alone.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use leveret_core::amqp::{Publication, Value};
use leveret_core::parked::headers;
use tokio::time::Instant;

use super::{Model, QueueId, message::Message};
use crate::{ChannelId, Fate, Logged, MessageId, Operation};

/// One more than an index into [`History::trails`].
pub(super) type TrailId = NonZeroU32;

/// The story of a message in one of the queues that it was routed to.
#[derive(Clone)]
pub(crate) struct Trail {
    pub(crate) queue: String,
    pub(crate) deliveries: u32,
    pub(crate) delayed_retries: u32,
    pub(crate) retries_in_place: Arc<AtomicU32>,
    pub(crate) fate: Option<Fate>,
}

/// The container has published a copy of a delivery, so its ack does not mean success.
pub(super) enum Copied {
    Parked(Fate),
    Delayed,
}

pub(crate) struct History {
    pub(crate) enabled: bool,
    pub(crate) wire_log: Vec<Logged>,
    pub(crate) violations: Vec<String>,
    messages: BTreeMap<MessageId, Vec<TrailId>>,
    trails: Vec<Trail>,
}

impl History {
    pub(super) fn new() -> Self {
        Self {
            enabled: true,
            wire_log: Vec::new(),
            violations: Vec::new(),
            messages: BTreeMap::new(),
            trails: Vec::new(),
        }
    }

    pub(super) fn log(&mut self, at: Instant, channel: ChannelId, operation: &Operation) {
        if self.enabled {
            self.wire_log.push(Logged { at, channel, operation: operation.clone() });
        }
    }

    pub(super) fn publish(&mut self, id: MessageId) {
        if self.enabled {
            self.messages.insert(id, Vec::new());
        }
    }

    pub(super) fn follow(&mut self, id: MessageId, queue: &str) -> Option<TrailId> {
        let trails = self.messages.get_mut(&id)?;
        let trail = TrailId::new(u32::try_from(self.trails.len() + 1).ok()?)?;
        trails.push(trail);
        let queue = queue.into();
        self.trails.push(Trail {
            queue,
            deliveries: 0,
            delayed_retries: 0,
            retries_in_place: Arc::default(),
            fate: None,
        });
        Some(trail)
    }

    /// None if the message was published while history was off.
    pub(crate) fn trails(&self, id: MessageId) -> Option<Vec<Trail>> {
        Some(self.messages.get(&id)?.iter().map(|id| self.trails[index(*id)].clone()).collect())
    }

    fn trail(&mut self, message: &Message) -> Option<&mut Trail> {
        Some(&mut self.trails[index(message.trail?)])
    }

    /// Counts a delivery, and gives the count that its retries add to.
    #[inline]
    pub(super) fn delivered(&mut self, message: &Message) -> Option<Arc<AtomicU32>> {
        let trail = self.trail(message)?;
        trail.deliveries += 1;
        Some(trail.retries_in_place.clone())
    }

    #[inline]
    pub(super) fn acked(&mut self, message: &Message, copied: Option<Box<Copied>>) {
        match copied.map(|copied| *copied) {
            None => self.end(message, Fate::Acked),
            Some(Copied::Parked(fate)) => self.end(message, fate),
            Some(Copied::Delayed) => {}
        }
    }

    /// A lost ack can leave a delayed copy beside its original. The first to end decides.
    #[inline]
    pub(super) fn end(&mut self, message: &Message, fate: Fate) {
        if let Some(trail) = self.trail(message) {
            trail.fate.get_or_insert(fate);
        }
    }
}

fn index(id: TrailId) -> usize {
    id.get() as usize - 1
}

impl Model {
    /// If `copy`, which is about to enter the queue `to`, is the container's copy of an unacked
    /// delivery, notes that on the oldest one that fits.
    pub(super) fn link_copy(&mut self, to: QueueId, copy: &mut Message) -> Option<()> {
        let content = &copy.content;
        let source = content.headers.get(headers::QUEUE).filter(|_| self.history.enabled)?;
        let source = *self.queue_ids.get(source.as_str()?)?;
        let (original, copied) = (self.channels.values_mut())
            .flat_map(|channel| channel.unacked.iter_mut())
            .filter(|(_, unacked)| unacked.queue == source && unacked.copied.is_none())
            .filter_map(|(_, unacked)| Some((unacked.message.as_ref()?, &mut unacked.copied)))
            .filter(|(original, _)| is_copy(content, &original.content))
            .min_by_key(|(original, _)| original.position)?;
        let target = &self.queues[&to];
        // A parked copy may still carry the header of an earlier retry, so the queue decides.
        let comes_back = target.rules.dead_letter_exchange.is_some()
            && (target.rules.message_ttl.is_some() || content.properties.expiration.is_some());
        if comes_back && content.headers.contains_key(headers::RETRY) {
            *copied = Some(Box::new(Copied::Delayed));
            (copy.trail, copy.delayed) = (original.trail, true);
            self.history.trail(original)?.delayed_retries += 1;
        } else {
            let reason = content.headers.get(headers::REASON).and_then(Value::as_str);
            let attempts = content.headers.get(headers::ATTEMPTS).and_then(Value::as_i64);
            *copied = Some(Box::new(Copied::Parked(Fate::Parked {
                queue: target.declared.name.clone(),
                reason: reason.unwrap_or_default().into(),
                attempts: attempts.and_then(|n| n.try_into().ok()).unwrap_or(0),
            })));
        }
        Some(())
    }
}

/// The container may drop headers and rewrite `x-` ones, but alters no other.
fn is_copy(copy: &Publication, original: &Publication) -> bool {
    let kept = |(name, value): (&String, &Value)| {
        name.starts_with("x-") || copy.headers.get(name).is_none_or(|copied| copied == value)
    };
    copy.body == original.body
        && copy.properties.message_id == original.properties.message_id
        && copy.properties.correlation_id == original.properties.correlation_id
        && original.headers.iter().all(kept)
}

//! Expiry, length limits, and where a message goes when its queue gives it up.

use std::sync::Arc;
use std::time::SystemTime;

use leveret_core::amqp::{Publication, Table, Value};
use tokio::time::Instant;

use super::{Event, Model, QueueId, message::Message, routing::routing_keys};
use crate::{Cause, Fate, Version};

impl Model {
    /// Removes messages from the head while they are `expired`. False if none are left.
    pub(super) fn expire_head(
        &mut self,
        id: QueueId,
        expired: impl Fn(Instant, Instant) -> bool,
    ) -> bool {
        while let Some(head) = self.queues[&id].ready.head() {
            if !head.expires.is_some_and(|at| expired(at, self.now)) {
                return true;
            }
            self.give_up_head(id, Cause::Expired);
        }
        false
    }

    /// Gives up what the queue may not keep, and sets the timer for its new head.
    pub(super) fn shed(&mut self, id: QueueId) {
        while self.expire_head(id, |expires, now| expires <= now)
            && let Some(queue) = self.queues.get_mut(&id)
        {
            if !queue.must_drop_head() {
                if let Some(at) = queue.ready.head().and_then(|head| head.expires) {
                    self.timers.set_by(&mut queue.head_timer, at, Event::HeadExpires(id));
                }
                return;
            }
            self.give_up_head(id, Cause::MaxLength);
        }
    }

    pub(super) fn head_expired(&mut self, id: QueueId) {
        if let Some(queue) = self.queues.get_mut(&id) {
            self.timers.clear(&mut queue.head_timer);
            self.stir(id);
        }
    }

    pub(super) fn give_up_head(&mut self, id: QueueId, cause: Cause) {
        if let Some(head) = self.queues.get_mut(&id).and_then(|queue| queue.ready.pop()) {
            self.dead_letter(id, &head, cause);
        }
    }

    pub(super) fn dead_letter(&mut self, from: QueueId, message: &Message, cause: Cause) {
        let Some(letter) = self.letter(from, message, cause) else {
            return self.history.end(message, Fate::Dropped(cause));
        };
        let mut targets = self.route(&letter);
        targets.retain(|id| !is_cycle(&letter, &self.queues[id].declared.name));
        // A retry whose delay is over is still the message that the test follows.
        let trail = message.trail.filter(|_| message.delayed && cause == Cause::Expired);
        let letter = Message { has_died: true, trail, ..Message::new(Arc::new(letter)) };
        targets.retain(|id| self.enqueue(*id, letter.clone()));
        match targets.first() {
            None => self.history.end(message, Fate::Dropped(cause)),
            Some(_) if trail.is_some() => {}
            Some(id) => {
                let queue = self.queues[id].declared.name.clone();
                self.history.end(message, Fate::DeadLettered { queue, cause });
            }
        }
    }

    /// The message as its queue's dead-letter exchange gets it, if there is one.
    fn letter(&self, from: QueueId, message: &Message, cause: Cause) -> Option<Publication> {
        let queue = self.queues.get(&from)?;
        let exchange = queue.rules.dead_letter_exchange.clone()?;
        let mut letter = Publication::clone(&message.content);
        let since_4 = self.version >= Version::V4_2;
        if since_4 && !message.has_died {
            letter.headers.remove("x-death");
        }
        let reason = match cause {
            Cause::Expired => "expired",
            Cause::MaxLength => "maxlen",
            Cause::DeliveryLimit => "delivery_limit",
            _ => "rejected",
        };
        let (started, wall) = self.epoch;
        let time = (wall + (self.now - started)).duration_since(SystemTime::UNIX_EPOCH);
        let mut death = Table::from([
            ("queue".into(), queue.declared.name.as_str().into()),
            ("reason".into(), reason.into()),
            ("exchange".into(), letter.exchange.as_str().into()),
        ]);
        for (name, value) in &death {
            if !letter.headers.contains_key("x-death") {
                letter.headers.insert(format!("x-first-death-{name}"), value.clone());
            }
            if since_4 {
                letter.headers.insert(format!("x-last-death-{name}"), value.clone());
            }
        }
        let keys = Value::Array(routing_keys(&letter).map(Into::into).collect());
        death.insert("routing-keys".into(), keys);
        death.insert("time".into(), Value::Timestamp(time.unwrap_or_default().as_secs()));
        if let Some(expiration) = letter.properties.expiration.take() {
            death.insert("original-expiration".into(), expiration.into());
        }
        record(&mut letter.headers, death);
        letter.exchange = exchange;
        if let Some(key) = &queue.rules.dead_letter_key {
            letter.routing_key.clone_from(key);
            if !since_4 {
                letter.headers.remove("CC");
            }
        }
        Some(letter)
    }
}

/// Puts `death` first in `x-death`, which has one entry for each queue and reason.
fn record(headers: &mut Table, death: Table) {
    let mut all: Vec<Table> = deaths(headers).cloned().collect();
    let same = |old: &Table| ["queue", "reason"].iter().all(|key| old.get(*key) == death.get(*key));
    let mut entry = all.iter().position(same).map_or(death, |index| all.remove(index));
    let count = entry.get("count").and_then(Value::as_i64).unwrap_or(0);
    entry.insert("count".into(), count.saturating_add(1).into());
    all.insert(0, entry);
    headers.insert("x-death".into(), Value::Array(all.into_iter().map(Value::Table).collect()));
}

fn deaths(headers: &Table) -> impl Iterator<Item = &Table> {
    let entries = match headers.get("x-death") {
        Some(Value::Array(entries)) => entries.as_slice(),
        _ => &[],
    };
    entries.iter().filter_map(|entry| if let Value::Table(t) = entry { Some(t) } else { None })
}

/// Whether the message has died in `queue` before, and nobody has rejected it since.
fn is_cycle(letter: &Publication, queue: &str) -> bool {
    let is = |death: &Table, key, text| death.get(key).and_then(Value::as_str) == Some(text);
    deaths(&letter.headers)
        .take_while(|death| !is(death, "reason", "rejected"))
        .any(|death| is(death, "queue", queue))
}

//! Consumers, and which of them gets the next message.

use std::cmp::Reverse;
use std::num::NonZeroU16;
use std::sync::Arc;

use leveret_core::amqp::Value;
use leveret_core::backend::{Delivery, End, Result, Subscribe};
use tokio::sync::mpsc;

use super::message::MemoryDelivery;
use super::refusal::{ACCESS_REFUSED, NOT_ALLOWED, NOT_IMPLEMENTED, Resource};
use super::{ConsumerId, Event, Model, QueueId, queue::QueueState, settle::Unacked};
use crate::{ChannelId, Permission, Version};

/// What a quorum queue makes of "no prefetch".
const QUORUM_PREFETCH: usize = 2000;

/// What the broker sends to a subscription.
pub(crate) enum Parcel {
    Deliveries(Vec<Arc<dyn Delivery>>),
    End(End),
}

pub(crate) type Feed = mpsc::UnboundedReceiver<Parcel>;
type Outlet = mpsc::UnboundedSender<Parcel>;

pub(crate) struct Consumer {
    pub(crate) request: Subscribe,
    pub(crate) channel: ChannelId,
    pub(super) queue: QueueId,
    pub(crate) prefetch: Option<NonZeroU16>,
    pub(crate) unacked: usize,
    /// Its tags whose messages the queue took back. It gets nothing until they are settled.
    pub(super) timed_out: usize,
    priority: i64,
    in_line: bool,
    pub(super) outlet: Outlet,
}

impl Model {
    pub(super) fn subscribe(&mut self, on: ChannelId, request: Subscribe) -> Result<Feed> {
        let tag = &request.consumer_tag;
        if self.find_consumer(on, tag).is_some() {
            let error = NOT_ALLOWED.because(format_args!("attempt to reuse consumer tag '{tag}'"));
            return Err(self.violation(error));
        }
        let (channel, resource) = (&self.channels[&on], Resource::Queue(&request.queue));
        self.check_access(channel.connection, Permission::Consume, resource)?;
        let queue_id = self.find_queue(channel.connection, &request.queue)?;
        let queue = &self.queues[&queue_id];
        if queue.rules.quorum && channel.global_prefetch.is_some() {
            let reason = format_args!("{resource} does not support global qos");
            return Err(NOT_IMPLEMENTED.because(reason));
        }
        let first = queue.consumers.first().map(|id| &self.consumers[id]);
        let taken = first.is_some_and(|first| first.request.exclusive || request.exclusive);
        if !queue.rules.quorum && (taken || request.exclusive && queue.rules.single_active) {
            return Err(ACCESS_REFUSED.because(format_args!("{resource} in exclusive use")));
        }
        let (outlet, feed) = mpsc::unbounded_channel();
        let consumer = Consumer {
            priority: request.arguments.get("x-priority").and_then(Value::as_i64).unwrap_or(0),
            request,
            channel: on,
            queue: queue_id,
            prefetch: channel.prefetch,
            unacked: 0,
            timed_out: 0,
            in_line: false,
            outlet,
        };
        let id = ConsumerId(self.new_id());
        self.attach((on, id, queue_id), &consumer.request)?;
        self.consumers.insert(id, consumer);
        self.channel(on).consumers.push(id);
        self.queues.entry(queue_id).and_modify(|queue| queue.consumers.push(id));
        self.touch(queue_id);
        self.line_up(id);
        Ok(feed)
    }

    pub(super) fn cancel(&mut self, on: ChannelId, tag: &str) {
        if let Some(id) = self.find_consumer(on, tag) {
            self.end_consumer(id, End::Cancelled);
        }
    }

    fn find_consumer(&self, on: ChannelId, tag: &str) -> Option<ConsumerId> {
        let mut ids = self.channels[&on].consumers.iter().copied();
        ids.find(|id| self.consumers[id].request.consumer_tag == tag)
    }

    pub(crate) fn end_consumer(&mut self, id: ConsumerId, end: End) {
        if let Some(outlet) = self.remove_consumer(id) {
            self.ship(outlet, Parcel::End(end));
        }
    }

    /// Its deliveries stay unacked on its channel.
    pub(super) fn remove_consumer(&mut self, id: ConsumerId) -> Option<Outlet> {
        let consumer = self.consumers.remove(&id)?;
        self.channel(consumer.channel).consumers.retain(|other| *other != id);
        if let Some(queue) = self.queues.get_mut(&consumer.queue) {
            queue.consumers.retain(|other| *other != id);
            queue.line.retain(|(_, other)| *other != id);
            if queue.rules.quorum && consumer.unacked > 0 {
                queue.leaving.insert(id, consumer.unacked);
            }
            if queue.consumers.is_empty() && queue.declared.auto_delete {
                self.delete_queue(consumer.queue);
            } else {
                self.touch(consumer.queue);
                self.stir(consumer.queue);
            }
        }
        Some(consumer.outlet)
    }

    pub(super) fn ship(&mut self, outlet: Outlet, parcel: Parcel) {
        // Nobody reads a dropped subscription, and the broker cannot know.
        self.tell_client(move || drop(outlet.send(parcel)));
    }

    /// Gives a consumer that may have room a turn, behind its equals.
    pub(super) fn line_up(&mut self, id: ConsumerId) {
        let Some(consumer) = self.consumers.get_mut(&id) else { return };
        let (queue_id, priority) = (consumer.queue, consumer.priority);
        if let Some(queue) = self.queues.get_mut(&queue_id).filter(|_| !consumer.in_line) {
            let place = queue.line.partition_point(|(other, _)| *other >= priority);
            queue.line.insert(place, (priority, id));
            consumer.in_line = true;
        }
        self.stir(queue_id);
    }

    pub(super) fn line_up_all(&mut self, on: ChannelId) {
        for id in self.channel(on).consumers.clone() {
            self.line_up(id);
        }
    }

    /// Has the queue served once the present request is through.
    pub(super) fn stir(&mut self, id: QueueId) {
        if let Some(queue) = self.queues.get_mut(&id).filter(|queue| !queue.stirred) {
            queue.stirred = true;
            self.stirred.push(id);
        }
    }

    pub(super) fn serve_stirred(&mut self) {
        while let Some(id) = self.stirred.pop() {
            if let Some(queue) = self.queues.get_mut(&id) {
                queue.stirred = false;
                self.serve(id);
            }
        }
    }

    /// Delivers all that the consumers have room for, then applies the queue's limits.
    pub(super) fn serve(&mut self, id: QueueId) {
        if self.queues[&id].log.is_some() {
            return self.serve_stream(id);
        }
        // A message that expires this very moment may still go out, as with a TTL of 0.
        while self.expire_head(id, |expires, now| expires < now)
            && let Some((consumer, count)) = self.next_turn(id)
        {
            self.deliver(consumer, count);
        }
        self.shed(id);
    }

    /// Who is next, and how many messages it may take before anyone else's turn.
    fn next_turn(&mut self, id: QueueId) -> Option<(ConsumerId, usize)> {
        let queue = &self.queues[&id];
        let quorum = queue.rules.quorum;
        if queue.rules.single_active {
            let active = self.active_consumer(queue)?;
            return Some((active, self.room(active, quorum))).filter(|(_, room)| *room > 0);
        }
        loop {
            let line = &mut self.queues.get_mut(&id)?.line;
            let (priority, consumer) = line.pop_front()?;
            let alone = line.front().is_none_or(|(next, _)| *next < priority);
            self.consumers.get_mut(&consumer)?.in_line = false;
            let room = self.room(consumer, quorum);
            let count = if alone { room } else { room.min(1) };
            if count > 0 {
                return Some((consumer, count));
            }
        }
    }

    /// The one consumer that a single-active-consumer queue serves.
    fn active_consumer(&self, queue: &QueueState) -> Option<ConsumerId> {
        let all = || queue.consumers.iter().map(|id| (*id, &self.consumers[id]));
        let mut able = all().filter(|(_, consumer)| consumer.timed_out == 0);
        if !queue.rules.quorum || self.version == Version::V3_10 {
            return able.next().map(|(id, _)| id);
        }
        // A higher priority takes over, once its forerunner has settled everything.
        let (best, _) = able.min_by_key(|(_, consumer)| Reverse(consumer.priority))?;
        all().all(|(id, consumer)| id == best || consumer.unacked == 0).then_some(best)
    }

    pub(super) fn room(&self, id: ConsumerId, quorum: bool) -> usize {
        let consumer = &self.consumers[&id];
        let channel = &self.channels[&consumer.channel];
        let size = |limit: NonZeroU16| usize::from(limit.get());
        let unlimited = if quorum { QUORUM_PREFETCH } else { usize::MAX };
        let own = consumer.prefetch.map_or(unlimited, size) - consumer.unacked;
        match channel.global_prefetch {
            _ if consumer.timed_out > 0 => 0,
            Some(limit) if !quorum => own.min(size(limit).saturating_sub(channel.unacked.len())),
            _ => own,
        }
    }

    pub(super) fn deliver(&mut self, id: ConsumerId, count: usize) {
        let consumer = self.consumers.get_mut(&id).expect("it has the turn");
        let queue = self.queues.get_mut(&consumer.queue).expect("it has a consumer");
        let channel = self.channels.get_mut(&consumer.channel).expect("it has a consumer");
        let (quorum, since_4_3) = (queue.rules.quorum, self.version >= Version::V4_3);
        let timeout = queue.rules.ack_timeout.unwrap_or(self.ack_timeout);
        let deadline = self.now.checked_add(timeout).filter(|_| quorum || !since_4_3);
        let name = Arc::<str>::from(queue.declared.name.as_str());
        let mut deliveries: Vec<Arc<dyn Delivery>> =
            Vec::with_capacity(count.min(queue.ready.len()));
        while deliveries.len() < count
            && queue.ready.head().is_some_and(|head| head.expires.is_none_or(|at| at >= self.now))
            && let Some(message) = queue.ready.pop()
        {
            channel.last_tag += 1;
            deliveries.push(Arc::new(MemoryDelivery {
                queue: name.clone(),
                tag: channel.last_tag,
                redelivered: message.returns > 0,
                delivery_count: if quorum { message.failures } else { 0 },
                acquired_count: if quorum && since_4_3 { message.returns } else { 0 },
                content: message.content.clone(),
                retries: self.history.delivered(&message),
            }));
            channel.unacked.push(channel.last_tag, Unacked::new(message, consumer, id, deadline));
        }
        consumer.unacked += deliveries.len();
        queue.unacked += deliveries.len();
        if let Some(deadline) = deadline {
            self.timers.set_by(&mut channel.ack_timer, deadline, Event::AckDue(consumer.channel));
        }
        let outlet = consumer.outlet.clone();
        self.ship(outlet, Parcel::Deliveries(deliveries));
        if self.room(id, quorum) > 0 {
            self.line_up(id);
        }
    }
}

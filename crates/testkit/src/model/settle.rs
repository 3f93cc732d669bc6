//! Acks, rejections, transactions and the ack timeout.

use std::collections::btree_map::Entry;
use std::mem;
use std::sync::Arc;

use leveret_core::amqp::Publication;
use leveret_core::backend::{End, Result, Settlement, Tx};
use tokio::time::Instant;

use super::refusal::PRECONDITION_FAILED;
use super::{ConsumerId, Event, Model, Parcel, QueueId};
use super::{consume::Consumer, history::Copied, message::Message, queue::Place};
use crate::{Cause, ChannelId, Fate, Version};

/// A delivery that the broker has not seen settled.
pub(crate) struct Unacked {
    /// None once a timeout has given it back to its queue.
    pub(super) message: Option<Message>,
    pub(super) queue: QueueId,
    consumer: ConsumerId,
    deadline: Option<Instant>,
    /// What the next commit will do with it.
    uncommitted: Option<Verdict>,
    pub(super) copied: Option<Box<Copied>>,
}

impl Unacked {
    pub(super) fn new(
        message: Message,
        to: &Consumer,
        consumer: ConsumerId,
        deadline: Option<Instant>,
    ) -> Self {
        let (message, queue) = (Some(message), to.queue);
        Self { message, queue, consumer, deadline, uncommitted: None, copied: None }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Verdict {
    Ack,
    HandBack,
    Requeue,
    Reject,
    /// The channel has ended.
    Abandon,
    /// The queue has stopped waiting.
    TimeOut,
}

/// What waits for a commit.
#[derive(Default)]
pub(super) struct Transaction {
    pub(super) published: Vec<Arc<Publication>>,
    settled: Vec<u64>,
}

impl Model {
    pub(super) fn settle(&mut self, on: ChannelId, settlement: Settlement) -> Result<()> {
        let (mut tag, verdict) = match settlement {
            Settlement::Ack(tag) | Settlement::AckUpTo(tag) => (tag, Verdict::Ack),
            Settlement::HandBack(tag) => (tag, Verdict::HandBack),
            Settlement::Requeue(tag) => (tag, Verdict::Requeue),
            Settlement::Reject(tag) => (tag, Verdict::Reject),
        };
        if settlement == Settlement::AckUpTo(0) {
            self.history.violations.push("a cumulative ack of tag 0 acked everything".into());
            tag = u64::MAX;
        } else if self.channel(on).unacked.get_mut(tag).is_none_or(|u| u.uncommitted.is_some()) {
            let error = PRECONDITION_FAILED.because(format_args!("unknown delivery tag {tag}"));
            return Err(self.violation(error));
        }
        let cumulative = matches!(settlement, Settlement::AckUpTo(_));
        let channel = self.channel(on);
        if let Some(transaction) = &mut channel.transaction {
            let mut hold = |(tag, unacked): (u64, &mut Unacked)| {
                if unacked.uncommitted.is_none() {
                    unacked.uncommitted = Some(verdict);
                    transaction.settled.push(tag);
                }
            };
            if cumulative {
                channel.unacked.iter_mut().take_while(|(other, _)| *other <= tag).for_each(hold);
            } else if let Some(unacked) = channel.unacked.get_mut(tag) {
                hold((tag, unacked));
            }
            return Ok(());
        }
        if cumulative {
            self.ack_up_to(on, tag);
        } else if let Some(unacked) = channel.unacked.remove(tag) {
            self.finish(unacked, verdict);
        }
        self.reopen_global_window(on);
        Ok(())
    }

    /// Like [`Self::finish`] for each tag, but frees a run of one consumer's slots in one step.
    fn ack_up_to(&mut self, on: ChannelId, tag: u64) {
        let mut window = mem::take(&mut self.channel(on).unacked);
        let mut run: Option<(ConsumerId, QueueId, usize)> = None;
        while let Some(unacked) = window.pop_up_to(tag) {
            match (&mut run, &unacked.message) {
                (_, None) => self.finish(unacked, Verdict::Ack),
                (Some((consumer, _, count)), Some(message)) if *consumer == unacked.consumer => {
                    self.history.acked(message, unacked.copied);
                    *count += 1;
                }
                _ => {
                    if let Some(run) = run.replace((unacked.consumer, unacked.queue, 0)) {
                        self.free(run);
                    }
                    self.finish(unacked, Verdict::Ack);
                }
            }
        }
        if let Some(run) = run {
            self.free(run);
        }
        self.channel(on).unacked = window;
    }

    fn reopen_global_window(&mut self, on: ChannelId) {
        if self.channel(on).global_prefetch.is_some() {
            self.line_up_all(on);
        }
    }

    pub(super) fn finish(&mut self, unacked: Unacked, verdict: Verdict) {
        let Unacked { message, queue, consumer, copied, .. } = unacked;
        let Some(message) = message else {
            self.consumers.entry(consumer).and_modify(|consumer| consumer.timed_out -= 1);
            return self.line_up(consumer);
        };
        self.free((consumer, queue, 1));
        match verdict {
            Verdict::Ack => self.history.acked(&message, copied),
            Verdict::Reject => self.dead_letter(queue, &message, Cause::Rejected),
            _ => self.requeue(queue, message, verdict),
        }
    }

    fn free(&mut self, (consumer, queue, count): (ConsumerId, QueueId, usize)) {
        if let Some(queue) = self.queues.get_mut(&queue) {
            queue.unacked -= count;
            if let Entry::Occupied(mut left) = queue.leaving.entry(consumer) {
                *left.get_mut() -= count;
                if *left.get() == 0 {
                    left.remove();
                }
            }
        }
        if let Some(state) = self.consumers.get_mut(&consumer) {
            state.unacked -= count;
            self.line_up(consumer);
        }
    }

    fn requeue(&mut self, id: QueueId, mut message: Message, verdict: Verdict) {
        let Some(queue) = self.queues.get_mut(&id) else {
            return self.history.end(&message, Fate::Dropped(Cause::QueueDeleted));
        };
        if queue.log.is_some() {
            return;
        }
        let failed = matches!(verdict, Verdict::Requeue | Verdict::Abandon);
        let counts = failed || self.version < Version::V4_3;
        message.returns = message.returns.saturating_add(1);
        message.failures = message.failures.saturating_add(counts.into());
        let place = match queue.rules.delivery_limit {
            _ if !queue.rules.quorum => Place::Original,
            Some(limit) if message.failures > limit => {
                return self.dead_letter(id, &message, Cause::DeliveryLimit);
            }
            None if matches!(verdict, Verdict::HandBack | Verdict::Requeue) => Place::Back,
            _ => Place::BehindReturned,
        };
        queue.ready.insert(message, &place);
        // A classic queue keeps its length before it delivers again, and a quorum queue after.
        while !self.queues[&id].rules.quorum && self.queues[&id].must_drop_head() {
            self.give_up_head(id, Cause::MaxLength);
        }
        self.stir(id);
    }

    pub(super) fn transact(&mut self, on: ChannelId, step: Tx) -> Result<()> {
        let channel = self.channel(on);
        let transaction = match (step, &mut channel.transaction) {
            (Tx::Select, transaction) if !channel.confirms => {
                transaction.get_or_insert_default();
                return Ok(());
            }
            (Tx::Select, _) => Err("cannot switch from confirm to tx mode"),
            (_, None) => Err("channel is not transactional"),
            (_, Some(transaction)) => Ok(mem::take(transaction)),
        };
        let Transaction { published, settled } =
            transaction.map_err(|reason| self.violation(PRECONDITION_FAILED.because(reason)))?;
        let nacked = published.into_iter().filter(|message| self.publish(message).nacked).count();
        for tag in settled {
            if let Some(unacked) = self.channel(on).unacked.remove(tag)
                && let Some(verdict) = unacked.uncommitted
            {
                self.finish(unacked, verdict);
            }
        }
        self.reopen_global_window(on);
        if nacked > 0 { Err(PRECONDITION_FAILED.because("partial tx completion")) } else { Ok(()) }
    }

    pub(super) fn check_ack_timeout(&mut self, on: ChannelId) {
        let Some(channel) = self.channels.get_mut(&on) else { return };
        self.timers.clear(&mut channel.ack_timer);
        let mut late = Vec::new();
        for (tag, unacked) in channel.unacked.iter_mut() {
            match unacked.deadline {
                Some(at) if at <= self.now => late.push((tag, unacked.queue)),
                Some(at) => self.timers.set_by(&mut channel.ack_timer, at, Event::AckDue(on)),
                None => {}
            }
        }
        if self.version >= Version::V4_3 {
            late.into_iter().for_each(|(tag, _)| self.take_back(on, tag));
        } else if let Some((_, queue)) = late.first() {
            let own = self.queues.get(queue).and_then(|queue| queue.rules.ack_timeout);
            let error = PRECONDITION_FAILED.because(format_args!(
                "delivery acknowledgement on channel {} timed out. Timeout value used: {} ms. \
                 This timeout value can be configured, see consumers doc guide to learn more",
                channel.number,
                own.unwrap_or(self.ack_timeout).as_millis(),
            ));
            self.end_channel(on, error);
        }
    }

    /// The ack timeout from 4.3 on. The client is told of a cancel, yet the tag stays valid and
    /// the consumer registered: settling the tag revives a consumer that nobody reads.
    fn take_back(&mut self, on: ChannelId, tag: u64) {
        let Some(unacked) = self.channel(on).unacked.get_mut(tag) else { return };
        unacked.deadline = None;
        let (id, queue) = (unacked.consumer, unacked.queue);
        let Some(message) = unacked.message.take() else { return };
        if let Some(consumer) = self.consumers.get_mut(&id) {
            consumer.timed_out += 1;
            let outlet = consumer.outlet.clone();
            self.ship(outlet, Parcel::End(End::CancelledByBroker));
            // A single active consumer becomes the last in waiting.
            self.queues.entry(queue).and_modify(|q| q.consumers.sort_by_key(|other| *other == id));
        }
        self.free((id, queue, 1));
        self.requeue(queue, message, Verdict::TimeOut);
    }
}

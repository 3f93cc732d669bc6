//! Short names for the entries that the scenarios use.

use crate::contender::Contender;
use crate::scenario::Entry;
use crate::target::Reference::{self, SameClient};

pub(super) const BATCH_LOOP: Reference =
    SameClient { lapin: Contender::LapinBatch, amqprs: Contender::AmqprsBatch };
pub(super) const EACH_LOOP: Reference =
    SameClient { lapin: Contender::LapinEach, amqprs: Contender::AmqprsEach };

pub(super) fn plain(contender: Contender) -> Entry {
    contender.into()
}

pub(super) fn leveret_fixed(concurrency: u16) -> Entry {
    plain(Contender::LeveretFixed).with(|tuning| tuning.consumers = Some(concurrency))
}

pub(super) fn spring_eager() -> Entry {
    plain(Contender::SpringEager).with(|tuning| tuning.eager = true)
}

pub(super) fn spring_simple(consumers: u16, prefetch: u16) -> Entry {
    tuned(Contender::SpringTuned, consumers, prefetch)
}

/// The direct container has no hand-over between threads, so it is usually Spring's fastest.
pub(super) fn spring_direct(consumers: u16, prefetch: u16) -> Entry {
    spring_simple(consumers, prefetch).with(|tuning| tuning.direct = true)
}

/// Acks, and commits, once for 64 messages.
pub(super) fn batched(spring: Entry) -> Entry {
    spring.with(|tuning| tuning.batch_size = Some(64))
}

/// shove's range counts consumers that each run `prefetch` handlers. With a prefetch of one, it
/// counts handlers, as the other contenders' ranges do.
pub(super) fn shove_ranged() -> Entry {
    plain(Contender::ShoveDefault).with(|tuning| tuning.prefetch = Some(1))
}

pub(super) fn shove_fixed(handlers: u16) -> Entry {
    tuned(Contender::ShoveTuned, 1, handlers)
}

fn tuned(contender: Contender, consumers: u16, prefetch: u16) -> Entry {
    plain(contender).with(|tuning| {
        tuning.consumers = Some(consumers);
        tuning.prefetch = Some(prefetch);
    })
}

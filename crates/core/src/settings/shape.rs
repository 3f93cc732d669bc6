//! How many handlers there are, on how many channels, with how many messages in hand.

use std::ops::RangeInclusive;

/// How many handlers may run at once: a number, or a range for the scaler to move in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Concurrency {
    /// The least, and the number to start with.
    pub min: usize,
    /// The most: 65,535 at the highest.
    pub max: usize,
}

impl From<usize> for Concurrency {
    fn from(fixed: usize) -> Self {
        Self { min: fixed, max: fixed }
    }
}

impl From<RangeInclusive<usize>> for Concurrency {
    fn from(range: RangeInclusive<usize>) -> Self {
        Self { min: *range.start(), max: *range.end() }
    }
}

/// How handlers are spread over channels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Layout {
    /// One channel feeds every handler, so no message waits behind a slow one while a handler
    /// is free.
    #[default]
    Pooled,
    /// Each handler has a channel that reads all the queues. Scaling adds and removes channels.
    Simple,
    /// Each handler has a channel that reads one queue, and the concurrency is per queue.
    Direct,
}

/// How many unsettled messages the broker may send from each queue on each channel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Prefetch {
    /// Enough to keep the handlers busy over the measured round trip, within the byte budget.
    ///
    /// Give a number for a classic queue with a single active consumer on RabbitMQ 3.10: a resize
    /// cancels that consumer, and a publish just then can crash the queue's process.
    #[default]
    Auto,
    /// This many, but in the pooled layout at least the maximum concurrency.
    Fixed(u16),
}

impl From<u16> for Prefetch {
    fn from(count: u16) -> Self {
        Self::Fixed(count)
    }
}

//! Scalers decide how many handlers may run at once, within the container's range.
//!
//! A scaler is pure: it is told what happened and when, and answers with a number. The container
//! applies it, clamped to the range, and reports the change as an event.

mod adaptive;
mod spring;
mod times;

use std::ops::RangeInclusive;
use std::time::Duration;

pub use adaptive::AdaptiveScaler;
pub use spring::SpringScaler;
pub use times::Times;
use tokio::time::Instant;

/// A rule for concurrency. Implement the method for the kind of news that it needs.
pub trait Scaler: Send + 'static {
    /// Called about every 10 ms, unless the container is idle at its minimum.
    fn on_load(&mut self, _load: &Load) -> Option<Scale> {
        None
    }

    /// If the scaler counts rounds: how long a consumer waits for a message before its round is
    /// empty. Rounds are per consumer, so this selects the simple layout.
    fn receive_timeout(&self) -> Option<Duration> {
        None
    }

    /// Called after each round of each consumer. If the answer is lower, that consumer retires.
    fn on_round(&mut self, _round: &Round) -> Option<Scale> {
        None
    }
}

/// A scaler's decision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Scale {
    /// The new concurrency.
    pub to: usize,
    /// Why, in a few words, for events and logs.
    pub reason: &'static str,
}

impl Scale {
    /// A decision to run this many handlers.
    pub fn new(to: usize, reason: &'static str) -> Self {
        Self { to, reason }
    }
}

/// The concurrency now, and its bounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// How many handlers may run now.
    pub current: usize,
    /// The least.
    pub min: usize,
    /// The most.
    pub max: usize,
}

impl Limits {
    /// For trying a scaler by itself.
    pub fn new(current: usize, bounds: RangeInclusive<usize>) -> Self {
        Self { current, min: *bounds.start(), max: *bounds.end() }
    }
}

/// What a container is doing now, and what it did since the last sample.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Load {
    /// When the sample was taken.
    pub now: Instant,
    /// The concurrency and its bounds.
    pub limits: Limits,
    /// Handlers that are running.
    pub running: usize,
    /// Messages that wait only for a free handler.
    pub waiting: usize,
    /// The times of the attempts that succeeded.
    pub succeeded: Times,
    /// Attempts that failed.
    pub failed: u64,
    /// Those of them that timed out or reported an overload.
    pub overloaded: u64,
    /// Whether the rate limit, the circuit breaker or a suspect is holding work back.
    pub throttled: bool,
}

impl Load {
    /// An idle sample, to fill in.
    pub fn new(now: Instant, limits: Limits) -> Self {
        Self {
            now,
            limits,
            running: 0,
            waiting: 0,
            succeeded: Times::default(),
            failed: 0,
            overloaded: 0,
            throttled: false,
        }
    }
}

/// One round of one consumer: a message handled, or a wait that brought none. A round that ends
/// in a failure is not reported.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Round {
    /// When it ended.
    pub now: Instant,
    /// The concurrency and its bounds.
    pub limits: Limits,
    /// Which consumer.
    pub consumer: usize,
    /// Whether a message was handled.
    pub busy: bool,
}

impl Round {
    /// A round of `consumer` that ended at `now`.
    pub fn new(now: Instant, limits: Limits, consumer: usize, busy: bool) -> Self {
        Self { now, limits, consumer, busy }
    }
}

//! Refuses settings that are out of range or contradict each other.

use std::time::Duration;

use super::{AckMode, Concurrency, Consume, Layout, OnFailure, Prefetch, Settings};
use crate::amqp::{Declaration, MAX_DELAY, check_name, check_table};
use crate::{Error, Result, copies};

/// A prefetch is 16 bits wide, and a window must cover its handlers.
const MAX_CONCURRENCY: usize = u16::MAX as usize;

/// Fails with the first rule that does not hold: the setting's name, and the problem.
pub(crate) fn require<const N: usize>(rules: [(bool, &'static str, &str); N]) -> Result<()> {
    match rules.into_iter().find(|(holds, ..)| !holds) {
        Some((_, name, problem)) => Err(Error::setting(name, problem)),
        None => Ok(()),
    }
}

pub(crate) fn check_queue(queue: &str) -> Result<()> {
    if queue.is_empty() {
        return Err(Error::setting("queues", "a queue name is empty"));
    }
    check_name("queue name", queue).map_err(|problem| Error::setting("queues", problem))
}

impl Settings {
    pub(crate) fn check(&self) -> Result<()> {
        const ABOVE_ZERO: &str = "it must be above 0";
        let (retry, recovery) = (&self.retry, &self.recovery);
        let is_set = |time: Option<Duration>| time != Some(Duration::ZERO);
        let is_none_mode = self.ack_mode == Some(AckMode::None);
        let rate_is_sane = self.rate_limit.is_none_or(|rate| (1e-6..=1e9).contains(&rate));
        let delay_range = Duration::from_millis(1)..=MAX_DELAY;
        require([
            (self.queues.is_some(), "queues", "there are none; name one with `queue`"),
            (
                self.prefetch != Prefetch::Fixed(0),
                "prefetch",
                "0 would mean no limit; give 1 or more",
            ),
            (
                self.declare.as_ref().is_none_or(super::declare::Declare::has_known_type),
                "declare.type",
                "give classic, quorum or stream, or a plugin's type as the argument `x-queue-type`",
            ),
            (self.byte_budget > 0, "byte_budget", ABOVE_ZERO),
            (self.batch.is_none_or(|batch| batch.size > 0), "batch.size", ABOVE_ZERO),
            (self.ack_batch.is_none_or(|batch| batch.size > 0), "ack_batch.size", ABOVE_ZERO),
            (is_set(self.ack_batch.map(|batch| batch.wait)), "ack_batch.wait", ABOVE_ZERO),
            (retry.in_place > 0, "retry.attempts", "it counts the first; give 1 or more"),
            (retry.multiplier >= 1.0, "retry.multiplier", "it must be 1 or more"),
            (
                retry.delays.iter().all(|d| delay_range.contains(d)),
                "retry.delays",
                "each must be from 1 ms to 10 years",
            ),
            (rate_is_sane, "rate_limit", "give a positive number of messages a second"),
            (is_set(self.handler_timeout), "handler_timeout", ABOVE_ZERO),
            (is_set(Some(self.delivery_timeout)), "delivery_timeout", ABOVE_ZERO),
            (is_set(self.idle_after), "idle_after", ABOVE_ZERO),
            (is_set(Some(self.start_timeout)), "start_timeout", ABOVE_ZERO),
            (is_set(recovery.probe_interval), "recovery.probe_interval", ABOVE_ZERO),
            (is_set(Some(recovery.backoff.first)), "recovery.backoff.first", ABOVE_ZERO),
            (
                !(self.transacted && is_none_mode),
                "transacted",
                "`ack_mode` none has no ack to commit",
            ),
            (
                retry.delays.is_empty() || !is_none_mode,
                "retry.delays",
                "`ack_mode` none keeps no message to retry",
            ),
        ])?;
        check_table(&self.consume.arguments)
            .map_err(|problem| Error::setting("consume.arguments", problem))?;
        self.queues().iter().try_for_each(|queue| self.check_queue(queue))?;
        let declared = self.declarations().iter().try_for_each(Declaration::check);
        declared.map_err(|problem| Error::setting("declare", problem))?;
        if self.is_stream {
            self.check_stream()?;
        }
        self.check_concurrency(self.concurrency)
    }

    fn check_stream(&self) -> Result<()> {
        require([
            (
                self.on_failure != OnFailure::Requeue,
                "on_failure",
                "a stream takes no message back; park or reject",
            ),
            (!self.retry.stateful, "retry.stateful", "a stream takes no message back"),
            (
                self.retry.delays.is_empty(),
                "retry.delays",
                "a delayed copy would be appended to the stream, for every reader; retry in place",
            ),
            (!self.transacted, "transacted", "an offset cannot be part of a transaction"),
            (
                self.consume == Consume::default().delay(self.consume.delay),
                "consume",
                "a stream has no consumer options but `delay`; see `start_at` and `single_active`",
            ),
        ])
    }

    pub(crate) fn check_queue(&self, queue: &str) -> Result<()> {
        check_queue(queue)?;
        for delay in &self.retry.delays {
            let name = copies::delay_queue(queue, *delay).name;
            check_name("name of a delay queue", &name)
                .map_err(|problem| Error::setting("retry.delays", problem))?;
        }
        let Some(parking) = self.parking_queue(queue) else { return Ok(()) };
        require([
            (parking != queue, "on_failure", "it parks in a queue that `queues` also names"),
            (
                check_queue(&parking).is_ok(),
                "on_failure",
                "name a parking queue of 1 to 255 bytes with `ParkIn`",
            ),
        ])
    }

    pub(crate) fn check_concurrency(&self, Concurrency { min, max }: Concurrency) -> Result<()> {
        let bounds =
            format!("it is {min} to {max}; give 1 ≤ minimum ≤ maximum ≤ {MAX_CONCURRENCY}");
        let has_one_channel = max == 1 || self.layout() == Layout::Pooled;
        require([
            (1 <= min && min <= max && max <= MAX_CONCURRENCY, "concurrency", &bounds),
            (
                min == max || self.layout() != Layout::Direct,
                "concurrency",
                "`layout` direct does not scale; give one number",
            ),
            (
                has_one_channel || !self.consume.exclusive,
                "concurrency",
                "`consume.exclusive` allows one consumer; give 1, or use `layout` pooled",
            ),
            (
                has_one_channel || !self.is_stream,
                "concurrency",
                "each consumer would read the whole stream; give 1, or use `layout` pooled",
            ),
        ])
    }
}

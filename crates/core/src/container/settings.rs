//! The plain values that configure a container, and the checks on them.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::consumer::check_queue;
use crate::{AckMode, Error, OnFailure, Result, Retry};

/// A prefetch is 16 bits wide, and a window must cover its handlers.
const MAX_CONCURRENCY: usize = u16::MAX as usize;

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
    #[default]
    Auto,
    /// Exactly this many.
    Fixed(u16),
}

impl From<u16> for Prefetch {
    fn from(count: u16) -> Self {
        Self::Fixed(count)
    }
}

/// Every setting of a container that is a plain value. The methods of
/// [`ContainerBuilder`](super::ContainerBuilder) describe them.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Settings {
    pub(crate) name: Option<String>,
    pub(crate) queues: Vec<String>,
    pub(crate) concurrency: Concurrency,
    pub(crate) layout: Option<Layout>,
    pub(crate) prefetch: Prefetch,
    pub(crate) byte_budget: u64,
    pub(crate) ack_mode: Option<AckMode>,
    pub(crate) retry: Retry,
    pub(crate) on_failure: OnFailure,
    pub(crate) circuit_breaker: bool,
    pub(crate) rate_limit: Option<f64>,
    pub(crate) handler_timeout: Option<Duration>,
    pub(crate) delivery_timeout: Duration,
    pub(crate) start_timeout: Duration,
    pub(crate) shutdown_timeout: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            name: None,
            queues: Vec::new(),
            concurrency: 1.into(),
            layout: None,
            prefetch: Prefetch::Auto,
            byte_budget: 64 << 20,
            ack_mode: None,
            retry: Retry::default(),
            on_failure: OnFailure::Park,
            circuit_breaker: true,
            rate_limit: None,
            handler_timeout: None,
            delivery_timeout: Duration::from_secs(25 * 60),
            start_timeout: Duration::from_secs(60),
            shutdown_timeout: Duration::from_secs(25),
        }
    }
}

impl Settings {
    pub(crate) fn layout(&self) -> Layout {
        self.layout.unwrap_or_default()
    }

    pub(crate) fn check(&self) -> Result<()> {
        let require = |holds: bool, name, problem: &str| match holds {
            true => Ok(()),
            false => Err(Error::setting(name, problem)),
        };
        require(!self.queues.is_empty(), "queues", "there are none; name one with `queue`")?;
        self.queues.iter().try_for_each(|queue| self.check_queue(queue))?;
        self.check_concurrency(self.concurrency)?;
        require(
            self.prefetch != Prefetch::Fixed(0),
            "prefetch",
            "0 would mean no limit; give 1 or more",
        )?;
        require(self.byte_budget > 0, "byte_budget", "it must be above 0")?;
        require(self.retry.attempts > 0, "retry.attempts", "it counts the first; give 1 or more")?;
        require(self.retry.multiplier >= 1.0, "retry.multiplier", "it must be 1 or more")?;
        let rate_is_sane = self.rate_limit.is_none_or(|rate| (1e-6..=1e9).contains(&rate));
        require(rate_is_sane, "rate_limit", "give a positive number of messages a second")?;
        [
            ("handler_timeout", self.handler_timeout),
            ("delivery_timeout", Some(self.delivery_timeout)),
            ("start_timeout", Some(self.start_timeout)),
        ]
        .into_iter()
        .try_for_each(|(name, time)| {
            require(time != Some(Duration::ZERO), name, "it must be above 0")
        })
    }

    pub(crate) fn check_queue(&self, queue: &str) -> Result<()> {
        check_queue(queue)?;
        let problem = match self.parking_queue(queue) {
            Some(parking) if parking == queue => {
                format!("{queue:?} is both consumed and parked in")
            }
            Some(parking) if check_queue(&parking).is_err() => format!(
                "{parking:?} cannot be a parking queue: name one of 1 to 255 bytes with `ParkIn`"
            ),
            _ => return Ok(()),
        };
        Err(Error::setting("on_failure", problem))
    }

    pub(crate) fn check_concurrency(&self, Concurrency { min, max }: Concurrency) -> Result<()> {
        let problem = if min == 0 || min > max || max > MAX_CONCURRENCY {
            format!("it is {min} to {max}; give 1 ≤ minimum ≤ maximum ≤ {MAX_CONCURRENCY}")
        } else if min < max && self.layout() == Layout::Direct {
            "a range needs a scaler, which `layout` direct has not; give one number".into()
        } else {
            return Ok(());
        };
        Err(Error::setting("concurrency", problem))
    }

    pub(crate) fn parking_queue(&self, queue: &str) -> Option<String> {
        match &self.on_failure {
            OnFailure::Park => Some(format!("{queue}.parked")),
            OnFailure::ParkIn(parking) => Some(parking.clone()),
            OnFailure::Reject | OnFailure::Requeue => None,
        }
    }
}

//! How many handlers there are, on how many channels, with how many messages in hand.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::Error;

/// How many handlers may run at once: a number, or a range for the scaler to move in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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

/// One handler, which keeps the order of each queue.
impl Default for Concurrency {
    fn default() -> Self {
        1.into()
    }
}

/// Reads `8` or `1-64`, as a config file does. The start checks the bounds.
///
/// ```
/// let concurrency: leveret_core::Concurrency = "1-64".parse()?;
/// assert_eq!((concurrency.max, &*concurrency.to_string()), (64, "1-64"));
/// # Ok::<(), leveret_core::Error>(())
/// ```
impl FromStr for Concurrency {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (min, max) = text.split_once(['-', '–']).unwrap_or((text, text));
        match (min.trim().parse(), max.trim().parse()) {
            (Ok(min), Ok(max)) => Ok(Self { min, max }),
            _ => Err(Error::setting(
                "concurrency",
                "give a number such as 8, or a range such as 1-64",
            )),
        }
    }
}

impl fmt::Display for Concurrency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { min, max } = self;
        if min == max { write!(f, "{min}") } else { write!(f, "{min}-{max}") }
    }
}

/// How handlers are spread over channels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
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

//! Looking at parked messages, and sending them back.

mod message;
mod reader;
mod reasons;
mod sweep;

use std::fmt;
use std::future::pending;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
pub use message::ParkedMessage;
pub use reasons::{Reason, Reasons};
use sweep::Action;

pub use crate::message::headers;
use crate::{Broker, Error, Result, copies};

impl Broker {
    /// The parked messages of `queue`, or of a stream or super stream, to look at, replay or purge.
    pub fn parked<'a>(&self, queue: impl Into<String>) -> Query<'a> {
        let queue = queue.into();
        Query {
            broker: self.clone(),
            parking: copies::default_parking_name(&queue),
            queue,
            filter: None,
            limit: u64::MAX,
            rate: None,
            is_dry_run: false,
            risks_delivery_limit: false,
            appends: false,
            on_progress: Box::new(|_| {}),
            stop: pending().boxed(),
        }
    }
}

type Filter<'a> = Box<dyn FnMut(&ParkedMessage) -> bool + Send + 'a>;

/// A choice of one queue's parked messages, from [`Broker::parked`].
///
/// Each operation goes once through what was parked when it began, so a message that fails again
/// meanwhile is not met twice. At most 2,048 messages are in memory. Those that stay parked keep
/// their order, and are out of others' sight until the operation ends.
///
/// ```
/// # async fn repair(broker: &leveret_core::Broker) -> leveret_core::Result<()> {
/// let timeouts = broker.parked("orders").filter(|parked| parked.reason().contains("timed out"));
/// let done = timeouts.rate(500.0).replay().await?;
/// println!("{} of {} are back in their queue", done.selected, done.total);
/// # Ok(())
/// # }
/// ```
#[must_use = "nothing happens until `for_each`, `reasons`, `replay` or `purge`"]
pub struct Query<'a> {
    broker: Broker,
    queue: String,
    parking: String,
    filter: Option<Filter<'a>>,
    limit: u64,
    rate: Option<f64>,
    is_dry_run: bool,
    risks_delivery_limit: bool,
    appends: bool,
    on_progress: Box<dyn FnMut(Progress) + Send + 'a>,
    stop: BoxFuture<'a, ()>,
}

/// How far an operation of a [`Query`] has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// What the parking queue held at the start.
    pub total: u64,
    /// How many of those have been read.
    pub examined: u64,
    /// How many were chosen, and so shown, replayed or purged.
    pub selected: u64,
    /// How many a replay left parked because they cannot be published as they are.
    pub unfit: u64,
    /// Whether the signal given to [`Query::until`] cut it short.
    pub interrupted: bool,
}

impl<'a> Query<'a> {
    /// Looks in this queue, as named by [`OnFailure::ParkIn`](crate::OnFailure::ParkIn), and not in
    /// `<queue>.parked`. Messages of other queues that share it are left alone.
    pub fn parking_queue(self, name: impl Into<String>) -> Self {
        Self { parking: name.into(), ..self }
    }

    /// Chooses only the messages for which `filter` is true.
    pub fn filter(self, filter: impl FnMut(&ParkedMessage) -> bool + Send + 'a) -> Self {
        Self { filter: Some(Box::new(filter)), ..self }
    }

    /// Chooses only the oldest `count` of those that match.
    pub fn limit(self, count: u64) -> Self {
        Self { limit: count, ..self }
    }

    /// Replays at most this many messages a second.
    pub fn rate(self, per_second: f64) -> Self {
        Self { rate: Some(per_second), ..self }
    }

    /// Whether a replay or a purge only counts what it would do.
    pub fn dry_run(self, on: bool) -> Self {
        Self { is_dry_run: on, ..self }
    }

    /// Whether to go on in a parking queue that someone else declared and that may have a delivery
    /// limit. Each read counts toward such a limit, and past it the broker drops the message.
    pub fn risk_delivery_limit(self, on: bool) -> Self {
        Self { risks_delivery_limit: on, ..self }
    }

    /// Whether a replay may send back messages that came from a stream. A stream takes them only
    /// as new messages at its end, which every reader gets.
    pub fn append_to_stream(self, on: bool) -> Self {
        Self { appends: on, ..self }
    }

    /// Hears of the progress at the start, and as it is made.
    pub fn on_progress(self, observe: impl FnMut(Progress) + Send + 'a) -> Self {
        Self { on_progress: Box::new(observe), ..self }
    }

    /// Ends the operation early when `signal` completes. Unlike dropping its future, this causes
    /// no duplicate and keeps the order of what stays parked.
    pub fn until(self, signal: impl Future + Send + 'a) -> Self {
        Self { stop: signal.map(drop).boxed(), ..self }
    }

    /// Shows each chosen message to `look`, oldest first, and leaves it where it is.
    pub async fn for_each(self, mut look: impl FnMut(&ParkedMessage) + Send) -> Result<Progress> {
        self.sweep(Action::Look, &mut look).await
    }

    /// Counts the chosen messages by the reason for which they failed.
    pub async fn reasons(self) -> Result<Reasons> {
        let mut reasons = Reasons::default();
        self.for_each(|message| reasons.add(message)).await?;
        Ok(reasons)
    }

    /// Sends the chosen messages back to their queue and to no other, with fresh attempts. Those of
    /// a stream need [`append_to_stream`](Self::append_to_stream).
    ///
    /// A message leaves the parking queue only once the broker has confirmed its return. After an
    /// error, a crash or a dropped future, run it again: nothing is lost, and at most 2,048
    /// messages return twice.
    pub async fn replay(self) -> Result<Progress> {
        if self.rate.is_some_and(|rate| !(0.01..=1e9).contains(&rate)) {
            return Err(Error::setting("rate", "give at least 0.01 messages a second"));
        }
        let action = if self.is_dry_run { Action::Rehearse } else { Action::Replay };
        self.sweep(action, &mut |_| {}).await
    }

    /// Deletes the chosen messages for good.
    pub async fn purge(self) -> Result<Progress> {
        let action = if self.is_dry_run { Action::Look } else { Action::Purge };
        self.sweep(action, &mut |_| {}).await
    }
}

impl fmt::Debug for Query<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Query").field("parking_queue", &self.parking).finish_non_exhaustive()
    }
}

//! What a container tells its observers.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::sync::broadcast;

use crate::telemetry::{count_outcome, count_reconnect};
use crate::{Error, Message};

/// Something that happened in a container. Each is logged too.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// Every queue is subscribed, for the first time.
    Started,
    /// The container has stopped for good.
    Stopped,
    /// A consumer, which is one channel, began to read its queues.
    #[non_exhaustive]
    ConsumerStarted {
        /// Its number.
        consumer: usize,
        /// Whether it is back after a fault.
        recovered: bool,
    },
    /// A consumer lost its channel or a queue, or could not get them.
    #[non_exhaustive]
    ConsumerFailed {
        /// Its number.
        consumer: usize,
        /// The cause.
        error: Error,
        /// Whether the container stops for it. If not, the consumer tries again.
        fatal: bool,
    },
    /// A consumer has ended.
    #[non_exhaustive]
    ConsumerStopped {
        /// Its number.
        consumer: usize,
    },
    /// The broker accepted a subscription.
    #[non_exhaustive]
    Subscribed {
        /// What the broker calls the queue.
        queue: String,
        /// The consumer tag.
        consumer_tag: String,
    },
    /// A queue was looked for and does not exist.
    #[non_exhaustive]
    QueueMissing {
        /// The queue.
        queue: String,
    },
    /// A queue is not consumed until its failed messages can be copied again.
    #[non_exhaustive]
    QueueSuspended {
        /// The queue.
        queue: String,
    },
    /// Nothing has been handled for the time given to
    /// [`idle_after`](crate::ContainerBuilder::idle_after). It repeats at that interval.
    #[non_exhaustive]
    Idle {
        /// For how long by now.
        time: Duration,
    },
    /// The concurrency changed.
    #[non_exhaustive]
    Scaled {
        /// What it was.
        from: usize,
        /// What it is.
        to: usize,
        /// Why.
        reason: &'static str,
    },
    /// Automatic prefetch changed a window.
    #[non_exhaustive]
    PrefetchChanged {
        /// The queue.
        queue: String,
        /// What it was.
        from: u16,
        /// What it is.
        to: u16,
    },
    /// An attempt at a message failed.
    #[non_exhaustive]
    AttemptFailed {
        /// Where the message came from.
        queue: String,
        /// Which attempt it was, from 1.
        attempt: u32,
        /// The error.
        reason: String,
        /// Whether another attempt will follow.
        will_retry: bool,
    },
    /// A copy of a message is safe in a parking queue, and the original is acked.
    #[non_exhaustive]
    Parked {
        /// Where the message came from.
        queue: String,
        /// The producer's name for it.
        message_id: Option<String>,
        /// The last error.
        reason: String,
    },
    /// A copy of a message waits in the broker for its next attempt, and the original is acked.
    #[non_exhaustive]
    Delayed {
        /// Where the message came from, and will return to.
        queue: String,
        /// How long it waits.
        delay: Duration,
    },
    /// Message after message has failed, and intake has slowed to probes.
    BreakerOpened,
    /// A probe succeeded, and intake is back at full speed.
    BreakerClosed,
}

impl Event {
    pub(super) fn attempt_failed(message: &Message, reason: &str, will_retry: bool) -> Self {
        let (queue, attempt) = (message.queue().into(), message.attempt());
        Self::AttemptFailed { queue, attempt, reason: reason.into(), will_retry }
    }

    pub(super) fn count(&self, container: &str) {
        match self {
            Self::ConsumerStarted { recovered: true, .. } => count_reconnect(container),
            Self::AttemptFailed { queue, will_retry: true, .. } => {
                count_outcome(container, queue, "retried")
            }
            Self::Parked { queue, .. } => count_outcome(container, queue, "parked"),
            _ => {}
        }
    }

    /// Text from outside is logged with `?`, which escapes line breaks and control codes.
    pub(super) fn log(&self, container: &str) {
        use tracing::{debug, error, info, warn};
        match self {
            Self::Started => info!(container, "started"),
            Self::Stopped => info!(container, "stopped"),
            Self::ConsumerStarted { consumer, recovered: true } => {
                info!(container, consumer, "consuming again");
            }
            Self::ConsumerStarted { consumer, .. } => debug!(container, consumer, "consuming"),
            Self::ConsumerFailed { consumer, error, fatal } => {
                warn!(container, consumer, error = ?error.to_string(), fatal, "cannot consume");
            }
            Self::ConsumerStopped { consumer } => debug!(container, consumer, "consumer stopped"),
            Self::Scaled { from, to, reason } => debug!(container, from, to, reason, "scaled"),
            Self::PrefetchChanged { queue, from, to } => {
                debug!(container, ?queue, from, to, "prefetch changed");
            }
            Self::AttemptFailed { queue, attempt, reason, will_retry } => {
                warn!(container, ?queue, attempt, ?reason, will_retry, "the handler failed");
            }
            Self::Parked { queue, message_id, reason } => {
                error!(
                    container,
                    ?queue,
                    message_id = message_id.as_ref().map(tracing::field::debug),
                    ?reason,
                    "message parked"
                );
            }
            Self::Subscribed { queue, consumer_tag } => {
                info!(container, ?queue, ?consumer_tag, "subscribed")
            }
            Self::QueueMissing { queue } => debug!(container, ?queue, "the queue is missing"),
            Self::QueueSuspended { queue } => {
                error!(container, ?queue, "not consuming until copies work")
            }
            Self::Idle { time } => debug!(container, ?time, "idle"),
            Self::Delayed { queue, delay } => debug!(container, ?queue, ?delay, "retry delayed"),
            Self::BreakerOpened => error!(
                container,
                "every message fails; slowing to probes (for a bad message, return `Failure::permanent`)"
            ),
            Self::BreakerClosed => info!(container, "messages succeed again"),
        }
    }
}

/// An observer that falls further behind than this misses the oldest events.
const BACKLOG: usize = 256;

/// Where events go. Most containers have no observer, and need not pay for the channel.
pub(super) enum Audience {
    /// The latest events, for the first observer.
    Absent(VecDeque<Event>),
    Present(broadcast::Sender<Event>),
}

impl Audience {
    pub(super) fn tell(&mut self, event: Event) {
        match self {
            Self::Absent(events) => {
                events.drain(..(events.len() + 1).saturating_sub(BACKLOG));
                events.push_back(event);
            }
            Self::Present(sender) => _ = sender.send(event),
        }
    }

    pub(super) fn join(&mut self) -> broadcast::Receiver<Event> {
        match self {
            Self::Absent(events) => {
                let (sender, receiver) = broadcast::channel(BACKLOG);
                events.drain(..).for_each(|event| _ = sender.send(event));
                *self = Self::Present(sender);
                receiver
            }
            Self::Present(sender) => sender.subscribe(),
        }
    }
}

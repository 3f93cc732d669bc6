//! Settings for failing messages.

use std::time::Duration;

use super::setters::settings_group;

settings_group! {
    /// How often a message is tried before the container gives up on it.
    ///
    /// The default is three attempts, 200 ms and 400 ms apart. The message stays unacked
    /// meanwhile. Where order matters, a retry keeps its place; otherwise its slot is free while
    /// it waits.
    pub struct Retry {
        /// Attempts in place, the first one included.
        in_place as "attempts": u32 = 3,
        /// The first wait.
        backoff: Duration = Duration::from_millis(200),
        /// How much longer each wait is than the one before: 2.
        multiplier: f64 = 2.0,
        /// The longest wait, unless the first is longer: 10 s.
        max_backoff: Duration = Duration::from_secs(10),
        /// After the attempts in place, one more after each of these waits. The broker holds the
        /// message meanwhile, so the wait outlives the process, and order is given up.
        delays: Vec<Duration> = Vec::new(),
        /// Whether the message goes back to its queue between the attempts in place, which this
        /// process counts by message id and body. Items of a batch stay in place.
        stateful: bool = false,
    }
}

impl Retry {
    /// This many attempts in place, the first one included: 1 turns retries off.
    pub fn attempts(attempts: u32) -> Self {
        Self::default().in_place(attempts)
    }
}

/// What becomes of a message that has used up its attempts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OnFailure {
    /// Copy it to `<queue>.parked` with the reason, and ack it once the copy is safe there.
    ///
    /// The parking queue is a quorum queue, declared at start unless it exists. A broker policy
    /// whose pattern is `^orders` also matches `orders.parked`: end it with `$`.
    ///
    /// A broker-named queue, or an exclusive or auto-delete one that the container declares, gets no
    /// parking queue, which would outlive it. Its failures are rejected.
    #[default]
    Park,
    /// The same in this queue, which several containers may share.
    ParkIn(String),
    /// Have the broker dead-letter it, or **drop** it if its queue has no dead-letter exchange.
    Reject,
    /// Put it back in its queue, with fresh attempts. As in Spring, a permanent failure is
    /// rejected instead, and a quorum queue drops a message at its delivery limit.
    Requeue,
}

//! What follows a failed attempt.

use std::time::Duration;

use crate::FailureKind;

/// How often a message is tried before the container gives up on it.
///
/// The default is three attempts, 200 ms and 400 ms apart. The message stays unacked meanwhile.
/// Where order matters, a retry keeps its place; otherwise its slot is free while it waits.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[must_use]
pub struct Retry {
    /// Attempts in place, the first one included.
    pub attempts: u32,
    /// The first wait.
    pub backoff: Duration,
    /// How much longer each wait is than the one before.
    pub multiplier: f64,
    /// The longest wait, unless the first is longer.
    pub max_backoff: Duration,
}

impl Default for Retry {
    fn default() -> Self {
        Self {
            attempts: 3,
            backoff: Duration::from_millis(200),
            multiplier: 2.0,
            max_backoff: Duration::from_secs(10),
        }
    }
}

impl Retry {
    /// This many attempts, the first one included: 1 turns retries off.
    pub fn attempts(attempts: u32) -> Self {
        Self { attempts, ..Self::default() }
    }

    /// Sets the first wait.
    pub fn backoff(self, backoff: Duration) -> Self {
        Self { backoff, ..self }
    }

    /// The wait before the next attempt, or `None` to give up.
    pub(crate) fn after(&self, attempt: u32, kind: FailureKind) -> Option<Duration> {
        (kind != FailureKind::Permanent && attempt < self.attempts).then(|| {
            let wait = self.backoff.as_secs_f64() * self.multiplier.powf((attempt - 1).into());
            let longest = self.max_backoff.max(self.backoff);
            Duration::try_from_secs_f64(wait).map_or(longest, |wait| wait.min(longest))
        })
    }
}

/// What becomes of a message that has used up its attempts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnFailure {
    /// Copy it to `<queue>.parked` with the reason, and ack it once the copy is safe there.
    ///
    /// The parking queue is a quorum queue, declared at start unless it exists. A broker policy
    /// whose pattern is `^orders` also matches `orders.parked`: end it with `$`.
    ///
    /// An exclusive or auto-delete queue that the container declares gets no parking queue, which
    /// would outlive it. Its failures are rejected.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_grow_to_a_cap_until_attempts_run_out() {
        let waits = |retry: Retry, kind| -> Vec<_> {
            (1..).map_while(|n| retry.after(n, kind)).map(|wait| wait.as_millis()).collect()
        };
        assert_eq!(waits(Retry::default(), FailureKind::Transient), [200, 400]);
        assert_eq!(waits(Retry::default(), FailureKind::Permanent), []);
        assert_eq!(waits(Retry::attempts(5000), FailureKind::Panicked).last(), Some(&10_000));
    }
}

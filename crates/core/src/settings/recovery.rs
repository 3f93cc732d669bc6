//! Settings for when the broker cannot be reached or says no.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

use super::setters::settings_group;

/// How seriously a container takes one kind of trouble.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Severity {
    /// It fails the start, where it is most likely a mistake. Later it is tolerated.
    #[default]
    FailStart,
    /// It fails the start, and later stops the container.
    Fatal,
    /// The container does what it can, says so in its health, and keeps trying.
    Tolerate,
}

settings_group! {
    /// How a container recovers. By default it never gives up once it has started.
    pub struct Recovery {
        /// A queue does not exist. As in Spring, [`Severity::Fatal`] applies only when all of a
        /// consumer's queues are missing.
        missing_queue: Severity = Severity::FailStart,
        /// A declared queue or exchange exists with other arguments. If this is tolerated, it is
        /// used as it is.
        mismatch: Severity = Severity::FailStart,
        /// The broker refuses the login.
        refused_login: Severity = Severity::FailStart,
        /// Whether the start waits for an unreachable broker, as by default, or returns and
        /// leaves it to the background.
        wait_at_start: bool = true,
        /// How many more times to look for a missing queue before its severity applies: 0.
        declaration_retries: u32 = 0,
        /// How often to look for a missing queue while others are being consumed. By default, at
        /// the pace of the back-off.
        probe_interval: Option<Duration> = None,
        /// The pauses between attempts.
        backoff: Backoff = Backoff::default(),
    }
}

settings_group! {
    /// Pauses that double. A fault after a quiet time is retried at once, and starts them afresh.
    ///
    /// By default they end between 0.5 and 1 s: a refused connection costs the broker nothing,
    /// while a long pause is all lost time.
    pub struct Backoff {
        /// The first pause: 25 ms.
        first: Duration = Duration::from_millis(25),
        /// The longest, before jitter: 500 ms.
        max: Duration = Duration::from_millis(500),
        /// Whether each is stretched at random, up to twice, so that a fleet does not come back in
        /// step. On by default.
        jitter: bool = true,
        /// How many pauses in a row before the container stops. By default there is no limit.
        limit: Option<usize> = None,
    }
}

impl Backoff {
    /// The same pause every time.
    pub fn fixed(pause: Duration) -> Self {
        Self::default().first(pause).max(pause).jitter(false)
    }

    pub(crate) fn pauses(&self) -> ExponentialBackoff {
        let builder = ExponentialBuilder::new()
            .with_min_delay(self.first)
            .with_max_delay(self.max.max(self.first))
            .with_max_times(self.limit.unwrap_or(usize::MAX));
        if self.jitter { builder.with_jitter() } else { builder }.build()
    }
}

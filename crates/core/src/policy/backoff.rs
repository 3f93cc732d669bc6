//! The pauses between attempts to recover.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

/// Pauses from 25 ms to 1 s, jittered so that a fleet does not come back in step. A refused
/// connection costs the broker nothing, and a long pause is all lost time.
pub(crate) fn recovery() -> ExponentialBackoff {
    ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(25))
        .with_max_delay(Duration::from_millis(500))
        .with_jitter()
        .without_max_times()
        .build()
}

//! Metrics, through the `metrics` facade. No label comes from a message.

use std::time::Duration;

use metrics::{Counter, Histogram, IntoF64, Label, counter, gauge, histogram};

use super::Attempt;
use crate::Status;

const PROCESS_DURATION: &str = "messaging.process.duration";
const OUTCOMES: &str = "leveret.outcomes";

/// The handles that every message touches, by lane, so that none needs a look-up by name.
#[derive(Default)]
pub(crate) struct QueueMeters(Vec<Option<Handles>>);

struct Handles {
    consumed: Counter,
    succeeded: Counter,
    time: Histogram,
    wait: Histogram,
}

/// A time that is worked out only if there is a recorder.
struct Lazy<F>(F);

impl<F: FnOnce() -> Duration> IntoF64 for Lazy<F> {
    fn into_f64(self) -> f64 {
        self.0().as_secs_f64()
    }
}

impl QueueMeters {
    #[inline]
    pub(crate) fn record(&mut self, container: &str, attempt: &Attempt<'_>) {
        let handles = match self.0.get(attempt.lane) {
            Some(Some(handles)) => handles,
            _ => self.register(container, attempt),
        };
        if attempt.message.attempt() == 1 {
            handles.consumed.increment(attempt.count as u64);
            handles.wait.record_many(Lazy(|| *attempt.wait.1 - *attempt.wait.0), attempt.count);
        }
        match attempt.failure {
            Some(failure) => Self::record_failure(container, attempt, failure),
            None => handles.time.record_many(Lazy(|| attempt.time), attempt.count),
        }
    }

    /// For a message whose attempt was recorded.
    #[inline]
    pub(crate) fn count_success(&self, lane: usize, count: usize) {
        if let Some(Some(handles)) = self.0.get(lane) {
            handles.succeeded.increment(count as u64);
        }
    }

    #[cold]
    fn register(&mut self, container: &str, attempt: &Attempt<'_>) -> &Handles {
        let queue = attempt.message.queue();
        self.0.resize_with(self.0.len().max(attempt.lane + 1), || None);
        self.0[attempt.lane].insert(Handles {
            consumed: counter!(
                "messaging.client.consumed.messages",
                labels(container, queue, None)
            ),
            succeeded: counter!(OUTCOMES, labels(container, queue, Some(("outcome", "succeeded")))),
            time: histogram!(PROCESS_DURATION, labels(container, queue, None)),
            wait: histogram!("leveret.wait.duration", labels(container, queue, None)),
        })
    }

    #[cold]
    fn record_failure(container: &str, attempt: &Attempt<'_>, failure: crate::FailureKind) {
        let queue = attempt.message.queue();
        histogram!(
            PROCESS_DURATION,
            labels(container, queue, Some(("error.type", failure.name())))
        )
        .record(attempt.time);
    }
}

/// Counts what became of a message that did not simply succeed.
pub(crate) fn count_outcome(container: &str, queue: &str, outcome: &'static str) {
    counter!(OUTCOMES, labels(container, queue, Some(("outcome", outcome)))).increment(1);
}

pub(crate) fn count_reconnect(container: &str) {
    counter!("leveret.reconnects", "container" => container.to_owned()).increment(1);
}

pub(crate) fn set_gauges(container: &str, status: &Status) {
    for (name, value) in [
        ("leveret.in_flight", status.running),
        ("leveret.buffered", status.buffered),
        ("leveret.concurrency", status.concurrency),
        ("leveret.prefetch", status.prefetch),
    ] {
        gauge!(name, "container" => container.to_owned()).set(value as f64);
    }
}

fn labels(container: &str, queue: &str, more: Option<(&'static str, &'static str)>) -> Vec<Label> {
    let fixed = [("messaging.system", "rabbitmq"), ("messaging.operation.name", "process")];
    let named = [("container", container), ("messaging.destination.name", queue)];
    let fixed =
        fixed.into_iter().chain(more).map(|(name, value)| Label::from_static_parts(name, value));
    fixed.chain(named.map(|(name, value)| Label::new(name, value.to_owned()))).collect()
}

//! The figures of one consumer's attempts.

use std::time::Duration;

use crate::FailureKind;
use crate::consumer::Job;
use crate::scaler::Times;
use crate::telemetry::QueueMeters;

#[derive(Default)]
pub(in crate::container) struct Tally {
    /// Since the supervisor last took it.
    pub(in crate::container) recent: Recent,
    /// Messages, so each item of a batch counts.
    pub(in crate::container) succeeded: u64,
    pub(in crate::container) failed: u64,
    pub(super) meters: QueueMeters,
    /// How many turns in a slot have ended, and their total time.
    pub(in crate::container) turns: (u64, Duration),
}

#[derive(Default)]
pub(in crate::container) struct Recent {
    pub(in crate::container) succeeded: Times,
    pub(in crate::container) failed: u64,
    pub(in crate::container) overloaded: u64,
}

impl Tally {
    pub(super) fn count_success(&mut self, job: &Job) {
        self.succeeded += job.len() as u64;
        self.meters.count_success(job.place.lane, job.len());
    }

    /// For `count` attempts of this `time` each. `turn` includes the wait at the gate.
    pub(super) fn record_successes(&mut self, count: u32, time: Duration, turn: Duration) {
        self.turns = (self.turns.0 + u64::from(count), self.turns.1 + turn * count);
        self.recent.succeeded.record_many(count, time);
    }

    /// `failure` is set if nothing in the attempt succeeded.
    pub(super) fn record(&mut self, failure: Option<FailureKind>, time: Duration, turn: Duration) {
        let Some(kind) = failure else { return self.record_successes(1, time, turn) };
        self.turns = (self.turns.0 + 1, self.turns.1 + turn);
        self.recent.failed += 1;
        let overloaded = matches!(kind, FailureKind::Overloaded | FailureKind::TimedOut);
        self.recent.overloaded += u64::from(overloaded);
    }
}

//! What the scaler, the prefetch, the breaker and the metrics are told of each attempt.

use std::time::Duration;

use tokio::time::Instant;

use super::Crew;
use super::tally::Tally;
use crate::consumer::Job;
use crate::container::engine::Report;
use crate::container::health::Witness;
use crate::telemetry::Attempt;
use crate::{Event, Failure, FailureKind, HealthState, Outcome};

/// When an attempt took its slot, and when its handler began and ended.
#[derive(Clone, Copy)]
pub(super) struct Stopwatch {
    taken: Instant,
    pub(super) began: Instant,
    pub(super) ended: Option<Instant>,
}

impl Stopwatch {
    pub(super) fn new(taken: Instant) -> Self {
        Self { taken, began: taken, ended: None }
    }

    /// Gives the first `count` times `each` to other attempts, and the watch of one of them.
    pub(super) fn split_off(&mut self, each: Duration, count: u32) -> Self {
        let first = std::mem::replace(self, Self::new(self.began + each * count));
        Self { ended: Some(first.began + each), ..first }
    }

    /// The handler's time, and that in the slot.
    fn read(&self) -> (Duration, Duration) {
        let now = self.ended.unwrap_or_else(Instant::now);
        (now - self.began, now - self.taken)
    }
}

impl Crew {
    /// For so many `attempts` at `jobs`, which each succeeded in this time with nothing to publish.
    pub(super) fn record_done(&self, jobs: &[Job], attempts: u32, watch: Stopwatch) {
        let ((time, turn), mut tally) = (watch.read(), self.tally.lock());
        tally.record_successes(attempts, time, turn);
        for job in jobs {
            self.meter(&mut tally, job, &watch, time, None);
            tally.count_success(job);
        }
        drop(tally);
        self.report_round();
        self.tell_breaker(true);
    }

    /// For any other attempt. Its successes count once their output is [sent](Self::record_sent).
    /// Gives the handler's time.
    pub(super) fn record(&self, run: &[Job], outcome: &Outcome, watch: Stopwatch) -> Duration {
        let failure = outcome.failure().map(Failure::kind);
        let ((time, turn), mut tally) = (watch.read(), self.tally.lock());
        tally.record(failure, time, turn);
        for (at, job) in run.iter().enumerate() {
            let failure = match outcome {
                Outcome::Each(each) => each.get(at).and_then(Outcome::failure).map(Failure::kind),
                _ => failure,
            };
            tally.failed += u64::from(failure.is_some());
            self.meter(&mut tally, job, &watch, time, failure);
        }
        drop(tally);
        match failure {
            Some(kind) => self.blame(&run[0], kind),
            None => self.report_round(),
        }
        // The handler chose to give them back, so it is not cut off from its downstream.
        if failure.is_none() && !outcome.is_success() {
            self.tell_breaker(true);
        }
        time
    }

    /// For messages whose handler succeeded, once it is known what became of their output.
    pub(super) fn record_sent(&self, jobs: &[Job], failure: Option<FailureKind>) {
        let mut tally = self.tally.lock();
        match failure {
            None => jobs.iter().for_each(|job| tally.count_success(job)),
            Some(_) => tally.failed += jobs.len() as u64,
        }
        drop(tally);
        match failure {
            None => self.tell_breaker(true),
            Some(kind) => self.blame(&jobs[0], kind),
        }
    }

    fn meter(
        &self,
        tally: &mut Tally,
        job: &Job,
        watch: &Stopwatch,
        time: Duration,
        failure: Option<FailureKind>,
    ) {
        let Job { message, place, arrived, .. } = job;
        let attempt = Attempt {
            message,
            count: job.len(),
            lane: place.lane,
            wait: (arrived, &watch.began),
            time,
            failure,
        };
        tally.meters.record(&self.engine.name, &attempt);
    }

    fn report_round(&self) {
        if self.engine.receive_timeout.is_some() {
            self.engine.report(Report::Round { consumer: self.id, busy: true });
        }
    }

    fn blame(&self, job: &Job, kind: FailureKind) {
        // Later attempts say more about the message than about the downstream.
        if kind != FailureKind::Permanent && job.message.attempt == 1 {
            self.tell_breaker(false);
        }
    }

    fn tell_breaker(&self, success: bool) {
        self.engine.gate.record(success, |open| {
            let cause = "every message fails, so the circuit breaker is open";
            let state = open.then_some(HealthState::Blocked);
            self.engine.board.report(Witness::Breaker, None, state, Some(cause));
            self.engine.emit(if open { Event::BreakerOpened } else { Event::BreakerClosed });
        });
    }
}

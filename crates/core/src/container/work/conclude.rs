//! The end of an attempt: its figures, and what each outcome leads to.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::Crew;
use super::output::Unsent;
use super::retry::Retries;
use crate::amqp::Publication;
use crate::consumer::{Job, ack_all};
use crate::container::engine::Report;
use crate::container::health::Witness;
use crate::telemetry::{Attempt, count_outcome};
use crate::{Ack, Event, Failure, FailureKind, HealthState, Outcome};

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
}

impl Crew {
    /// Applies `outcome` to all of `run`, which it empties.
    pub(super) fn conclude(
        self: &Arc<Self>,
        run: &mut Vec<Job>,
        outcome: Outcome,
        mut output: Vec<Publication>,
        watch: Stopwatch,
        retries: &mut Retries,
    ) -> Option<Unsent> {
        let time = self.record([&run[..]], &outcome, watch);
        if output.is_empty() && matches!(outcome, Outcome::Ack) {
            ack_all(run);
            return None;
        }
        let (outcomes, mut jobs) = (outcome.for_each_of(run.len()), Vec::new());
        let mut may_commit = self.engine.settings.transacted;
        for (mut job, outcome) in run.drain(..).zip(outcomes) {
            job.progress.spent += time;
            match outcome {
                Outcome::Ack => jobs.push(job),
                Outcome::Reply(reply) => {
                    match reply.to(&job.message, self.engine.settings.reply_to.as_deref()) {
                        Ok(reply) => {
                            // A missing exchange fails the whole commit, and the request comes
                            // back. The publisher then pins that on the request alone.
                            may_commit &= reply.exchange.is_empty() || !job.message.redelivered();
                            output.push(reply);
                            jobs.push(job);
                        }
                        Err(failure) => self.fail(job, failure, retries),
                    }
                }
                other => {
                    if let Some((job, failure)) = self.settle(job, other) {
                        self.fail(job, failure, retries);
                    }
                }
            }
        }
        self.finish(Unsent { jobs, output }, may_commit, retries)
    }

    /// Settles as `outcome` says, or gives the job back with its failure.
    pub(super) fn settle(&self, job: Job, outcome: Outcome) -> Option<(Job, Failure)> {
        match outcome {
            Outcome::Ack => job.ack.ack(),
            Outcome::Requeue => self.give_back(job, "requeued", Ack::requeue),
            Outcome::Reject => self.give_back(job, "rejected", Ack::reject),
            Outcome::Failed(failure) => return Some((job, failure)),
            Outcome::Reply(_) | Outcome::Each(_) => {
                return Some((job, Failure::permanent("this outcome is not possible here")));
            }
        }
        None
    }

    pub(super) fn give_back(&self, job: Job, outcome: &'static str, settle: fn(Ack)) {
        count_outcome(&self.engine.name, job.message.queue(), outcome);
        settle(job.ack);
    }

    /// Tells the scaler, the prefetch and the breaker of attempts that went alike, and gives the
    /// handler's time in each.
    pub(super) fn record<'a>(
        &self,
        runs: impl IntoIterator<Item = &'a [Job]>,
        outcome: &Outcome,
        watch: Stopwatch,
    ) -> Duration {
        let now = watch.ended.unwrap_or_else(Instant::now);
        let (time, turn) = (now - watch.began, now - watch.taken);
        let failure = outcome.failure().map(Failure::kind);
        let (mut tally, mut is_first_try) = (self.tally.lock(), false);
        for run in runs {
            tally.record(failure, time, turn);
            is_first_try |= run[0].message.attempt == 1;
            for (at, Job { message, place, arrived, .. }) in run.iter().enumerate() {
                let failure = match outcome {
                    Outcome::Each(each) => {
                        each.get(at).and_then(Outcome::failure).map(Failure::kind)
                    }
                    _ => failure,
                };
                *(if failure.is_some() { &mut tally.failed } else { &mut tally.succeeded }) += 1;
                let attempt = Attempt {
                    message,
                    lane: place.lane,
                    wait: (arrived, &watch.began),
                    time,
                    failure,
                };
                tally.meters.record(&self.engine.name, &attempt);
            }
        }
        drop(tally);
        if failure.is_none() && self.engine.receive_timeout.is_some() {
            self.engine.report(Report::Round { consumer: self.id, busy: true });
        }
        // Later attempts say more about the message than about the downstream.
        if failure.is_none_or(|kind| kind != FailureKind::Permanent && is_first_try) {
            self.engine.gate.record(failure.is_none(), |open| {
                let cause = "every message fails, so the circuit breaker is open";
                let state = open.then_some(HealthState::Blocked);
                self.engine.board.report(Witness::Breaker, None, state, Some(cause));
                self.engine.emit(if open { Event::BreakerOpened } else { Event::BreakerClosed });
            });
        }
        time
    }
}

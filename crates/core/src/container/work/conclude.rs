//! The end of an attempt: what each outcome leads to.

use std::sync::Arc;

use super::Crew;
use super::output::Unsent;
use super::record::Stopwatch;
use super::retry::Retries;
use crate::amqp::Publication;
use crate::consumer::{Job, Together, ack_all};
use crate::telemetry::count_outcome;
use crate::{Ack, Failure, Outcome};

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
        if output.is_empty() && matches!(outcome, Outcome::Ack) {
            self.record_done(run, 1, watch);
            ack_all(run);
            return None;
        }
        let _together = Together::of(run);
        let time = self.record(run, &outcome, watch);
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
}

//! What an outcome leads to: a settlement, a publication, a retry or a copy.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Crew;
use super::copy::Destination;
use crate::amqp::Publication;
use crate::broker::CONFIRM_TIMEOUT;
use crate::consumer::Job;
use crate::container::engine::Report;
use crate::container::health::Witness;
use crate::policy::retry::{self, Next};
use crate::telemetry::{Attempt, count_outcome};
use crate::{
    Ack, Error, Event, Failure, FailureKind, HealthState, OnFailure, OnPanic, Outcome, copies,
};

const MAX_REASON: usize = 4096;

/// Messages that need another attempt, each with the time to wait.
pub(super) type Retries = Vec<(Job, Duration)>;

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
}

/// Messages that succeeded, and what must be published before they are acked.
pub(super) struct Unsent {
    jobs: Vec<Job>,
    output: Vec<Publication>,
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
        let time = self.record(run, &outcome, watch);
        if output.is_empty() && matches!(outcome, Outcome::Ack) {
            run.drain(..).for_each(|job| job.ack.ack());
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
                other => self.settle(job, other, retries, Self::fail),
            }
        }
        self.finish(Unsent { jobs, output }, may_commit, retries)
    }

    fn settle(
        self: &Arc<Self>,
        job: Job,
        outcome: Outcome,
        retries: &mut Retries,
        on_failure: fn(&Arc<Self>, Job, Failure, &mut Retries),
    ) {
        match outcome {
            Outcome::Ack => job.ack.ack(),
            Outcome::Requeue => self.give_back(job, "requeued", Ack::requeue),
            Outcome::Reject => self.give_back(job, "rejected", Ack::reject),
            Outcome::Failed(failure) => on_failure(self, job, failure, retries),
            Outcome::Reply(_) | Outcome::Each(_) => {
                on_failure(
                    self,
                    job,
                    Failure::permanent("this outcome is not possible here"),
                    retries,
                );
            }
        }
    }

    fn give_back(&self, job: Job, outcome: &'static str, settle: fn(Ack)) {
        count_outcome(&self.engine.name, job.message.queue(), outcome);
        settle(job.ack);
    }

    /// Acks at once, or gives back what needs the publisher first.
    fn finish(
        self: &Arc<Self>,
        Unsent { jobs, mut output }: Unsent,
        may_commit: bool,
        retries: &mut Retries,
    ) -> Option<Unsent> {
        let origin = jobs.first()?.ack.channel();
        let ack = |jobs: Vec<Job>| jobs.into_iter().for_each(|job| job.ack.ack());
        if let Err(problem) = output.iter().try_for_each(Publication::check) {
            let failure = Failure::permanent(Error::Unpublishable(problem));
            jobs.into_iter().for_each(|job| self.fail(job, failure.clone(), retries));
        } else if output.is_empty() {
            ack(jobs);
        } else if let Some(origin) = origin.filter(|_| may_commit) {
            Ack::defer(jobs.iter().map(|job| &job.ack), &mut output);
            origin.commit_with(output, || ack(jobs));
        } else {
            return Some(Unsent { jobs, output });
        }
        None
    }

    pub(super) async fn send(self: &Arc<Self>, unsent: Unsent, retries: &mut Retries) {
        let sent = self.publish(&unsent.output).await;
        self.conclude_sent(unsent.jobs, &sent, retries);
    }

    pub(super) fn send_aside(self: &Arc<Self>, Unsent { jobs, output }: Unsent) {
        self.set_aside(jobs.len(), |crew| async move {
            let mut sent = crew.publish(&output).await;
            // Later messages have run by now, so only the publish may be repeated.
            if sent.is_err() && crew.engine.is_ordered() {
                let mut attempts = 1..;
                while let Err(failure) = &sent
                    && let Next::Wait(wait) = retry::next(
                        &crew.engine.settings.retry,
                        attempts.next().unwrap_or(u32::MAX),
                        failure,
                        false,
                    )
                    && crew.wait(&jobs[0], sleep(wait)).await.is_some()
                {
                    sent = crew.publish(&output).await;
                }
                sent = sent.map_err(|failure| failure.with_kind(FailureKind::Permanent));
            }
            let mut retries = Retries::new();
            crew.conclude_sent(jobs, &sent, &mut retries);
            crew.retry_aside(retries);
        });
    }

    async fn publish(&self, output: &[Publication]) -> Result<(), Failure> {
        let broker = &self.engine.broker;
        let sent = match output {
            [reply] if !reply.mandatory => {
                broker.publish_in_company(reply.clone(), CONFIRM_TIMEOUT).await
            }
            output => Box::pin(broker.publish_all(output)).await,
        };
        sent.map_err(Failure::from)
    }

    fn conclude_sent(
        self: &Arc<Self>,
        jobs: Vec<Job>,
        sent: &Result<(), Failure>,
        retries: &mut Retries,
    ) {
        for job in jobs {
            match sent {
                Ok(()) => job.ack.ack(),
                Err(failure) => self.fail(job, failure.clone(), retries),
            }
        }
    }

    /// Lets the error handler, and then the policies, decide on a failure.
    pub(super) fn fail(self: &Arc<Self>, job: Job, failure: Failure, retries: &mut Retries) {
        let classify = |classify: &crate::container::engine::ErrorFn| {
            catch_unwind(AssertUnwindSafe(|| classify(&job.message, failure.clone()))).ok()
        };
        let outcome = self.engine.on_error.as_ref().and_then(classify);
        self.settle(
            job,
            outcome.unwrap_or(Outcome::Failed(failure)),
            retries,
            |crew, job, failure, retries| {
                retries.extend(crew.apply_policies(job, &failure));
            },
        );
    }

    fn apply_policies(
        self: &Arc<Self>,
        mut job: Job,
        failure: &Failure,
    ) -> Option<(Job, Duration)> {
        let (engine, settings) = (&self.engine, &self.engine.settings);
        let reason = reason(failure);
        let on_panic = Some(settings.on_panic).filter(|_| failure.kind() == FailureKind::Panicked);
        let is_fatal =
            failure.kind() == FailureKind::Fatal || on_panic.is_some_and(|p| p != OnPanic::Retry);
        let next =
            if is_fatal || !job.ack.is_live() { Next::GiveUp } else { self.next(&job, failure) };
        engine.emit(Event::attempt_failed(&job.message, &reason, next != Next::GiveUp));
        if on_panic == Some(OnPanic::Exit) {
            std::process::exit(99);
        } else if is_fatal {
            self.halt();
            engine.report(Report::Fatal(Error::Fatal(reason)));
            self.put_back([job].into_iter());
            return None;
        }
        match (next, engine.parking_queue(job.message.queue())) {
            (Next::Wait(wait), _) => {
                job.message.retry();
                job.progress.spent += wait;
                job.progress.admitted = false;
                job.progress.alone |= failure.is_shared;
                return Some((job, wait));
            }
            _ if !job.ack.is_live() => {}
            (Next::Delay(delay), _) => self.copy_aside(job, Destination::Delay(delay), reason),
            (Next::GiveUp, Some(queue)) => {
                self.copy_aside(job, Destination::Parking(queue), reason)
            }
            (Next::GiveUp, None)
                if settings.on_failure == OnFailure::Requeue
                    && failure.kind() != FailureKind::Permanent =>
            {
                self.give_back(job, "requeued", Ack::requeue)
            }
            (Next::GiveUp, None) => self.give_back(job, "rejected", Ack::reject),
        }
        None
    }

    fn next(&self, job: &Job, failure: &Failure) -> Next {
        let (engine, settings) = (&self.engine, &self.engine.settings);
        let may_delay = engine.key.is_none() && !engine.topology.is_temporary(job.message.queue());
        let next = retry::next(&settings.retry, job.message.attempt, failure, may_delay);
        let left = settings.delivery_timeout.saturating_sub(job.progress.spent);
        let next = match next {
            // No item is blamed for its batch before it has failed alone.
            Next::GiveUp | Next::Delay(_)
                if failure.is_shared
                    && settings.on_failure != OnFailure::Requeue
                    && !left.is_zero() =>
            {
                Next::Wait(Duration::ZERO)
            }
            Next::Wait(wait) if wait >= left => match settings.retry.delays.first() {
                Some(delay) if may_delay => Next::Delay(wait.max(*delay)),
                _ => Next::GiveUp,
            },
            next => next,
        };
        match next {
            Next::Delay(delay) if !copies::can_delay(&job.message, delay) => Next::GiveUp,
            next => next,
        }
    }

    /// Tells the scaler, the prefetch and the breaker, and gives the handler's time.
    fn record(&self, run: &[Job], outcome: &Outcome, watch: Stopwatch) -> Duration {
        let now = watch.ended.unwrap_or_else(Instant::now);
        let time = now - watch.began;
        let failure = outcome.failure().map(Failure::kind);
        let mut tally = self.tally.lock();
        tally.record(failure, time, now - watch.taken);
        for (at, Job { message, place, arrived, .. }) in run.iter().enumerate() {
            let failure = match outcome {
                Outcome::Each(each) => each.get(at).and_then(Outcome::failure).map(Failure::kind),
                _ => failure,
            };
            *(if failure.is_some() { &mut tally.failed } else { &mut tally.succeeded }) += 1;
            let attempt =
                Attempt { message, lane: place.lane, wait: watch.began - *arrived, time, failure };
            tally.meters.record(&self.engine.name, &attempt);
        }
        drop(tally);
        if failure.is_none() && self.engine.receive_timeout.is_some() {
            self.engine.report(Report::Round { consumer: self.id, busy: true });
        }
        // Later attempts say more about the message than about the downstream.
        if failure.is_none_or(|kind| kind != FailureKind::Permanent && run[0].message.attempt == 1)
        {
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

/// The failure as text that fits in a header and a log line.
fn reason(failure: &Failure) -> String {
    let text = catch_unwind(AssertUnwindSafe(|| failure.to_string()));
    let mut text = text.unwrap_or_else(|_| "an error whose `Display` panicked".into());
    if text.len() > MAX_REASON {
        text.truncate(text.floor_char_boundary(MAX_REASON - '…'.len_utf8()));
        text.push('…');
    }
    text
}

//! One message's way through a slot: the gate, the handler, and what its outcome leads to.

use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::oneshot::{self, error::TryRecvError};
use tokio::time::{Instant, sleep, timeout};
use tracing::Instrument;

use super::crew::Crew;
use super::engine::Report;
use super::health::Witness;
use super::{Event, HealthState, parking};
use crate::consumer::Job;
use crate::handler::Call;
use crate::policy::breaker::Probe;
use crate::{Ack, AckMode, Failure, FailureKind, OnFailure, Outcome};

/// When an attempt took its slot, and when its handler began.
#[derive(Clone, Copy)]
struct Stopwatch {
    taken: Instant,
    began: Instant,
}

impl Crew {
    /// Holds the slot, and the message's key, for as long as the message needs them.
    pub(super) async fn process(self: &Arc<Self>, mut job: Job, taken: Instant) {
        let mut watch = Stopwatch { taken, began: taken };
        loop {
            if !self.engine.gate.is_clear() {
                if !Box::pin(self.wait(&job, self.pass_gate(&job))).await {
                    return self.put_back(job);
                }
                watch.began = Instant::now();
            }
            if job.ack.is_void() || self.is_halted() {
                return self.put_back(job);
            }
            let Some((retry, wait)) = self.attempt(job, watch).await else { return };
            if !self.engine.is_ordered() {
                return self.set_aside(|crew| async move { crew.retry_later(retry, wait).await });
            }
            job = retry;
            if !Box::pin(self.wait(&job, sleep(wait))).await {
                return self.put_back(job);
            }
            let now = Instant::now();
            watch = Stopwatch { taken: now, began: now };
        }
    }

    async fn pass_gate(&self, job: &Job) {
        if !job.admitted {
            let is_fresh = job.message.attempt == 1 && self.engine.settings.retry.attempts > 1;
            let probe =
                if is_fresh && !self.engine.is_ordered() { Probe::Fresh } else { Probe::Costly };
            self.engine.gate.pass_breaker(probe).await;
        }
        self.engine.gate.pass_rate_limit().await;
    }

    pub(super) fn put_back(&self, job: Job) {
        if !job.ack.is_void() {
            self.buffer.put_back([job].into_iter());
        }
    }

    async fn retry_later(&self, mut job: Job, wait: Duration) {
        let turn = async {
            sleep(wait).await;
            self.engine.gate.pass_breaker(Probe::Costly).await;
        };
        job.admitted = self.wait(&job, turn).await;
        self.put_back(job);
    }

    /// Makes one attempt. Gives the job back, with the time to wait, if it needs another.
    async fn attempt(self: &Arc<Self>, mut job: Job, watch: Stopwatch) -> Option<(Job, Duration)> {
        let (lent, returned) = match self.engine.ack_mode {
            AckMode::Auto => (None, None),
            AckMode::Manual => Some(job.ack.lend()).unzip(),
            AckMode::None => {
                job.ack.take().ack();
                (None, None)
            }
        };
        let call = Call::new(job.message.clone(), self.engine.states.clone(), lent);
        let outcome = self.call(call, job.spent).await;
        let Some(mut returned) = returned else { return self.conclude(job, outcome, watch) };
        let unsettled = match returned.try_recv() {
            Ok(ack) => Some(ack),
            Err(TryRecvError::Closed) => None,
            Err(TryRecvError::Empty) if job.place.key.is_some() => returned.await.ok(),
            Err(TryRecvError::Empty) => {
                // The slot is freed, or a handler that gathers handles could never get a second.
                self.set_aside(|crew| crew.await_handle(job, outcome, watch, returned));
                return None;
            }
        };
        self.conclude_manual(job, outcome, watch, unsettled)
    }

    async fn call(&self, call: Call, spent: Duration) -> Outcome {
        let message = call.message();
        let span = tracing::info_span!(
            "message",
            queue = message.queue(),
            routing_key = ?message.routing_key(),
            attempt = message.attempt(),
        );
        let handling = AssertUnwindSafe(async { self.engine.handler.call(call).await });
        let mut handling = pin!(handling.catch_unwind().instrument(span));
        // A handler that is done at once needs no timer.
        let caught = match poll_fn(|cx| Poll::Ready(handling.as_mut().poll(cx))).await {
            Poll::Ready(caught) => caught,
            Poll::Pending => {
                let settings = &self.engine.settings;
                let left = settings.delivery_timeout.saturating_sub(spent);
                let limit = settings.handler_timeout.map_or(left, |limit| limit.min(left));
                timeout(limit, handling).await.unwrap_or_else(|_| {
                    let failure = Failure::from(format!("the handler timed out after {limit:?}"));
                    Ok(Outcome::Failed(failure.with_kind(FailureKind::TimedOut)))
                })
            }
        };
        caught.unwrap_or_else(|payload| Outcome::Failed(Failure::from_panic(&*payload)))
    }

    async fn await_handle(
        self: Arc<Self>,
        job: Job,
        outcome: Outcome,
        watch: Stopwatch,
        returned: oneshot::Receiver<Ack>,
    ) {
        let unsettled = returned.await.ok();
        if let Some((retry, wait)) = self.conclude_manual(job, outcome, watch, unsettled) {
            self.retry_later(retry, wait).await;
        }
    }

    fn conclude_manual(
        self: &Arc<Self>,
        mut job: Job,
        mut outcome: Outcome,
        watch: Stopwatch,
        unsettled: Option<Ack>,
    ) -> Option<(Job, Duration)> {
        if let Some(ack) = unsettled {
            job.ack = ack;
            if matches!(outcome, Outcome::Ack) {
                outcome = Outcome::Failed("the ack handle was dropped unsettled".into());
            }
        }
        self.conclude(job, outcome, watch)
    }

    fn conclude(
        self: &Arc<Self>,
        mut job: Job,
        outcome: Outcome,
        watch: Stopwatch,
    ) -> Option<(Job, Duration)> {
        job.spent += self.record(&job, &outcome, watch);
        match outcome {
            Outcome::Ack => job.ack.ack(),
            Outcome::Requeue => job.ack.requeue(),
            Outcome::Reject => job.ack.reject(),
            Outcome::Failed(failure) => return self.fail(job, &failure),
        }
        None
    }

    fn fail(self: &Arc<Self>, mut job: Job, failure: &Failure) -> Option<(Job, Duration)> {
        let settings = &self.engine.settings;
        let is_ours = !job.ack.is_spent() && !job.ack.is_void();
        let wait = settings.retry.after(job.message.attempt, failure.kind());
        let wait = wait.filter(|_| is_ours && job.spent < settings.delivery_timeout);
        let reason = parking::reason(failure);
        self.engine.emit(Event::attempt_failed(&job.message, &reason, wait.is_some()));
        if let Some(wait) = wait {
            job.message.attempt += 1;
            job.admitted = false;
            return Some((job, wait));
        }
        match self.engine.parking_queue(job.message.queue()) {
            _ if !is_ours => {}
            Some(queue) => {
                job.place.key = None;
                self.set_aside(|crew| parking::park(crew, job, queue, reason));
            }
            None if settings.on_failure == OnFailure::Requeue
                && failure.kind() != FailureKind::Permanent =>
            {
                job.ack.requeue()
            }
            None => job.ack.reject(),
        }
        None
    }

    /// Tells the scaler, the prefetch and the breaker, and gives the handler's time.
    fn record(&self, job: &Job, outcome: &Outcome, watch: Stopwatch) -> Duration {
        let now = Instant::now();
        let failure = match outcome {
            Outcome::Failed(failure) => Some(failure.kind()),
            _ => None,
        };
        let mut tally = self.tally.lock();
        tally.turns = (tally.turns.0 + 1, tally.turns.1 + (now - watch.taken));
        let time = now - watch.began;
        if let Some(kind) = failure {
            tally.failed += 1;
            tally.recent.failed += 1;
            let overloaded = matches!(kind, FailureKind::Overloaded | FailureKind::TimedOut);
            tally.recent.overloaded += u64::from(overloaded);
        } else {
            tally.succeeded += 1;
            tally.recent.succeeded.record(time);
        }
        drop(tally);
        if failure.is_none() && self.engine.receive_timeout.is_some() {
            self.engine.report(Report::Round { consumer: self.id, busy: true });
        }
        // Later attempts say more about the message than about the downstream.
        if failure.is_none_or(|kind| kind != FailureKind::Permanent && job.message.attempt == 1) {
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

//! One call of the handler, from its arguments to its outcome.

use std::future::{pending, poll_fn};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::{Instant, timeout};
use tracing::{Instrument, Span};

use super::Crew;
use super::record::Stopwatch;
use super::retry::Retries;
use super::thread::Thread;
use crate::consumer::{Job, Origin};
use crate::handler::{Call, Cancellation, Handling, Outbox};
use crate::{AckMode, Failure, FailureKind, Outcome, telemetry};

/// An attempt that takes longer may be the one that passes the broker's ack timeout.
const LONG: Duration = Duration::from_secs(1);

/// An attempt whose handler has been polled once, and has not simply succeeded.
pub(super) struct Begun<'a> {
    span: Span,
    handling: Handling<'a>,
    first: Poll<Outcome>,
}

impl Crew {
    /// Makes one attempt at all of `run`, which it empties. Those that need another go to `retries`.
    /// Says when the handler ended, unless there was more to wait for after that. A very quick
    /// success may go on as a sprint, whose last message then takes its place.
    pub(super) async fn attempt(
        self: &Arc<Self>,
        run: &mut Vec<Job>,
        mut watch: Stopwatch,
        retries: &mut Retries,
    ) -> Option<Instant> {
        let engine = &*self.engine;
        let states = engine.states.clone();
        let mut call = match &run[..] {
            [job] => Call::new(job.message.clone(), states),
            jobs => Call::of_batch(jobs.iter().map(|job| job.message.clone()).collect(), states),
        };
        let origin = (engine.needs.cancellation || engine.ack_mode == AckMode::Manual)
            .then(|| run[0].ack.channel())
            .flatten();
        if engine.needs.cancellation {
            let void = origin.as_ref().map(Origin::token).unwrap_or_default();
            call.insert(Cancellation { stop: engine.stop.clone(), void });
        }
        let outbox =
            engine.needs.outbox.then(Outbox::default).inspect(|outbox| call.insert(outbox.clone()));
        let thread = (engine.needs.thread && engine.is_ordered()).then(|| Thread::of(&mut call));
        let mut returned = None;
        match engine.ack_mode {
            AckMode::Auto => {}
            AckMode::Manual => {
                let (lent, receiver) = run[0].ack.lend();
                call.insert(lent);
                returned = Some(receiver);
            }
            AckMode::None => run.iter_mut().for_each(|job| job.ack.take().ack()),
        }
        // Polled once by itself, since a handler that is done at once needs no timer.
        let mut call = Some(call);
        let begun = poll_fn(|cx| {
            let first = self.begin(call.take().expect("this is ready at once"), cx);
            Poll::Ready(self.sprint(first, run, &mut watch, cx))
        })
        .await;
        let (mut outcome, mut output) = (Outcome::Ack, Vec::new());
        if let Some(Begun { span, handling, first }) = begun {
            let handling = pin!(handling.instrument(span.clone()));
            outcome = match first {
                Poll::Ready(outcome) => outcome,
                Poll::Pending => self.oversee(&run[0], origin, handling).await,
            };
            output = outbox.map(|outbox| outbox.take()).unwrap_or_default();
            #[cfg(feature = "opentelemetry")]
            if !span.is_disabled() {
                telemetry::propagation::pass_on_all(&span, &mut outcome, &mut output);
            }
        }
        let unsent = match returned {
            None => {
                watch.ended.get_or_insert_with(Instant::now);
                self.conclude(run, outcome, output, watch, retries)
            }
            Some(returned) => {
                Box::pin(self.conclude_manual(run, outcome, output, watch, returned, retries)).await
            }
        };
        if let Some(thread) = thread.filter(Thread::is_running) {
            Box::pin(thread.join(engine)).await;
            watch.ended = None;
        }
        match unsent {
            None => {}
            // What an ordered handler publishes stays in order. Replies need not.
            Some(unsent) if engine.needs.outbox && engine.is_ordered() => {
                Box::pin(self.send(unsent, retries)).await;
                return None;
            }
            Some(unsent) => self.send_aside(unsent),
        }
        watch.ended
    }

    /// Calls the handler, and runs it up to its first wait. `None` if it has succeeded by then.
    #[inline(always)]
    pub(super) fn begin(&self, call: Call, cx: &mut Context<'_>) -> Option<Begun<'_>> {
        let span = telemetry::span(call.messages());
        let entered = span.enter();
        let mut handling = self.engine.stack.top().start(call);
        let first = handling.poll_unless_acked(cx);
        drop(entered);
        match first {
            // What it has put in an outbox may need the span.
            None if !self.engine.needs.outbox => None,
            _ => Some(Begun { span, handling, first: first.unwrap_or(Poll::Ready(Outcome::Ack)) }),
        }
    }

    /// Holds a handler to its timeout, and charges it an attempt if the broker's comes first.
    async fn oversee(
        &self,
        job: &Job,
        origin: Option<Origin>,
        mut handling: Pin<&mut impl Future<Output = Outcome>>,
    ) -> Outcome {
        let settings = &self.engine.settings;
        let left = settings.delivery_timeout.saturating_sub(job.progress.spent);
        let limit = settings.handler_timeout.map_or(left, |limit| limit.min(left));
        if let Ok(outcome) = timeout(limit.min(LONG), handling.as_mut()).await {
            return outcome;
        }
        let waited = job.arrived.elapsed().saturating_sub(job.progress.spent + LONG);
        let watch_channel = async {
            if let Some(origin) = origin.or_else(|| job.ack.channel()) {
                let cause = origin.lost(job.arrived).await;
                // Not if the message spent most of that time waiting for a slot.
                if cause.is_ack_timeout() && waited < job.arrived.elapsed() / 2 {
                    let reason = format!("the handler outlasted the broker's ack timeout: {cause}");
                    self.engine.memory.note(&job.message, job.message.attempt, Some(reason));
                }
            }
            pending().await
        };
        let overtime = async {
            tokio::select! {
                // A handler that ends on its cancellation must be charged first.
                biased;
                never = watch_channel => never,
                outcome = handling => outcome,
            }
        };
        Box::pin(timeout(limit.saturating_sub(LONG), overtime)).await.unwrap_or_else(|_| {
            let failure = Failure::from(format!("the handler timed out after {limit:?}"));
            Outcome::Failed(failure.with_kind(FailureKind::TimedOut))
        })
    }
}

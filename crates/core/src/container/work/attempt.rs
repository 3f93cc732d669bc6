//! One call of the handler, from its arguments to its outcome.

use std::future::{pending, poll_fn};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{Instant, timeout};
use tracing::Instrument;

use super::Crew;
use super::record::Stopwatch;
use super::retry::Retries;
use super::sprint::Hand;
use crate::consumer::{Job, Origin, Together};
use crate::handler::{Call, Cancellation, Messages, Outbox};
use crate::{AckMode, Failure, FailureKind, Outcome, telemetry};

/// An attempt that takes longer may be the one that passes the broker's ack timeout.
const LONG: Duration = Duration::from_secs(1);

impl Crew {
    /// Makes one attempt at all of `run`, which it empties. Those that need another go to `retries`.
    /// Says when the handler ended, unless there was more to wait for after that. In a sprint,
    /// the watch runs on.
    pub(super) async fn attempt(
        self: &Arc<Self>,
        run: &mut Vec<Job>,
        hand: &mut Hand,
        mut watch: Stopwatch,
        retries: &mut Retries,
    ) -> Option<Instant> {
        let engine = &*self.engine;
        let messages = match &run[..] {
            [job] => Messages::One(job.message.clone()),
            jobs => Messages::Many(jobs.iter().map(|job| job.message.clone()).collect()),
        };
        let mut call = Call::new(messages, engine.states.clone());
        let origin = (engine.needs.cancellation || engine.ack_mode == AckMode::Manual)
            .then(|| run[0].ack.channel())
            .flatten();
        if engine.needs.cancellation {
            let void = origin.as_ref().map(Origin::token).unwrap_or_default();
            call.insert(Cancellation { stop: engine.stop.clone(), void });
        }
        let outbox =
            engine.needs.outbox.then(Outbox::default).inspect(|outbox| call.insert(outbox.clone()));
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
        let span = telemetry::span(call.messages());
        let mut handling = {
            let _entered = span.enter();
            engine.stack.top().run(call)
        };
        // A handler that is done at once needs no timer.
        let first = poll_fn(|cx| {
            let _entered = span.enter();
            Poll::Ready(handling.poll_unpin(cx))
        })
        .await;
        let is_success = matches!(first, Poll::Ready(Outcome::Ack));
        if is_success && hand.sprint_past(run, watch.began) {
            return Some(watch.began);
        }
        self.end_sprint(hand, &mut watch);
        if !is_success {
            self.note_pace(hand, None);
        }
        #[cfg_attr(not(feature = "opentelemetry"), expect(unused_mut))]
        let mut outcome = {
            let handling = pin!(handling.instrument(span.clone()));
            match first {
                Poll::Ready(outcome) => outcome,
                Poll::Pending => self.oversee(&run[0], origin, handling).await,
            }
        };
        #[cfg_attr(not(feature = "opentelemetry"), expect(unused_mut))]
        let mut output = outbox.map(|outbox| outbox.take()).unwrap_or_default();
        #[cfg(feature = "opentelemetry")]
        if !span.is_disabled() {
            telemetry::propagation::pass_on_all(&span, &mut outcome, &mut output);
        }
        let unsent = match returned {
            None => {
                let ended = *watch.ended.insert(Instant::now());
                if is_success {
                    self.note_pace(hand, Some(ended - watch.began));
                }
                let _together = Together::of(run);
                self.conclude(run, outcome, output, watch, retries)
            }
            Some(returned) => {
                Box::pin(self.conclude_manual(run, outcome, output, watch, returned, retries)).await
            }
        };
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

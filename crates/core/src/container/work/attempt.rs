//! The way of messages through a slot: the gate, the handler, and retries in place.

use std::collections::VecDeque;
use std::future::{pending, poll_fn};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::sync::oneshot::{self, error::TryRecvError};
use tokio::time::{Instant, sleep, timeout};
use tracing::Instrument;

use super::Crew;
use super::conclude::{Retries, Stopwatch, Unsent};
use crate::amqp::Publication;
use crate::consumer::{Job, Origin};
use crate::handler::{Call, Cancellation, Messages, Outbox};
use crate::policy::breaker::Probe;
use crate::{Ack, AckMode, Failure, FailureKind, Outcome, telemetry};

/// An attempt that takes longer may be the one that passes the broker's ack timeout.
const LONG: Duration = Duration::from_secs(1);

impl Crew {
    /// Works through `line`, holding the slot and the messages' keys for as long as they need
    /// them. `run` is scratch space, for the messages of one attempt. If the last thing done was
    /// an attempt, it says when that ended.
    pub(super) async fn process(
        self: &Arc<Self>,
        line: &mut VecDeque<Job>,
        run: &mut Vec<Job>,
        taken: Instant,
    ) -> Option<Instant> {
        let mut taken = Some(taken);
        while !line.is_empty() {
            let mut retries = Retries::new();
            self.next_run(line, run, &mut retries);
            let mut watch = Stopwatch::new(taken.take().unwrap_or_else(Instant::now));
            let attempted = run.is_empty()
                || match self.engine.gate.try_enter(run) {
                    Some(_inside) if self.may_start(run) => {
                        taken = self
                            .attempt(run, watch, &mut retries)
                            .await
                            .filter(|_| retries.is_empty());
                        true
                    }
                    Some(_) => false,
                    None => Box::pin(self.attempt_in_turn(run, &mut watch, &mut retries)).await,
                };
            if !attempted {
                run.extend(retries.into_iter().map(|(job, _)| job));
            } else if retries.is_empty() || Box::pin(self.await_retries(retries, run, line)).await {
                continue;
            }
            self.put_back(run.drain(..).chain(line.drain(..)));
        }
        taken
    }

    /// Moves the messages for one attempt from `line` to `run`. It ends early at one that cannot
    /// be prepared and should be retried, which goes to `retries`.
    fn next_run(
        self: &Arc<Self>,
        line: &mut VecDeque<Job>,
        run: &mut Vec<Job>,
        retries: &mut Retries,
    ) {
        while run.len() < self.engine.settings.batch_size() && retries.is_empty() {
            let Some(job) = line.pop_front() else { return };
            let Some(job) = self.prepare(job, line, retries) else { continue };
            let is_alone = job.progress.alone || job.progress.suspect;
            if is_alone && !run.is_empty() {
                return line.push_front(job);
            }
            run.push(job);
            if is_alone {
                return;
            }
        }
    }

    pub(super) fn may_start(&self, run: &[Job]) -> bool {
        !self.is_halted() && !run.iter().any(|job| job.ack.is_void())
    }

    /// The slow way in, when the gate is not clear. Says whether the attempt was made.
    async fn attempt_in_turn(
        self: &Arc<Self>,
        run: &mut Vec<Job>,
        watch: &mut Stopwatch,
        retries: &mut Retries,
    ) -> bool {
        let (gate, first) = (&self.engine.gate, &run[0]);
        let turn = async {
            if !first.progress.admitted {
                let is_fresh =
                    first.message.attempt == 1 && self.engine.settings.retry.in_place > 1;
                let cheap = is_fresh && !self.engine.is_ordered();
                gate.pass_breaker(if cheap { Probe::Fresh } else { Probe::Costly }).await;
            }
            gate.pass_rate_limit(run.len()).await;
        };
        if self.wait(first, turn).await.is_none() {
            return false;
        }
        if first.progress.suspect {
            return self.try_suspect(run, watch, retries).await;
        }
        let Some(_inside) = self.wait(first, gate.enter()).await.filter(|_| self.may_start(run))
        else {
            return false;
        };
        watch.began = Instant::now();
        self.attempt(run, *watch, retries).await;
        true
    }

    /// Where order matters, waits here and puts the retries first in `line`. Otherwise they wait
    /// aside. Says whether to go on; if not, they are left in `run`.
    async fn await_retries(
        self: &Arc<Self>,
        retries: Retries,
        run: &mut Vec<Job>,
        line: &mut VecDeque<Job>,
    ) -> bool {
        if !self.engine.is_ordered() {
            self.retry_aside(retries);
            return true;
        }
        let wait = retries.iter().map(|(_, wait)| *wait).max().unwrap_or_default();
        run.extend(retries.into_iter().map(|(job, _)| job));
        if self.wait(&run[0], sleep(wait)).await.is_none() {
            return false;
        }
        run.drain(..)
            .rev()
            .filter_map(|job| self.keep_for_retry(job))
            .for_each(|job| line.push_front(job));
        true
    }

    pub(super) fn retry_aside(self: &Arc<Self>, retries: Retries) {
        for (mut job, wait) in retries {
            job.place.key = None;
            self.set_aside(1, |crew| async move {
                let turn = async {
                    sleep(wait).await;
                    // Each ack timeout would bring the message closer to its delivery limit.
                    let limit = crew.engine.settings.delivery_timeout;
                    let left = limit.saturating_sub(job.arrived.elapsed());
                    timeout(left, crew.engine.gate.pass_breaker(Probe::Costly)).await.ok();
                };
                job.progress.admitted = crew.wait(&job, turn).await.is_some();
                crew.put_back(crew.keep_for_retry(job).into_iter());
            });
        }
    }

    /// Under stateful retry, the message goes by way of its queue instead.
    fn keep_for_retry(&self, job: Job) -> Option<Job> {
        // An item would come back inside its batch, and never be counted or judged alone.
        if !self.engine.settings.retry.stateful || job.progress.alone || job.ack.is_part() {
            return Some(job);
        }
        self.engine.memory.note(&job.message, job.message.attempt - 1, None);
        job.ack.requeue();
        None
    }

    /// Makes one attempt at all of `run`, which it empties. Those that need another go to `retries`.
    /// Says when the handler ended, unless there was more to wait for after that.
    pub(super) async fn attempt(
        self: &Arc<Self>,
        run: &mut Vec<Job>,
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
        let outcome = {
            let handling = span.in_scope(|| engine.stack.top().run(call));
            let mut handling = pin!(handling.instrument(span.clone()));
            // A handler that is done at once needs no timer.
            match poll_fn(|cx| Poll::Ready(handling.as_mut().poll(cx))).await {
                Poll::Ready(outcome) => outcome,
                Poll::Pending => self.oversee(&run[0], origin, handling).await,
            }
        };
        let output = outbox.map(|outbox| outbox.take()).unwrap_or_default();
        #[cfg(feature = "opentelemetry")]
        let (outcome, output) = telemetry::propagation::pass_on_all(&span, outcome, output);
        let unsent = match returned {
            None => {
                watch.ended = Some(Instant::now());
                let batch_origin = run.get(1).and_then(|job| job.ack.channel());
                let conclude = || self.conclude(run, outcome, output, watch, retries);
                match batch_origin {
                    Some(origin) => origin.together(conclude),
                    None => conclude(),
                }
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

    /// In manual mode the attempt lasts until its handle is used or dropped.
    async fn conclude_manual(
        self: &Arc<Self>,
        run: &mut Vec<Job>,
        outcome: Outcome,
        output: Vec<Publication>,
        watch: Stopwatch,
        mut returned: oneshot::Receiver<Ack>,
        retries: &mut Retries,
    ) -> Option<Unsent> {
        let conclude =
            move |crew: &Arc<Self>, run: &mut Vec<Job>, ack: Option<Ack>, retries: &mut Retries| {
                let outcome = match (ack.map(|ack| run[0].ack = ack), outcome) {
                    (Some(()), Outcome::Ack) => {
                        Outcome::Failed("the ack handle was dropped unsettled".into())
                    }
                    (_, outcome) => outcome,
                };
                crew.conclude(run, outcome, output, watch, retries)
            };
        let answer = match returned.try_recv() {
            Err(TryRecvError::Empty) if run[0].place.key.is_some() => {
                let patience = self.engine.settings.delivery_timeout;
                timeout(patience, &mut returned).await.ok().map(Result::ok)
            }
            Err(TryRecvError::Empty) => None,
            answer => Some(answer.ok()),
        };
        match answer {
            Some(ack) => conclude(self, run, ack, retries),
            // The slot is freed, or a handler that gathers handles could never get a second.
            None => {
                let mut run = std::mem::take(run);
                self.set_aside(1, |crew| async move {
                    let mut retries = Retries::new();
                    if let Some(unsent) =
                        conclude(&crew, &mut run, returned.await.ok(), &mut retries)
                    {
                        crew.send(unsent, &mut retries).await;
                    }
                    crew.retry_aside(retries);
                });
                None
            }
        }
    }
}

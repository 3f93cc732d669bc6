//! What a failure leads to: another attempt, a copy, or a settlement.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use super::Crew;
use super::copy::Destination;
use super::retry::Retries;
use crate::consumer::Job;
use crate::container::engine::Report;
use crate::policy::retry::{self, Next};
use crate::{Ack, Error, Event, Failure, FailureKind, OnFailure, OnPanic, Outcome, copies};

const MAX_REASON: usize = 4096;

impl Crew {
    /// Lets the error handler, and then the policies, decide on a failure.
    pub(super) fn fail(self: &Arc<Self>, job: Job, failure: Failure, retries: &mut Retries) {
        let outcome = self.engine.on_error.as_ref().and_then(|classify| {
            catch_unwind(AssertUnwindSafe(|| classify(&job.message, failure.clone()))).ok()
        });
        if let Some((job, failure)) = self.settle(job, outcome.unwrap_or(Outcome::Failed(failure)))
        {
            retries.extend(self.apply_policies(job, &failure));
        }
    }

    /// Gives the job back if it should be tried again here, with the time to wait.
    fn apply_policies(
        self: &Arc<Self>,
        mut job: Job,
        failure: &Failure,
    ) -> Option<(Job, Duration)> {
        let (engine, settings, reason) = (&self.engine, &self.engine.settings, reason(failure));
        let on_panic = Some(settings.on_panic).filter(|_| failure.kind() == FailureKind::Panicked);
        let is_fatal =
            failure.kind() == FailureKind::Fatal || on_panic.is_some_and(|p| p != OnPanic::Retry);
        let next =
            if is_fatal || !job.ack.is_live() { Next::GiveUp } else { self.next(&job, failure) };
        engine.emit(Event::attempt_failed(&job.message, &reason, next != Next::GiveUp));
        if on_panic == Some(OnPanic::Exit) {
            std::process::exit(99);
        }
        match next {
            _ if is_fatal => {
                self.halt();
                engine.report(Report::Fatal(Error::Fatal(reason)));
                self.put_back([job].into_iter());
            }
            Next::Wait(wait) => {
                job.message.retry();
                job.progress.spent += wait;
                job.progress.admitted = false;
                job.progress.alone |= failure.is_shared;
                return Some((job, wait));
            }
            _ if !job.ack.is_live() => {}
            Next::Delay(delay) => self.copy_aside(job, Destination::Delay(delay), reason),
            Next::GiveUp => self.give_up(job, failure, reason),
        }
        None
    }

    fn next(&self, Job { message, progress, .. }: &Job, failure: &Failure) -> Next {
        let engine = &self.engine;
        let may_delay = !engine.settings.is_stream
            && engine.key.is_none()
            && !engine.topology.is_temporary(message.queue());
        match retry::decide(&engine.settings, message.attempt, progress.spent, failure, may_delay) {
            Next::Delay(delay) if !copies::can_delay(message, delay) => Next::GiveUp,
            next => next,
        }
    }

    fn give_up(self: &Arc<Self>, job: Job, failure: &Failure, reason: String) {
        let requeues = self.engine.settings.on_failure == OnFailure::Requeue
            && failure.kind() != FailureKind::Permanent;
        let from_stream = self.engine.settings.is_stream;
        match self.engine.parking_queue(job.message.queue()) {
            Some(queue) => {
                self.copy_aside(job, Destination::Parking { queue, from_stream }, reason)
            }
            None if requeues => self.give_back(job, "requeued", Ack::requeue),
            None => self.give_back(job, "rejected", Ack::reject),
        }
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

//! What happens to a delivery before its first attempt: checks, post-processors and splitting.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::Crew;
use super::retry::Retries;
use crate::consumer::{Job, Progress};
use crate::{CrashGuard, Failure, FailureKind, Message};

/// Returns to a quorum queue before a message is a suspect: more than a deployment causes, and
/// far fewer than the 20 at which the broker drops it.
const SUSPECT_AFTER: i64 = 3;

enum Prepared {
    Unchanged,
    Changed(Message),
    /// The items of a batch, or none if the message was discarded.
    Items(Vec<Message>),
}

impl Crew {
    /// Gets the last job of `run` ready for the handler, where it lies. Otherwise that job leaves
    /// `run`: it has failed, or it is a batch, whose items go first in `line`.
    pub(super) fn prepare<'a>(
        self: &Arc<Self>,
        run: &'a mut Vec<Job>,
        line: &mut VecDeque<Job>,
        retries: &mut Retries,
    ) -> Option<&'a Progress> {
        let job = run.last_mut()?;
        if !job.progress.prepared {
            let prepared = catch_unwind(AssertUnwindSafe(|| {
                self.check(job)?;
                self.transform(&job.message)
            }));
            match prepared.unwrap_or_else(|payload| Err(Failure::from_panic(&*payload))) {
                Ok(Prepared::Unchanged) => {}
                Ok(Prepared::Changed(message)) => job.message = job.message.replaced_by(&message),
                Ok(Prepared::Items(items)) => {
                    split(run.pop()?, items, line);
                    return None;
                }
                Err(failure) => {
                    self.fail(run.pop()?, failure, retries);
                    return None;
                }
            }
            job.progress.prepared = true;
        }
        run.last().map(|job| &job.progress)
    }

    /// Whether a first delivery needs nothing done, given that there are no post-processors.
    #[inline]
    pub(super) fn is_plain(&self, message: &Message) -> bool {
        let is_plain =
            || self.vet(message).is_ok() && matches!(self.engine.splitter.split(message), Ok(None));
        catch_unwind(AssertUnwindSafe(is_plain)).unwrap_or(false)
    }

    /// Refuses a message that no handler should get.
    #[inline]
    fn vet(&self, message: &Message) -> Result<(), Failure> {
        if let Some(defect) = message.defect() {
            return Err(Failure::permanent(defect));
        }
        let (size, limit) = (message.body().len() as u64, self.engine.settings.max_body);
        if size > limit {
            return Err(Failure::permanent(format!(
                "the body has {size} bytes, and `max_body` is {limit}"
            )));
        }
        Ok(())
    }

    fn check(&self, Job { message, progress, .. }: &mut Job) -> Result<(), Failure> {
        self.vet(message)?;
        if !message.redelivered() {
            return Ok(());
        }
        let settings = &self.engine.settings;
        progress.suspect = match settings.crash_guard {
            CrashGuard::Counted => message.returns() >= SUSPECT_AFTER,
            CrashGuard::Redelivered => true,
            CrashGuard::Off => false,
        };
        if let Some((attempts, reason)) = self.engine.memory.recall(message) {
            message.attempt = attempts;
            if let Some(reason) = reason.filter(|_| attempts >= settings.retry.in_place) {
                return Err(Failure::from(reason).with_kind(FailureKind::TimedOut));
            }
            message.attempt += 1;
        }
        Ok(())
    }

    fn transform(&self, received: &Message) -> Result<Prepared, Failure> {
        let mut changed = None;
        for step in &self.engine.post_processors {
            changed = step.process(changed.unwrap_or_else(|| received.clone()))?;
            if changed.is_none() {
                return Ok(Prepared::Items(Vec::new()));
            }
        }
        Ok(match self.engine.splitter.split(changed.as_ref().unwrap_or(received))? {
            Some(items) => Prepared::Items(items),
            None => changed.map_or(Prepared::Unchanged, Prepared::Changed),
        })
    }
}

fn split(batch: Job, items: Vec<Message>, line: &mut VecDeque<Job>) {
    let Job { ack, place, arrived, progress, message } = batch;
    let progress = Progress { prepared: true, ..progress };
    for (item, ack) in items.into_iter().rev().zip(ack.split()) {
        line.push_front(Job { message: message.item(&item), ack, place, arrived, progress });
    }
}

//! A message on its way through a consumer.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use super::Ack;
use super::backlog::{Place, Placed, take_front};
use crate::Message;

/// A message with the right to settle it. Dropping it hands the message back.
///
/// In the buffer and in a sprint it may also stand for the messages that follow in a stream's run,
/// since a job for each would cost more than a quick handler does.
pub(crate) struct Job {
    pub(crate) message: Message,
    pub(crate) ack: Ack,
    pub(crate) place: Place,
    pub(crate) arrived: Instant,
    pub(crate) progress: Progress,
}

/// How far a container has got with a message.
#[derive(Clone, Copy, Default)]
pub(crate) struct Progress {
    /// The time that its attempts have taken, with the waits between them.
    pub(crate) spent: Duration,
    /// It has been checked, post-processed and split.
    pub(crate) prepared: bool,
    /// It may have killed a process.
    pub(crate) suspect: bool,
    /// It must not share a batch.
    pub(crate) alone: bool,
    /// It has already waited its turn as a probe of the circuit breaker.
    pub(crate) admitted: bool,
}

impl Job {
    /// How many messages it stands for.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.ack.count()
    }

    /// Takes jobs for the first `count` messages out of `jobs`.
    pub(crate) fn take(jobs: &mut VecDeque<Self>, mut count: usize) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let job = (count > 0).then(|| take_front(jobs, count))??;
            count -= job.len();
            Some(job)
        })
    }
}

impl Placed for Job {
    fn place(&self) -> Place {
        self.place
    }

    #[inline]
    fn count(&self) -> usize {
        self.len()
    }

    #[inline]
    fn split_to(&mut self, count: usize) -> Option<Self> {
        let (ack, next) = (self.ack.split_to(count)?, self.message.later(count));
        Some(Self { message: std::mem::replace(&mut self.message, next), ack, ..*self })
    }
}

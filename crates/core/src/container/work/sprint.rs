//! Sprints: while a lone slot's handler succeeds at once, its messages share one reading of the
//! clock and one turn at each lock. Those would cost more than such a handler.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use super::Crew;
use super::conclude::Stopwatch;
use crate::consumer::{Job, ack_all};
use crate::{AckMode, Outcome};

/// The most messages in a sprint.
const LENGTH: usize = 32;
/// What a message may take for a sprint to follow.
const BRISK: Duration = Duration::from_micros(2);

/// The messages that a slot holds, apart from those of the attempt that it is making.
#[derive(Default)]
pub(super) struct Line {
    pub(super) jobs: VecDeque<Job>,
    /// How many of the last of them were taken ahead, for a sprint.
    ahead: usize,
    /// The successes of the sprint, which are not yet counted or acked.
    done: Vec<Job>,
    is_brisk: bool,
}

impl Line {
    pub(super) fn pop(&mut self) -> Option<Job> {
        self.ahead = self.ahead.min(self.jobs.len().saturating_sub(1));
        self.jobs.pop_front()
    }

    /// Takes `run`, which has succeeded at once, if the sprint goes on. Says whether it did.
    pub(super) fn sprint_past(&mut self, run: &mut Vec<Job>) -> bool {
        if self.ahead > 0 {
            self.done.extend(run.pop());
        }
        self.ahead > 0
    }

    /// Notes the time of an attempt that has succeeded at once.
    pub(super) fn note_success(&mut self, time: Duration) {
        self.is_brisk = time < BRISK;
    }
}

impl Crew {
    /// Adds more messages to a line of one, if they would be quick and no other slot could have them.
    pub(super) fn begin_sprint(&self, line: &mut Line) {
        let engine = &self.engine;
        if std::mem::take(&mut line.is_brisk)
            && self.slots() == 1
            && engine.key.is_none()
            && engine.ack_mode != AckMode::Manual
            && !engine.needs.outbox
            && engine.receive_timeout.is_none()
        {
            line.ahead = self.buffer.take_many(LENGTH - 1, &mut line.jobs);
        }
    }

    /// Settles what is done and returns what was taken ahead, as must be before any wait. What
    /// the sprint took beyond a brisk pace stays on `watch`, for the message that ends it.
    pub(super) fn end_sprint(&self, line: &mut Line, watch: &mut Stopwatch) {
        line.is_brisk = false;
        if line.ahead > 0 {
            self.put_back(line.jobs.drain(line.jobs.len() - std::mem::take(&mut line.ahead)..));
        }
        if let count @ 1.. = line.done.len() as u32 {
            let each = ((Instant::now() - watch.began) / (count + 1)).min(BRISK);
            self.record(line.done.chunks(1), &Outcome::Ack, watch.split_off(each, count));
            ack_all(&mut line.done);
        }
    }
}

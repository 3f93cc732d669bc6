//! Sprints: while a lone slot's handler succeeds at once, its messages share one reading of the
//! clock and one turn at each lock. Those would cost more than such a handler.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use super::Crew;
use super::record::Stopwatch;
use crate::AckMode;
use crate::consumer::{Job, ack_all};

/// The most messages in a sprint.
const LENGTH: usize = 32;
/// A sprint checks its pace after this many, which bounds what a handler that blocks can hold up.
const LAP: usize = 8;
/// What a message may take for a sprint to begin or go on.
const BRISK: Duration = Duration::from_micros(2);

/// The messages that a slot holds, apart from those of the attempt that it is making.
#[derive(Default)]
pub(super) struct Hand {
    pub(super) line: VecDeque<Job>,
    /// How many at the end of the line were taken ahead, for a sprint.
    ahead: usize,
    /// The successes of the sprint, which are not yet counted or acked.
    done: Vec<Job>,
    is_brisk: bool,
}

impl Hand {
    pub(super) fn pop(&mut self) -> Option<Job> {
        self.ahead = self.ahead.min(self.line.len().saturating_sub(1));
        self.line.pop_front()
    }

    /// Takes `run`, which has succeeded at once, if the sprint that `began` then goes on. Says
    /// whether it did.
    #[inline]
    pub(super) fn sprint_past(&mut self, run: &mut Vec<Job>, began: Instant) -> bool {
        let count = self.done.len() + 1;
        let goes_on = self.ahead > 0
            && (!count.is_multiple_of(LAP) || began.elapsed() < BRISK * count as u32);
        if goes_on {
            self.done.extend(run.pop());
        }
        goes_on
    }
}

impl Crew {
    /// Notes the `time` of an attempt that has succeeded at once, or `None` before any other.
    pub(super) fn note_pace(&self, hand: &mut Hand, time: Option<Duration>) {
        let engine = &self.engine;
        // With these, a slot may go on to wait, or each attempt counts by itself.
        hand.is_brisk = time.is_some_and(|time| time < BRISK)
            && engine.ack_mode != AckMode::Manual
            && !engine.needs.outbox
            && engine.settings.batch.is_none()
            && engine.settings.ack_batch.is_none()
            && engine.settings.rate_limit.is_none()
            && engine.receive_timeout.is_none();
        self.buffer.set_brisk(hand.is_brisk);
    }

    /// Adds to a hand of one message, if more would be quick and no other slot could have them.
    pub(super) fn begin_sprint(&self, hand: &mut Hand) {
        if hand.is_brisk && self.slots() == 1 && self.engine.key.is_none() {
            hand.ahead = self.buffer.take_many(LENGTH - 1, &mut hand.line);
        }
    }

    /// Settles what is done and returns what was taken ahead, before anything that may take time.
    /// What the sprint took beyond a brisk pace stays on `watch`, for the message that ends it.
    pub(super) fn end_sprint(&self, hand: &mut Hand, watch: &mut Stopwatch) {
        if hand.ahead > 0 {
            self.put_back(hand.line.drain(hand.line.len() - std::mem::take(&mut hand.ahead)..));
        }
        if let count @ 1.. = hand.done.len() as u32 {
            let each = (watch.began.elapsed() / (count + 1)).min(BRISK);
            self.record_done(hand.done.chunks(1), watch.split_off(each, count));
            ack_all(&mut hand.done);
        }
    }
}

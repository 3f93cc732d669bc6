//! Sprints: while a lone slot's handler succeeds at once, its messages share one reading of the
//! clock and one turn at each lock. Those would cost more than such a handler.

use std::collections::VecDeque;
use std::slice;
use std::task::Context;
use std::time::Duration;

use tokio::time::Instant;

use super::Crew;
use super::attempt::Begun;
use super::record::Stopwatch;
use crate::consumer::{Job, ack_all};
use crate::handler::Call;

/// The most jobs that a sprint adds, and the most messages of a stream.
const JOBS: usize = 31;
const MESSAGES: usize = 511;
/// A sprint checks its pace after this many, which bounds what a handler that blocks can hold up.
const LAP: u32 = 16;
/// What a message may take for a sprint to begin or go on.
const BRISK: Duration = Duration::from_micros(2);

impl Crew {
    /// Goes on to further messages, if the attempt at `run` has been a brisk success. It gives the
    /// last attempt that it began, whose job is then in `run`; the earlier ones are settled.
    pub(super) fn sprint<'a>(
        &'a self,
        first: Option<Begun<'a>>,
        run: &mut Vec<Job>,
        watch: &mut Stopwatch,
        cx: &mut Context<'_>,
    ) -> Option<Begun<'a>> {
        if first.is_none() && self.engine.may_be_brisk {
            watch.ended = Some(Instant::now());
        }
        let is_brisk = watch.ended.is_some_and(|ended| ended - watch.began < BRISK);
        // The rest of a producer batch comes first, and a suspect runs alone.
        let is_free = || !run[0].ack.is_part() && !run[0].message.redelivered();
        let mut last = first;
        if is_brisk && self.engine.may_sprint && self.slots() == 1 && is_free() {
            let mut ahead = self.buffer.take_many(JOBS, MESSAGES);
            let (count, stumbled) = self.race(&ahead, watch.began, cx);
            if count > 0 {
                run.extend(Job::take(&mut ahead, count as usize - 1));
                let each = (watch.began.elapsed() / (count + 1)).min(BRISK);
                self.record_done(run, count, watch.split_off(each, count));
                ack_all(run);
                run.extend(Job::take(&mut ahead, 1));
            }
            if !ahead.is_empty() {
                self.put_back(ahead.into_iter());
            }
            last = stumbled;
        }
        self.buffer.set_brisk(is_brisk && last.is_none());
        last
    }

    /// Begins an attempt at one message after another, while they are brisk successes. Says how
    /// many it began, and gives the last if that has not succeeded.
    fn race(
        &self,
        jobs: &VecDeque<Job>,
        began: Instant,
        cx: &mut Context<'_>,
    ) -> (u32, Option<Begun<'_>>) {
        let mut count = 0;
        for job in jobs.iter().take_while(|job| Self::is_fresh(job)) {
            for place in 0..job.len() {
                let call = Call::new(job.message.later(place), self.engine.states.clone());
                let may_start = self.may_start(slice::from_ref(job));
                if !(may_start && self.engine.gate.is_clear() && self.is_plain(call.message())) {
                    return (count, None);
                }
                count += 1;
                if let Some(begun) = self.begin(call, cx) {
                    return (count, Some(begun));
                }
                if (count + 1) % LAP == 0 && began.elapsed() >= BRISK * (count + 1) {
                    return (count, None);
                }
            }
        }
        (count, None)
    }

    fn is_fresh(job: &Job) -> bool {
        !job.progress.prepared && !job.message.redelivered()
    }
}
